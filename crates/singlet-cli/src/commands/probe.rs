//! `singlet probe`.

use anyhow::{Result, bail, ensure};
use clap::Args;
use singlet::{DeviceOptions, Feature};
use singlet_diagnostics::probe::{self, Probe, TestedAdapter};

use crate::terminal::{self, print, print_field};

#[derive(Args)]
pub struct Flags {
    /// Fail unless an adapter is selected and has these: f64, f16, subgroups, matrix
    #[arg(long, value_name = "FEATURES", value_delimiter = ',', num_args = 0..=1)]
    require: Option<Vec<Feature>>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(flags: Flags, device: DeviceOptions) -> Result<()> {
    let probe = terminal::while_showing("testing the adapters".into(), || probe::run(&device));
    // The verdict must not depend on whether anyone read the report to its end.
    let printed = if flags.json { terminal::print_json(&probe) } else { print_probe(&probe) };
    ensure!(probe.selected.is_some(), "{}", probe.reason);
    if let Some(shortfall) = flags.require.and_then(|features| probe.shortfall(&features)) {
        bail!("--require is not met: {shortfall}");
    }
    printed
}

fn print_probe(probe: &Probe) -> Result<()> {
    let host = &probe.host;
    let inside = [(host.wsl2, ", under WSL2"), (host.container, ", in a container")];
    let inside: String = inside.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect();
    print_field("singlet", probe.version)?;
    print_field("system", format_args!("{}{inside}", host.os))?;
    print_field(
        "cpu",
        format_args!("{} ({}, {} threads)", host.cpu.as_deref().unwrap_or("unknown"), host.arch, host.threads),
    )?;
    print_field("selected", format_args!("{} ({})", probe.selected.as_deref().unwrap_or("nothing"), probe.reason))?;
    print_field("auto picks", probe.auto.as_deref().unwrap_or("an adapter that cannot be opened"))?;
    if probe.adapters.is_empty() {
        print_field("adapters", "none")?;
    }
    probe.adapters.iter().try_for_each(print_adapter)?;
    probe.remedies.iter().try_for_each(|remedy| print(format_args!("\nhelp: {remedy}")))
}

fn print_adapter(TestedAdapter { adapter, dtypes, self_test }: &TestedAdapter) -> Result<()> {
    let feature =
        |&feature: &Feature| format!("{feature} {}", if adapter.features.has(feature) { "yes" } else { "no" });
    let limits = adapter.limits;
    print(format_args!("\n{:<12} {}", format!("gpu:{}", adapter.index), adapter.name))?;
    print_field("  driver", format_args!("{} ({}, {})", adapter.driver, adapter.backend, adapter.kind))?;
    print_field("  features", Feature::ALL.iter().map(feature).collect::<Vec<_>>().join(", "))?;
    print_field(
        "  dtypes",
        dtypes.iter().map(|(dtype, support)| format!("{dtype} {support}")).collect::<Vec<_>>().join(", "),
    )?;
    let (buffer, binding) = (limits.buffer_bytes >> 20, limits.binding_bytes >> 20);
    let (count, alignment) = (limits.bindings, limits.binding_alignment);
    print_field(
        "  buffers",
        format_args!("{buffer} MiB each; {count} bindings of {binding} MiB, aligned to {alignment} bytes"),
    )?;
    let (threads, bytes, count) = (limits.workgroup_invocations, limits.workgroup_bytes, limits.workgroups_per_axis);
    print_field("  workgroups", format_args!("{threads} invocations and {bytes} bytes each; {count} along an axis"))?;
    print_field("  self-test", self_test)
}
