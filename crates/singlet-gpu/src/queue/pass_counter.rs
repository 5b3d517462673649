//! Has the device count the passes that it finishes.
//!
//! On Metal each pass is a command buffer of its own, which a watchdog can abort while later ones still run. A marker that
//! only a later copy wrote would then arrive all the same.

use std::sync::Arc;

use singlet_ir::Result;
use singlet_plan::Profiler;

use crate::Patch;
use crate::device::context::Context;
use crate::pipeline::gate::{Author, Gate, Pipeline, ShaderSource};
use crate::queue::bind_groups::MAX_UNIFORM_BYTES;

pub struct PassCounter {
    pipeline: Arc<Pipeline>,
    group: wgpu::BindGroup,
    /// The device's count.
    pub buffer: wgpu::Buffer,
    /// What that should come to.
    pub expected: u32,
}

pub fn compile_marker(context: &Context, gate: &Gate, patches: &[Patch], profiler: &Profiler) -> Result<Arc<Pipeline>> {
    let name = "marker";
    let patches = patches.iter().filter(|(patched, _)| patched == name);
    let text = &patches.fold(singlet_shaders::MARKER.to_owned(), |text, (_, patch)| patch(&text));
    let source =
        ShaderSource { name, text, writable: &[true], may_use_f64: false, requires: &[], author: Author::Singlet };
    gate.compile(context, &source, profiler)?.map_err(|reason| context.error(reason))
}

impl PassCounter {
    /// `pipeline` is that of `marker.wgsl`. Like any, it binds the `uniforms`.
    pub fn new(context: &Context, pipeline: Arc<Pipeline>, uniforms: &wgpu::Buffer) -> Self {
        let buffer = context.buffer(4, wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC);
        let size = wgpu::BufferSize::new(MAX_UNIFORM_BYTES as u64);
        let uniforms = wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer: uniforms, offset: 0, size });
        let entries = [
            wgpu::BindGroupEntry { binding: 0, resource: uniforms },
            wgpu::BindGroupEntry { binding: 1, resource: buffer.as_entire_binding() },
        ];
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &pipeline.layout().group, entries: &entries };
        Self { group: context.device.create_bind_group(&descriptor), pipeline, buffer, expected: 0 }
    }

    /// Ends a pass with the dispatch that counts it.
    pub fn end(&mut self, mut pass: wgpu::ComputePass<'_>) {
        pass.set_pipeline(self.pipeline.raw());
        pass.set_bind_group(0, &self.group, &[0]);
        pass.dispatch_workgroups(1, 1, 1);
        self.expected = self.expected.wrapping_add(1);
    }
}
