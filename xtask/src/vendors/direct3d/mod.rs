//! Gives the shaders to FXC and DXC, as wgpu's DX12 backend would, and times them.

mod wine;

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use self::wine::Wine;
use super::emit::{Emitted, Emitter, Shader};
use super::selection::Workload;
use super::table::{self, first_few};
use super::{Card, Unavailable, Vendors};
use crate::process::output_of;

/// DX12 gives a shader 32 KiB of workgroup memory, and wgpu has neither f64 nor cooperative matrices there. The M1's
/// driver has just those limits, so the card's plan is made on that.
const LIKE_DX12: Card = Card::M1;

/// A command line on Windows has at most 32,767 characters.
const FILES_PER_CALL: usize = 200;

#[derive(Clone, Copy)]
pub enum Compiler {
    Fxc,
    Dxc,
}

impl Compiler {
    fn name(self) -> &'static str {
        match self {
            Self::Fxc => "fxc",
            Self::Dxc => "dxc",
        }
    }

    fn shader_model(self) -> &'static str {
        match self {
            Self::Fxc => "5.1",
            Self::Dxc => "6.6",
        }
    }

    /// What a DX12 device lacks with this compiler.
    fn missing_features(self) -> &'static str {
        match self {
            Self::Fxc => "f64,matrix,f16,subgroups",
            Self::Dxc => "f64,matrix",
        }
    }
}

#[derive(Debug, PartialEq)]
struct Outcome {
    is_accepted: bool,
    seconds: f64,
}

pub fn check(
    vendors: &Vendors,
    emitter: &Emitter,
    compiler: Compiler,
    card: Card,
    workloads: &[Workload],
) -> Result<String> {
    let wine =
        Wine::get(&vendors.store, compiler, &vendors.folder.join("wine")).context(Unavailable("the compiler"))?;
    let translator = vendors.shader_tool("wgsl-to-hlsl")?;
    let (group, card) = (format!("{}-{card}", compiler.name()), card.to_string());
    let flags = ["--plan-for", &card, "--disable", compiler.missing_features()];

    let (mut rows, mut totals, mut faults) = (Vec::new(), Vec::new(), Vec::new());
    for workload in workloads {
        let emitted = emitter.with_flags(LIKE_DX12, &flags, &group, workload)?;
        let shaders = &emitted.shaders;
        let sources = shaders.iter().map(|shader| shader.file("wgsl"));
        output_of(Command::new(&translator).arg(compiler.shader_model()).args(sources))?;
        let outcomes = compile(&wine, &emitted)?;

        let mut by_variant = BTreeMap::<_, Vec<_>>::new();
        for (shader, outcome) in shaders.iter().zip(&outcomes) {
            by_variant.entry(shader.variant()).or_default().push(outcome);
            if !outcome.is_accepted {
                faults.push(rejection_of(shader));
            }
        }
        rows.extend(by_variant.iter().map(|(variant, outcomes)| row(&workload.name, variant, outcomes)));
        let accepted = outcomes.iter().filter(|outcome| outcome.is_accepted).count();
        let seconds: f64 = outcomes.iter().map(|outcome| outcome.seconds).sum();
        totals.push(format!("{}: {accepted} of {} accepted in {seconds:.1} s", workload.name, shaders.len()));
    }
    print!("{}", table::render(&["Workload", "Variant", "Shaders", "Accepted", "Seconds", "Slowest"], 2, &rows));
    let totals = totals.join("; ");
    ensure!(faults.is_empty(), "{totals}{}", first_few(&faults));
    Ok(totals)
}

fn compile(wine: &Wine, Emitted { folder, shaders, .. }: &Emitted) -> Result<Vec<Outcome>> {
    let mut outcomes = Vec::new();
    for batch in shaders.chunks(FILES_PER_CALL) {
        let files: Vec<_> = batch.iter().map(|shader| format!("{}.hlsl", shader.name())).collect();
        outcomes.extend(outcomes_in(&wine.compile(folder, &files)?)?);
    }
    ensure!(
        outcomes.len() == shaders.len(),
        "the compiler answered for {} shaders of {}",
        outcomes.len(),
        shaders.len()
    );
    Ok(outcomes)
}

fn outcomes_in(output: &str) -> Result<Vec<Outcome>> {
    let parse = |line: &str| match line.split_once(' ') {
        Some((verdict @ ("accepted" | "rejected"), seconds)) => {
            Ok(Outcome { is_accepted: verdict == "accepted", seconds: seconds.parse()? })
        }
        _ => bail!("the compiler printed `{line}`"),
    };
    output.lines().map(parse).collect()
}

fn rejection_of(shader: &Shader) -> String {
    let log = fs::read_to_string(shader.file("hlsl.log")).unwrap_or_default();
    let error = log.lines().find(|line| line.contains("error")).unwrap_or("no message");
    format!("{}: {error}", shader.file("hlsl").display())
}

fn row(workload: &str, variant: &str, outcomes: &[&Outcome]) -> Vec<String> {
    let seconds = || outcomes.iter().map(|outcome| outcome.seconds);
    vec![
        workload.into(),
        variant.into(),
        outcomes.len().to_string(),
        outcomes.iter().filter(|outcome| outcome.is_accepted).count().to_string(),
        format!("{:.1}", seconds().sum::<f64>()),
        format!("{:.1}", seconds().fold(0.0, f64::max)),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verdicts_are_read_with_windows_line_ends() {
        let expected = [Outcome { is_accepted: true, seconds: 7.75 }, Outcome { is_accepted: false, seconds: 0.0 }];
        assert_eq!(outcomes_in("accepted 7.750\r\nrejected 0.000\r\n").unwrap(), expected);
        assert!(outcomes_in("Unhandled exception: page fault\r\n").is_err());
    }
}
