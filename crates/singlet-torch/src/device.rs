//! The process's one device, which is opened at its first use, and the warnings that it gives.

use std::collections::BTreeSet;
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use singlet::{Adapter, AdapterKind, DType, Device, DeviceOptions, Selection};
use tracing_subscriber::filter::LevelFilter;

use crate::dtype::Dtype;
use crate::error::{Result, runtime_error};

static DEVICE: OnceLock<Device> = OnceLock::new();
static IS_IN_FORKED_CHILD: AtomicBool = AtomicBool::new(false);
/// Singlet may warn while it holds locks, and Python must not be called then.
static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct WarningWriter;

impl io::Write for WarningWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        WARNINGS.lock().push(String::from_utf8_lossy(line).trim().into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn get() -> Result<&'static Device> {
    if is_in_forked_child() {
        return runtime_error(
            "singlet cannot be used in a process that was forked after the device was opened\n\
             help: keep a DataLoader's workers on the CPU, or start processes with the \"spawn\" method",
        );
    }
    DEVICE.get().map_or_else(open, Ok)
}

pub fn opened() -> Option<&'static Device> {
    DEVICE.get().filter(|_| !is_in_forked_child())
}

fn open() -> Result<&'static Device> {
    let format = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    _ = format.with_max_level(LevelFilter::WARN).with_writer(|| WarningWriter).try_init();
    let mut options = DeviceOptions::from_env()?;
    if let Some(index) = adapter_of_rank() {
        options = options.device(Selection::Adapter(index));
    }
    let is_first = DEVICE.set(options.open()?).is_ok();
    let device = get()?;
    Python::attach(|py| {
        if is_first {
            py.import("singlet_torch._messages")?.call_method1("announce", (device.name(), device.choice()))?;
        }
        raise_warnings(py).map(|()| device)
    })
}

/// This process's place among those that `torchrun` started on its machine.
pub fn local_rank() -> Option<usize> {
    std::env::var("LOCAL_RANK").ok()?.parse().ok()
}

/// Where a process on its own would take the best adapter, ranks take that one's peers in turn.
fn adapter_of_rank() -> Option<usize> {
    let rank = local_rank()?;
    let selection = std::env::var("SINGLET_DEVICE").ok().filter(|name| !name.is_empty());
    let selection = selection.map_or(Some(Selection::Auto), |name| name.parse().ok())?;
    let adapters = singlet::adapters();
    // One card can appear under several backends, and an integrated GPU or a software driver would hold up every card.
    let class = |adapter: &Adapter| (adapter.backend.clone(), adapter.kind);
    let best = class(adapters.first()?);
    let takes_best = selection == Selection::Gpu || (selection == Selection::Auto && best.1 != AdapterKind::Software);
    let peer = adapters.iter().filter(|adapter| class(adapter) == best).cycle().nth(rank);
    peer.filter(|_| takes_best).map(|adapter| adapter.index)
}

pub fn note_fork() {
    IS_IN_FORKED_CHILD.store(DEVICE.get().is_some(), Ordering::Relaxed);
}

pub fn is_in_forked_child() -> bool {
    IS_IN_FORKED_CHILD.load(Ordering::Relaxed)
}

/// Passes what Singlet has warned of to Python's `warnings`.
pub fn raise_warnings(py: Python<'_>) -> Result<()> {
    let warnings = std::mem::take(&mut *WARNINGS.lock());
    for warning in warnings {
        py.import("singlet_torch._messages")?.call_method1("warn", (warning,))?;
    }
    Ok(())
}

/// Warns if a product in `dtype` misses an autocast that was asked of another device.
pub fn check_autocast(py: Python<'_>, dtype: Dtype) -> Result<()> {
    static CHECK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if dtype == Dtype::F32 {
        CHECK.import(py, "singlet_torch._messages", "check_autocast")?.call0()?;
    }
    Ok(())
}

/// Counts work that the CPU did, or fails if the fallback policy is `deny`.
pub fn count_fallback(py: Python<'_>, op: &str, dtype: Dtype, reason: String, bytes: usize) -> Result<()> {
    // The report keeps names for good, and PyTorch has only so many ops.
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let op = {
        let mut names = NAMES.lock();
        let name = names.get(op).copied().unwrap_or_else(|| String::from(op).leak());
        names.insert(name);
        name
    };
    let device = get()?;
    py.detach(|| device.count_fallback(op, dtype.stored().unwrap_or(DType::F32), reason, bytes))?;
    raise_warnings(py)
}
