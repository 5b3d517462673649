//! `singlet bench`.

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use singlet::Precision;
use singlet_diagnostics::bench::{self, Layout, Measurement, Mode, PROBLEMS, Problem, Request, Roofline};

use crate::options::{DeviceRequest, positive};
use crate::terminal::{self, print_field};

#[derive(Args)]
pub struct Flags {
    /// What to time
    #[arg(long, value_name = "NAME", value_parser = problem())]
    problem: &'static Problem,
    /// Whether a step has a backward pass [default: inference for matmul, or else training]
    #[arg(long)]
    mode: Option<ModeName>,
    /// The rows of the input [default: the problem's own]
    #[arg(long, value_name = "N", value_parser = positive)]
    batch_size: Option<usize>,
    /// The side of matmul's square matrices [default: 1024]
    #[arg(long, value_name = "N", value_parser = positive)]
    side: Option<usize>,
    /// Time whole epochs of this many samples
    #[arg(long, value_name = "N", value_parser = positive)]
    problem_size: Option<usize>,
    /// The order of an image's axes in memory
    #[arg(long, alias = "tensor-layout", default_value = "nchw", ignore_case = true)]
    layout: LayoutName,
    /// f32, bf16, f16, bf16-true or f64, as in `train`
    #[arg(long, default_value = "f32")]
    precision: Precision,
    /// Record a network's forward and backward pass at every step, instead of replaying them as `train` does
    #[arg(long)]
    no_replay: bool,
    /// How long to measure
    #[arg(long, default_value_t = 5.0)]
    seconds: f64,
    /// Also measure the adapter's arithmetic and memory, and give each kernel family's share of that limit
    #[arg(long)]
    roofline: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModeName {
    Training,
    Inference,
}

#[derive(Clone, Copy, ValueEnum)]
enum LayoutName {
    Nchw,
    Nhwc,
}

fn problem() -> impl TypedValueParser<Value = &'static Problem> {
    PossibleValuesParser::new(PROBLEMS.iter().map(|problem| problem.name))
        .try_map(|name| PROBLEMS.iter().find(|problem| problem.name == name).ok_or("there is no such problem"))
}

pub fn run(flags: Flags, asked: DeviceRequest) -> Result<()> {
    let Flags { problem, batch_size, side, problem_size, precision, seconds, roofline, .. } = flags;
    let mode = flags.mode.map(|mode| match mode {
        ModeName::Training => Mode::Training,
        ModeName::Inference => Mode::Inference,
    });
    let layout = match flags.layout {
        LayoutName::Nchw => Layout::Nchw,
        LayoutName::Nhwc => Layout::Nhwc,
    };
    let device = asked.open()?;
    // No spinner: its thread would take time from the work.
    let replays = !flags.no_replay;
    let request =
        Request { problem, mode, batch_size, side, problem_size, layout, precision, replays, seconds, roofline };
    let measurement = bench::run(&request, &device, asked.options)?;
    if layout == Layout::Nhwc && !measurement.has_images {
        terminal::note(format_args!("`{}` has no height or width, so both layouts store it alike", problem.name));
    }
    if flags.json { terminal::print_json(&measurement) } else { print(&measurement) }
}

fn print(measured: &Measurement) -> Result<()> {
    let milliseconds = |seconds: f64| format!("{:.3} ms", 1e3 * seconds);
    let mode = if measured.mode == Mode::Training { "training" } else { "inference" };
    print_field(
        "problem",
        format_args!("{}, {mode}, batch {}, {}", measured.problem, measured.batch_size, measured.precision),
    )?;
    if measured.has_images {
        print_field("layout", if measured.layout == Layout::Nchw { "nchw" } else { "nhwc" })?;
    }
    print_field("first step", milliseconds(measured.first_step_s))?;
    print_field("median step", format_args!("{} over {} steps", milliseconds(measured.median_step_s), measured.steps))?;
    if let Some(epochs) = measured.epochs {
        let (time, rate) = (milliseconds(epochs.median_epoch_s), epochs.samples_per_second);
        print_field("median epoch", format_args!("{time} for {} samples, {rate:.1} a second", epochs.problem_size))?;
    }
    if let Some(naive) = measured.naive {
        let time = milliseconds(naive.naive_median_step_s);
        print_field("naive kernel", format_args!("{time}, {:.1} times as long", naive.speedup_over_naive))?;
    }
    let counts = format!(
        "{} graph entries, {} dispatches, {} barriers, {} submissions, {:.1} MiB moved, {} on the host",
        measured.graph_entries_per_step,
        measured.dispatches_per_step,
        measured.barriers_per_step,
        measured.submissions_per_step,
        measured.bytes_per_step as f64 / f64::from(1 << 20),
        milliseconds(measured.host_seconds_per_step)
    );
    print_field("each step", counts)?;
    if let Some(Roofline { ceilings, families }) = &measured.roofline {
        let (flops, bytes) = (ceilings.flops_per_second / 1e9, ceilings.bytes_per_second / 1e9);
        let bare = milliseconds(ceilings.bare_host_seconds);
        print_field("limits", format_args!("{flops:.1} GFLOP/s, {bytes:.1} GB/s, {bare} on the host"))?;
        for (family, time) in families {
            let share = 100.0 * time.seconds_at_limit / time.seconds;
            print_field(family, format_args!("{}, {share:.0}% of the limit", milliseconds(time.seconds)))?;
        }
    }
    terminal::print(&measured.report)
}
