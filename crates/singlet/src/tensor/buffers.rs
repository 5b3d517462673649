//! Tensors as whole buffers on the device: for an application's wgpu buffers, and for users' kernels.

use std::sync::Arc;

use singlet_gpu::wgpu;
use singlet_ir::{Node, View};

use super::{Checks, Known};
use crate::{DType, Device, Result, Tensor};

const NEEDS_A_GPU: &str =
    "the device is the CPU or a dry run; open Singlet on the buffer's device with `DeviceOptions::open_on`";

impl Tensor {
    /// A tensor with the row-major elements that lie in `buffer` from the byte `offset` on. They are copied on the
    /// device, after all that the queue was given before this call, so the buffer can be changed right afterwards.
    ///
    /// `device` was [opened on](crate::DeviceOptions::open_on) the buffer's own, the buffer has the usage `COPY_SRC`,
    /// and the offset is a multiple of 4. A truth value takes four bytes, and is true unless they are zero. Whole words
    /// are copied, so an odd number of f16 or bf16 needs two more bytes, whose value is undefined.
    pub fn from_buffer(
        buffer: &wgpu::Buffer,
        offset: u64,
        shape: &[usize],
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        const OP: &str = "from_buffer";
        let gpu = device.gpu().filter(|_| !device.is_dry_run()).ok_or_else(|| Tensor::refuse(OP, &[], NEEDS_A_GPU))?;
        let len = Tensor::checked_len(OP, shape)?;
        if len == 0 {
            return Tensor::zeros(shape, dtype, device);
        }
        if dtype == DType::Bool {
            return Tensor::from_buffer(buffer, offset, shape, DType::I32, device)?.ne(0);
        }
        let mut nodes = device.executor().lend(&[], &[(dtype, len)], |ours| {
            let copied = gpu.import(buffer, offset, ours[0], (len * dtype.bytes()) as u64)?;
            copied.map_err(|reason| Tensor::refuse(OP, &[], reason))
        })?;
        Ok(Tensor::of_node(nodes.remove(0), shape, device, &[]))
    }

    /// Computes the elements and copies them, in row-major order, into `buffer` from the byte `offset` on. This does not
    /// wait for them, unless an index has to be checked: whatever the queue is given after this call sees them.
    ///
    /// The rules are those of [`from_buffer`](Self::from_buffer), with the usage `COPY_DST`.
    pub fn copy_to_buffer(&self, buffer: &wgpu::Buffer, offset: u64) -> Result<()> {
        let refuse = |reason: String| Tensor::refuse("copy_to_buffer", &[self], reason);
        let gpu = self.device.gpu().filter(|_| !self.device.is_dry_run()).ok_or_else(|| refuse(NEEDS_A_GPU.into()))?;
        if self.is_empty() {
            return Ok(());
        }
        let nodes = [self.row_major_node()];
        self.device.flush(self.checks.flags().chain(nodes.clone()).collect())?;
        self.checks.verify()?;
        let bytes = (self.len() * self.dtype().bytes()) as u64;
        let copy = |ours: &[&_]| gpu.export(ours[0], bytes, buffer, offset)?.map_err(refuse);
        self.device.executor().lend(&nodes, &[], copy).map(drop)
    }

    /// A node with these elements, in row-major order, and no others. The tensor is not empty.
    pub(crate) fn row_major_node(&self) -> Arc<Node> {
        let is_whole = self.layout().is_contiguous() && self.len() == self.view.node.len;
        if is_whole { self.view.node.clone() } else { self.copied().view.node }
    }

    /// The whole of a node that was computed from `inputs`.
    pub(crate) fn of_node(node: Arc<Node>, shape: &[usize], device: &Device, inputs: &[&Tensor]) -> Tensor {
        let (view, checks) = (View::whole(node, shape), Checks::of(inputs.iter().copied()));
        Tensor { view, device: device.clone(), checks, known: Known::Nothing, record: None }
    }
}
