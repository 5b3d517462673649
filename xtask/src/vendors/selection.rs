//! Which parts, cards and workloads a run covers.

use std::fmt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::Card;
use crate::arguments::VendorsOptions;

pub const PRECISIONS: [&str; 3] = ["f32", "bf16", "f16"];

/// What `--problem` takes besides the problems of `singlet bench`.
const TRAIN: &str = "train";
const VARIANTS: &str = "variants";

/// The product is compiled at each of these sides, since its tile depends on them.
const MATMUL_SIDES: [&str; 2] = ["1024", "2048"];

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Part {
    /// Registers, spills and inner loops from Mesa's drivers
    Mesa,
    /// Chromium's WGSL compiler
    Tint,
    /// Microsoft's old HLSL compiler
    Fxc,
    /// Microsoft's new HLSL compiler
    Dxc,
    /// `cargo check` for Windows
    Windows,
    /// `cargo check` for macOS
    Macos,
}

impl Part {
    pub fn all() -> Vec<Self> {
        Self::value_variants().to_vec()
    }

    pub fn selected(options: &VendorsOptions) -> Vec<Self> {
        given_or(
            &options.parts,
            if options.quick { &[Self::Mesa, Self::Tint, Self::Fxc] } else { Self::value_variants() },
        )
    }

    pub fn compiles_shaders(self) -> bool {
        !matches!(self, Self::Windows | Self::Macos)
    }
}

impl fmt::Display for Part {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A command of `singlet` whose shaders are examined.
pub struct Workload {
    pub name: String,
    pub arguments: Vec<String>,
    /// It compiles variants whether or not the registry would pick them.
    pub is_forced: bool,
}

impl Workload {
    fn step(name: &str, command: &str, precision: &str) -> Self {
        let arguments = command.split(' ').chain(["--precision", precision]).map(String::from).collect();
        Self { name: format!("{name}-{precision}"), arguments, is_forced: false }
    }
}

pub struct Selection {
    pub cards: Vec<Card>,
    problems: Vec<String>,
    precisions: Vec<String>,
}

impl Selection {
    /// What Mesa's drivers and Tint get. `known` are the [`problems_of`] the CLI.
    pub fn new(options: &VendorsOptions, known: &[String]) -> Result<Self> {
        if options.quick {
            Self::with_defaults(options, known, &[Card::A770, Card::Rdna2], &["matmul", TRAIN], &["f32"])
        } else {
            let problems: Vec<_> = known.iter().map(String::as_str).collect();
            Self::with_defaults(options, known, Card::value_variants(), &problems, &PRECISIONS)
        }
    }

    /// What FXC and DXC get. By default it is less, because FXC can take seconds over one shader.
    pub fn for_direct3d(options: &VendorsOptions, known: &[String]) -> Result<Self> {
        let problems: &[&str] = if options.quick { &[TRAIN] } else { &[TRAIN, VARIANTS] };
        Self::with_defaults(options, known, &[Card::A770], problems, &["f32"])
    }

    fn with_defaults(
        options: &VendorsOptions,
        known: &[String],
        cards: &[Card],
        problems: &[&str],
        precisions: &[&str],
    ) -> Result<Self> {
        for problem in &options.problems {
            ensure!(known.contains(problem), "there is no problem `{problem}`; the problems are {}", known.join(", "));
        }
        Ok(Self {
            cards: given_or(&options.cards, cards),
            problems: given_or(&options.problems, problems),
            precisions: given_or(&options.precisions, precisions),
        })
    }

    pub fn workloads(&self) -> Vec<Workload> {
        let mut workloads = Vec::new();
        for problem in &self.problems {
            if problem == VARIANTS {
                workloads.push(Workload { name: VARIANTS.into(), arguments: vec!["kernels".into()], is_forced: true });
                continue;
            }
            let bench = format!("bench --problem {problem} --seconds 0");
            let commands = match problem.as_str() {
                TRAIN => vec![(TRAIN.to_owned(), TRAIN.to_owned())],
                "matmul" => {
                    MATMUL_SIDES.map(|side| (format!("matmul-{side}"), format!("{bench} --side {side}"))).into()
                }
                _ => vec![(problem.clone(), bench)],
            };
            for (name, command) in commands {
                workloads.extend(self.precisions.iter().map(|precision| Workload::step(&name, &command, precision)));
            }
        }
        workloads
    }

