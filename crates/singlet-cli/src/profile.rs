//! Prints the costliest kernels when a profiled command ends.

use std::sync::{Mutex, MutexGuard, PoisonError};

use singlet::{Device, KernelTime};

use crate::terminal;

const SHOWN: usize = 10;

/// The devices that the command has opened. `None` unless it is profiled.
static WATCHED: Mutex<Option<Vec<Device>>> = Mutex::new(None);

/// Prints when it is dropped, so that a command that fails is summed up too.
pub struct Summary;

impl Summary {
    pub fn start() -> Self {
        *watched() = Some(Vec::new());
        Self
    }
}

impl Drop for Summary {
    fn drop(&mut self) {
        for device in watched().take().unwrap_or_default() {
            // A device that has failed still has the times from before.
            _ = device.synchronize();
            let kernels = device.report().kernels;
            let total: f64 = kernels.iter().map(cost).sum();
            terminal::note(format_args!("the costliest of {} kernels on {}:", kernels.len(), device.name()));
            terminal::note(" share  dispatches    median ms  kernel");
            kernels.iter().take(SHOWN).for_each(|kernel| terminal::note(row(kernel, total)));
        }
    }
}

pub fn watch(device: &Device) {
    watched().iter_mut().for_each(|devices| devices.push(device.clone()));
}

fn watched() -> MutexGuard<'static, Option<Vec<Device>>> {
    WATCHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// By the median, which leaves out what a driver compiles during a first dispatch.
fn cost(kernel: &KernelTime) -> f64 {
    kernel.median_seconds * kernel.dispatches as f64
}

fn row(kernel: &KernelTime, total: f64) -> String {
    let KernelTime { family, variant, dtype, shape, dispatches, median_seconds, .. } = kernel;
    let name = if variant.starts_with(family) { variant.to_string() } else { format!("{family} ({variant})") };
    let (count, unit) = if kernel.flops > 0 { (kernel.flops, "GFLOP/s") } else { (kernel.bytes, "GB/s") };
    format!(
        "{:>5.1}%  {dispatches:>10}  {:>11.3}  {name} {dtype}{shape:?} {}: {:.1} {unit}",
        100.0 * cost(kernel) / total,
        1e3 * median_seconds,
        kernel.ops.join(" "),
        count as f64 / median_seconds / 1e9,
    )
}
