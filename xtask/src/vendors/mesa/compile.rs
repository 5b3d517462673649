//! Compiles emitted SPIR-V with `pipeline-stats`, and keeps the results, so that a run pays only for what has changed.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use super::driver::{Card, Driver, Vendor};
use super::inner_loop::InnerLoop;
use super::statistics::Statistics;
use crate::process::output_of;
use crate::vendors::emit::Shader;

/// What a driver made of a shader.
pub struct Compiled {
    pub shader: Shader,
    /// Or the driver's refusal.
    pub statistics: Result<Statistics, String>,
    pub inner_loop: Option<InnerLoop>,
}

pub struct Compiler {
    driver: Driver,
    vendor: Vendor,
    tool: PathBuf,
    cache: PathBuf,
}

impl Compiler {
    pub fn new(driver: Driver, card: Card, tool: PathBuf) -> Result<Self> {
        let cache = driver.tree.join(format!("statistics/{card}-{}", fingerprint(&tool)?));
        fs::create_dir_all(&cache)?;
        Ok(Self { driver, vendor: card.vendor(), tool, cache })
    }

    /// Also leaves the driver's statistics and assembly beside each shader, as `.json` and `.asm`.
    pub fn compile(&self, shaders: &[Shader]) -> Result<Vec<Compiled>> {
        let (mut entries, mut missing) = (Vec::new(), Vec::new());
        for shader in shaders {
            // The name follows the WGSL, from which other options give other SPIR-V.
            let entry = self.cache.join(format!("{}-{}.spv", shader.name(), fingerprint(&shader.file("spv"))?));
            if !entry.with_extension("json").is_file() {
                fs::copy(shader.file("spv"), &entry)?;
                missing.push(entry.clone());
            }
            entries.push(entry);
        }
        if !missing.is_empty() {
            output_of(self.driver.command(&self.tool).args(missing)).context("running `pipeline-stats`")?;
        }
        shaders.iter().zip(entries).map(|(shader, entry)| self.read(shader, &entry)).collect()
    }

    fn read(&self, shader: &Shader, entry: &Path) -> Result<Compiled> {
        let copy_beside = |extension: &str| -> Result<String> {
            let text = fs::read_to_string(entry.with_extension(extension))
                .with_context(|| format!("the driver left no .{extension} for {}", shader.name()))?;
            fs::write(shader.file(extension), &text)?;
            Ok(text)
        };
        let report: Value = serde_json::from_str(&copy_beside("json")?)?;
        if let Some(refusal) = report["refusal"].as_str() {
            return Ok(Compiled { shader: shader.clone(), statistics: Err(refusal.into()), inner_loop: None });
        }
        // Apple's driver shows no assembly.
        let inner_loop = if self.vendor == Vendor::Apple { None } else { InnerLoop::find(&copy_beside("asm")?) };
        Ok(Compiled { shader: shader.clone(), statistics: Ok(Statistics::read(&report, self.vendor)?), inner_loop })
    }
}

fn fingerprint(file: &Path) -> Result<String> {
    let bytes = fs::read(file).with_context(|| format!("reading {}", file.display()))?;
    Ok(format!("{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(bytes)))
}
