//! `cargo xtask vendors`: what vendors' compilers make of Singlet, on a machine with none of their cards or systems.

mod cross_check;
mod direct3d;
mod emit;
mod mesa;
mod selection;
mod table;
mod tint;

use std::path::{self, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};

pub use self::mesa::Card;
pub use self::selection::{PRECISIONS, Part};

use self::direct3d::Compiler;
use self::emit::Emitter;
use self::selection::Selection;
use crate::arguments::VendorsOptions;
use crate::packages::Store;
use crate::summary::{Summary, Verdict};
use crate::workspace::{Workspace, build_cli, build_shader_tool};

/// What the parts share.
struct Vendors<'a> {
    workspace: &'a Workspace,
    /// `target/vendors`.
    folder: PathBuf,
    store: Store,
    builds_cli: bool,
}

impl Vendors<'_> {
    fn shader_tool(&self, name: &str) -> Result<PathBuf> {
        build_shader_tool(name, self.builds_cli)
    }
}

/// Marks an error in getting a part's tools, for which the part is skipped. Any other error fails it.
#[derive(Debug)]
struct Unavailable(&'static str);

impl std::fmt::Display for Unavailable {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} cannot be had", self.0)
    }
}

pub fn check(workspace: &Workspace, options: &VendorsOptions) -> Result<ExitCode> {
    let folder = workspace.target.join("vendors");
    let store = Store::new(folder.join("tools"));
    let vendors = Vendors { workspace, folder, store, builds_cli: options.singlet.is_none() };
    let parts = Part::selected(options);

    let mut summary = Summary::default();
    if parts.iter().any(|part| part.compiles_shaders()) {
        compile_shaders(&vendors, options, &parts, &mut summary)?;
    }
    for (part, target) in [(Part::Windows, cross_check::WINDOWS), (Part::Macos, cross_check::MACOS)] {
        if parts.contains(&part) {
            step(&mut summary, &part.to_string(), || cross_check::check(&vendors, target));
        }
    }
    if options.quick {
        for part in Part::all().into_iter().filter(|part| !parts.contains(part)) {
            summary.skip(&part.to_string(), "left out of this quick run".into());
        }
    }
    Ok(summary.finish())
}

fn compile_shaders(vendors: &Vendors, options: &VendorsOptions, parts: &[Part], summary: &mut Summary) -> Result<()> {
    let singlet = match &options.singlet {
        Some(given) => path::absolute(given)?,
        None => build_cli()?,
    };
    ensure!(singlet.is_file(), "there is no file {}", singlet.display());
    let problems = selection::problems_of(&singlet)?;
    let selection = Selection::new(options, &problems)?;
    let emitter = Emitter::new(vendors, singlet);

    if parts.contains(&Part::Mesa) {
        for &card in &selection.cards {
            step(summary, &card.to_string(), || mesa::check(vendors, &emitter, card, &selection.workloads()));
        }
    }
    if parts.contains(&Part::Tint) {
        step(summary, "tint", || tint::check(vendors, &emitter, &selection));
    }
    let for_direct3d = Selection::for_direct3d(options, &problems)?;
    for (part, compiler) in [(Part::Fxc, Compiler::Fxc), (Part::Dxc, Compiler::Dxc)] {
        for &card in for_direct3d.cards.iter().filter(|_| parts.contains(&part)) {
            let check = || direct3d::check(vendors, &emitter, compiler, card, &for_direct3d.workloads());
            step(summary, &format!("{part} for {card}"), check);
        }
    }
    if options.quick {
        for (kind, names) in selection.omissions(&problems) {
            summary.skip(&format!("other {kind}"), format!("left out of this quick run: {}", names.join(", ")));
        }
    }
    Ok(())
}

fn step(summary: &mut Summary, name: &str, check: impl FnOnce() -> Result<String>) {
    summary.step_that_may_skip(name, || verdict_on(check()));
}

fn verdict_on(outcome: Result<String>) -> Result<(Verdict, String)> {
    match outcome {
        Ok(detail) => Ok((Verdict::Passed, detail)),
        Err(error) if error.is::<Unavailable>() => Ok((Verdict::Skipped, format!("{error:#}"))),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use anyhow::{Context, anyhow};

    use super::*;

    #[test]
    fn only_a_missing_tool_is_a_skip() {
        let missing = Err(anyhow!("no apt")).context(Unavailable("Mesa")).context("train-f32");
        let (verdict, reason) = verdict_on(missing).unwrap();
        assert!(verdict == Verdict::Skipped);
        assert_eq!(reason, "train-f32: Mesa cannot be had: no apt");
        assert!(verdict_on(Err(anyhow!("it spills"))).is_err());
    }
}
