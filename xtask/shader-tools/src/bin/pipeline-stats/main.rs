//! `pipeline-stats FILE.spv...` compiles compute shaders on the first Vulkan device, and runs none of them.
//!
//! Beside each it writes `FILE.json`, with the driver's `statistics` or its `refusal`, and `FILE.asm` if the driver
//! shows its machine code.

mod device;
mod pipeline;
mod spirv;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, thread};

use anyhow::{Context, Result};
use serde_json::json;

use crate::device::Device;

fn main() -> Result<()> {
    let paths: Vec<PathBuf> = env::args_os().skip(1).map(PathBuf::from).collect();
    let device = Device::open().context("opening the Vulkan device")?;
    let next = AtomicUsize::new(0);
    let work = || -> Result<()> {
        while let Some(path) = paths.get(next.fetch_add(1, Ordering::Relaxed)) {
            report(&device, path).with_context(|| format!("compiling {}", path.display()))?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads = thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker does not panic"))
    })
}

fn report(device: &Device, path: &Path) -> Result<()> {
    let words = ash::util::read_spv(&mut File::open(path)?)?;
    let report = match pipeline::compile(device, &words)? {
        Ok(executable) => {
            if let Some(assembly) = executable.assembly {
                fs::write(path.with_extension("asm"), assembly)?;
            }
            json!({"subgroup_size": executable.subgroup_size, "statistics": executable.statistics})
        }
        Err(refusal) => json!({"refusal": format!("{refusal:?}")}),
    };
    // The report's presence says that the shader is done, so it appears last and whole.
    let partial = path.with_extension("partial");
    fs::write(&partial, format!("{report:#}\n"))?;
    Ok(fs::rename(partial, path.with_extension("json"))?)
}
