//! Gets the shaders of a workload from a dry run of `singlet` on a card's own driver.

use std::cell::RefCell;
use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::mesa::Driver;
use super::selection::Workload;
use super::{Card, Vendors};
use crate::packages::{empty_folder, entries};
use crate::process::{output_of, quote};

/// A shader that `--emit-shaders` wrote as `VARIANT-HASH.wgsl` and `VARIANT-HASH.spv`.
#[derive(Clone)]
pub struct Shader {
    wgsl: PathBuf,
}

impl Shader {
    /// It depends only on the shader's text, so it is the same in every workload that has this shader.
    pub fn name(&self) -> &str {
        self.wgsl.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
    }

    pub fn variant(&self) -> &str {
        self.name().rsplit_once('-').map_or(self.name(), |(variant, _hash)| variant)
    }

    pub fn is_product(&self) -> bool {
        self.variant().starts_with("matmul")
    }

    pub fn file(&self, extension: &str) -> PathBuf {
        self.wgsl.with_extension(extension)
    }
}

/// What one dry run left.
pub struct Emitted {
    pub folder: PathBuf,
    pub shaders: Vec<Shader>,
    /// Singlet's warnings of variants that it picked but could not compile.
    pub passed_over: Vec<String>,
}

pub struct Emitter<'a> {
    vendors: &'a Vendors<'a>,
    singlet: PathBuf,
    /// By their folders. Several parts want the same shaders.
    finished: RefCell<HashMap<PathBuf, Rc<Emitted>>>,
}

impl<'a> Emitter<'a> {
    pub fn new(vendors: &'a Vendors<'a>, singlet: PathBuf) -> Self {
        Self { vendors, singlet, finished: RefCell::default() }
    }

    /// The shaders that `card` gets, in `target/vendors/CARD/WORKLOAD`.
    pub fn for_card(&self, card: Card, workload: &Workload) -> Result<Rc<Emitted>> {
        self.with_flags(card, &[], &card.to_string(), workload)
    }

    /// The shaders that `card` gets under more of `singlet`'s flags, in `target/vendors/GROUP/WORKLOAD`.
    pub fn with_flags(&self, card: Card, flags: &[&str], group: &str, workload: &Workload) -> Result<Rc<Emitted>> {
        let folder = self.vendors.folder.join(group).join(&workload.name);
        if let Some(emitted) = self.finished.borrow().get(&folder) {
            return Ok(emitted.clone());
        }
        let driver = Driver::get(&self.vendors.store, card)?;
        eprintln!("xtask: planning {group}/{}", workload.name);
        let emitted = Rc::new(self.run(&driver, flags, workload, &folder).context(workload.name.clone())?);
        self.finished.borrow_mut().insert(folder, emitted.clone());
        Ok(emitted)
    }

    /// The card's name and its driver's version, as Singlet sees them.
    pub fn describe(&self, driver: &Driver) -> Result<String> {
        let report = output_of(self.dry_run(driver).args(["probe", "--json"])).context("running `singlet probe`")?;
        let report: Value = serde_json::from_str(&report).context("reading `singlet probe`'s report")?;
        let field = |key: &str| report["adapters"][0][key].as_str().context("`singlet probe` sees no adapter");
        Ok(format!("{}, {}", field("name")?, field("driver")?))
    }

    fn dry_run(&self, driver: &Driver) -> Command {
        let mut command = driver.command(&self.singlet);
        // A variable such as `SINGLET_PLAN_FOR` would put another card's figures under this one's name.
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("SINGLET_")) {
            command.env_remove(name);
        }
        command.env("SINGLET_CACHE", self.vendors.folder.join("singlet-cache"));
        command.args(["--device", "gpu", "--fallback", "deny", "--dry-run"]);
        command
    }

    fn run(&self, driver: &Driver, flags: &[&str], workload: &Workload, folder: &Path) -> Result<Emitted> {
        empty_folder(folder)?;
        let mut command = self.dry_run(driver);
        command.args(&workload.arguments).args(flags);
        let output = command.arg("--emit-shaders").arg(folder).output().context("starting `singlet`")?;
        ensure!(output.status.success(), "`singlet` failed ({}){}", output.status, quote(&output.stderr));

        let shaders: Vec<_> = entries(folder, |name| name.ends_with(".wgsl")).into_iter().map(Shader::from).collect();
        ensure!(!shaders.is_empty(), "`singlet` wrote no shader");
        let stderr = String::from_utf8_lossy(&output.stderr);
        let passed_over = stderr.lines().filter(|line| line.contains("is passed over")).map(String::from).collect();
        Ok(Emitted { folder: folder.into(), shaders, passed_over })
    }
}

impl From<PathBuf> for Shader {
    fn from(wgsl: PathBuf) -> Self {
        Self { wgsl }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variant_may_have_dashes_and_digits() {
        let shader = Shader::from(PathBuf::from("a770/train-f32/matmul-workgroup-64x128-00ff00ff00ff00ff.wgsl"));
        assert_eq!(shader.variant(), "matmul-workgroup-64x128");
        assert!(shader.file("spv").ends_with("matmul-workgroup-64x128-00ff00ff00ff00ff.spv"));
    }
}
