//! Work that no plan describes: a user's kernel, or a copy to or from an application's buffer.

use std::sync::Arc;

use singlet_ir::{DType, Node, Result, State};

use super::Executor;
use crate::pool::Lease;
use crate::profile::Identity;
use crate::{Arguments, Buffer, KernelTime, Place, Prepared, Unsupported};

impl Executor {
    /// Computes `inputs`, and lets `work` queue something on their buffers, which it only reads. After them comes a new
    /// buffer for each dtype and length in `outputs`, which it fills. Returns the nodes of those.
    pub fn lend(
        &self,
        inputs: &[Arc<Node>],
        outputs: &[(DType, usize)],
        work: impl FnOnce(&[&Buffer]) -> Result<()>,
    ) -> Result<Vec<Arc<Node>>> {
        let mut turn = self.turn.lock();
        self.record(&mut turn, inputs)?;
        let pool = &self.pools[Place::Device as usize];
        let on_device = |node: &Arc<Node>| {
            let (lease, bytes) = (Lease::of(node).expect("the node was a root"), node.len * node.dtype.bytes());
            if lease.place() == Place::Device {
                return Ok(lease);
            }
            let copy = pool.lease(&[bytes])?.remove(0);
            let upload = || copy.backend().write(&copy.buffer, &lease.backend().read(&lease.buffer, 0..bytes)?);
            self.transfer("upload", bytes, upload).map(|()| copy)
        };
        let read = inputs.iter().map(on_device).collect::<Result<Vec<_>>>()?;
        let written = pool.lease(&outputs.iter().map(|(dtype, len)| len * dtype.bytes()).collect::<Vec<_>>())?;
        work(&read.iter().chain(&written).map(|lease| &lease.buffer).collect::<Vec<_>>())?;
        Ok(outputs
            .iter()
            .zip(written)
            .map(|(&(dtype, len), lease)| Node::new(dtype, len, State::Ready(lease)))
            .collect())
    }

    /// Runs a user's kernel that the device has prepared, and returns its result.
    pub fn launch_custom(
        &self,
        kernel: &Prepared,
        inputs: &[Arc<Node>],
        dtype: DType,
        len: usize,
    ) -> Result<Arc<Node>> {
        let bytes = len * dtype.bytes() + inputs.iter().map(|node| node.len * node.dtype.bytes()).sum::<usize>();
        let mut outputs = self.lend(inputs, &[(dtype, len)], |buffers| {
            let arguments = Arguments { buffers, offsets: &[], scalars: &[] };
            if !self.profiler.is_listening() {
                return self.device().launch(kernel, &arguments);
            }
            let (profiler, name) = (self.profiler.clone(), self.device().variant(kernel));
            let describe = move || KernelTime::custom(name, dtype, vec![len], bytes);
            let stopwatch = move |start, took| {
                profiler.add(Identity::Named(name, Vec::new()), describe, Place::Device, start, took)
            };
            self.device().launch_timed(kernel, &arguments, Box::new(stopwatch))
        })?;
        let report = &mut self.turn.lock().report;
        report.dispatches += 1;
        report.bytes_moved += bytes as u64;
        Ok(outputs.remove(0))
    }

    /// Counts work that was done on the CPU outside any plan, and the bytes that were transferred for it.
    pub fn count_fallback(&self, unsupported: &Unsupported, bytes: usize) {
        self.turn.lock().report.add_fallback(unsupported, bytes, self.settings.fallback);
    }
}