    /// The cards, problems and precisions that a whole run has and this one lacks, each under its heading.
    pub fn omissions(&self, known: &[String]) -> Vec<(&'static str, Vec<String>)> {
        let mut omissions = vec![
            ("cards", lacking(Card::value_variants(), &self.cards)),
            ("problems", lacking(known, &self.problems)),
            ("precisions", lacking(&PRECISIONS.map(String::from), &self.precisions)),
        ];
        omissions.retain(|(_, names)| !names.is_empty());
        omissions
    }
}

fn given_or<T: Clone>(given: &[T], default: &[impl Into<T> + Clone]) -> Vec<T> {
    if given.is_empty() { default.iter().cloned().map(Into::into).collect() } else { given.to_vec() }
}

fn lacking<T: PartialEq + ToString>(all: &[T], chosen: &[T]) -> Vec<String> {
    all.iter().filter(|item| !chosen.contains(item)).map(T::to_string).collect()
}

/// Everything that `--problem` takes. The CLI is asked for its own, so that a new one is covered without an edit here.
pub fn problems_of(singlet: &Path) -> Result<Vec<String>> {
    let output = Command::new(singlet).args(["bench", "--problem", "?"]).env("NO_COLOR", "1").output();
    let complaint = output.with_context(|| format!("starting {}", singlet.display()))?.stderr;
    let mut problems = possible_values(&String::from_utf8_lossy(&complaint))
        .with_context(|| format!("`{} bench` does not list its problems", singlet.display()))?;
    problems.extend([TRAIN, VARIANTS].map(String::from));
    Ok(problems)
}

/// The values that clap lists when it refuses one.
fn possible_values(complaint: &str) -> Option<Vec<String>> {
    let (list, _) = complaint.split_once("[possible values:")?.1.split_once(']')?;
    Some(list.split(',').map(|name| name.trim().to_owned()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn known() -> Vec<String> {
        ["matmul", "lstm", TRAIN, VARIANTS].map(String::from).into()
    }

    #[test]
    fn the_problems_are_read_from_claps_complaint() {
        let complaint = "error: invalid value '?' for '--problem <NAME>'\n  [possible values: matmul, tiny-mlp]\n";
        assert_eq!(possible_values(complaint).unwrap(), ["matmul", "tiny-mlp"]);
        assert_eq!(possible_values("error: unrecognized subcommand 'bench'"), None);
    }

    #[test]
    fn a_whole_run_has_each_step_in_each_precision_and_the_variants_once() {
        let selection = Selection::new(&VendorsOptions::default(), &known()).unwrap();
        let workloads = selection.workloads();
        assert_eq!(workloads.len(), 4 * 3 + 1);
        assert_eq!(workloads[4].name, "matmul-2048-bf16");
        assert_eq!(workloads[4].arguments.join(" "), "bench --problem matmul --seconds 0 --side 2048 --precision bf16");
        let forced: Vec<_> = workloads.iter().filter(|it| it.is_forced).map(|it| &it.name).collect();
        assert_eq!(forced, [VARIANTS]);
        assert!(selection.omissions(&known()).is_empty());
    }

    #[test]
    fn a_quick_run_knows_what_it_leaves_out() {
        let options = VendorsOptions { quick: true, cards: vec![Card::M1, Card::B580], ..Default::default() };
        let omissions = Selection::new(&options, &known()).unwrap().omissions(&known());
        let omissions: Vec<_> = omissions.iter().map(|(kind, names)| format!("{kind}: {}", names.join(" "))).collect();
        assert_eq!(omissions, ["cards: a770 rdna2 rdna3", "problems: lstm variants", "precisions: bf16 f16"]);
    }

    #[test]
    fn an_unknown_problem_is_refused() {
        let options = VendorsOptions { problems: vec!["lsmt".into()], ..Default::default() };
        let error = Selection::new(&options, &known()).err().unwrap();
        assert_eq!(error.to_string(), "there is no problem `lsmt`; the problems are matmul, lstm, train, variants");
    }
}
