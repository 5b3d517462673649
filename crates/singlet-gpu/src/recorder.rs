//! Puts dispatches and copies on the queue: many to a pass, and a bounded amount of work to a submission.

use std::collections::VecDeque;
use std::num::{NonZeroU64, NonZeroUsize};
use std::ops::Range;
use std::sync::mpsc;

use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashSet};
use singlet_ir::Result;
use smallvec::SmallVec;

use crate::context::Context;
use crate::gate::Pipeline;
use crate::memory::{Graveyard, Memory};

/// The most that one dispatch's uniforms can take.
pub const MAX_UNIFORM_BYTES: usize = 2048;
/// Multiply-adds in one submission: a third of a second on a weak integrated GPU, well inside any watchdog.
pub const MAX_WORK: usize = 1 << 34;
/// The largest alignment that wgpu lets an adapter ask of a binding.
pub const ALIGNMENT: usize = 256;
/// Full, the uniform buffer ends a submission. That also lets the device start while the rest is encoded.
const UNIFORM_BUFFER_BYTES: u64 = 512 * ALIGNMENT as u64;
/// How far the host may run ahead of the device.
const MAX_IN_FLIGHT: usize = 16;
/// Transfers go in parts, since running out of memory for staging loses the device.
const TRANSFER_BYTES: u64 = 16 << 20;
const MAX_BIND_GROUPS: NonZeroUsize = NonZeroUsize::new(1 << 15).unwrap();

/// One dispatch.
pub struct Dispatch<'a> {
    pub pipeline: &'a Pipeline,
    pub bindings: &'a [Bound<'a>],
    pub uniforms: &'a [u8],
    pub grid: [u32; 2],
    /// In multiply-adds, or what takes as long.
    pub work: usize,
}

/// A range of bytes that lies within one wgpu buffer.
pub struct Bound<'a> {
    pub memory: &'a Memory,
    pub bytes: Range<u64>,
}

type BindGroupKey = (wgpu::BindGroupLayout, SmallVec<[(u64, Range<u64>); 6]>);

pub struct Recorder {
    /// Before the encoder, since a pass must end first.
    pass: Option<wgpu::ComputePass<'static>>,
    encoder: Option<wgpu::CommandEncoder>,
    work: usize,
    /// The uniforms of the dispatches in the encoder. One buffer serves every submission: the queue keeps them in order.
    uniforms: Vec<u8>,
    uniform_buffer: wgpu::Buffer,
    /// Bytes written since the last submission, which wait in staging memory.
    staged_bytes: u64,
    readback: Option<wgpu::Buffer>,
    bind_groups: LruCache<BindGroupKey, wgpu::BindGroup, FxBuildHasher>,
    in_flight: VecDeque<wgpu::SubmissionIndex>,
    pub graveyard: Graveyard,
    pub submissions: u64,
}

impl Recorder {
    pub fn new(context: &Context) -> Self {
        let size = UNIFORM_BUFFER_BYTES.min(context.adapter.limits.buffer_bytes);
        Self {
            pass: None,
            encoder: None,
            work: 0,
            uniforms: Vec::new(),
            uniform_buffer: buffer(context, size, wgpu::BufferUsages::UNIFORM),
            staged_bytes: 0,
            readback: None,
            bind_groups: LruCache::with_hasher(MAX_BIND_GROUPS, FxBuildHasher),
            in_flight: VecDeque::new(),
            graveyard: Graveyard::default(),
            submissions: 0,
        }
    }

    pub fn dispatch(&mut self, context: &Context, dispatch: &Dispatch<'_>) -> Result<()> {
        let is_full = self.uniforms.len() + MAX_UNIFORM_BYTES > self.uniform_buffer.size() as usize;
        if is_full || self.work + dispatch.work > MAX_WORK {
            self.submit(context)?;
        }
        let uniforms_at = self.uniforms.len();
        self.uniforms.extend_from_slice(dispatch.uniforms);
        self.uniforms.resize(self.uniforms.len().next_multiple_of(ALIGNMENT), 0);
        self.work += dispatch.work;

        let ranges = dispatch.bindings.iter().map(|bound| (bound.memory.id, bound.bytes.clone()));
        let key = (dispatch.pipeline.layout().clone(), ranges.collect());
        let bind_group = self.bind_groups.get_or_insert(key, || bind_group(context, &self.uniform_buffer, dispatch));
        let pass = self.pass.get_or_insert_with(|| {
            let encoder =
                self.encoder.get_or_insert_with(|| context.device.create_command_encoder(&Default::default()));
            encoder.begin_compute_pass(&Default::default()).forget_lifetime()
        });
        pass.set_pipeline(dispatch.pipeline.raw());
        pass.set_bind_group(0, &*bind_group, &[uniforms_at as u32]);
        pass.dispatch_workgroups(dispatch.grid[0], dispatch.grid[1], 1);
        Ok(())
    }

    /// Copies a range of `from` to `to`, starting at `at`. All are multiples of 4.
    pub fn copy(&mut self, context: &Context, from: &Memory, bytes: Range<u64>, to: &Memory, at: u64) {
        let encoder = self.encoder(context);
        for source in from.pieces(bytes) {
            for target in to.pieces(at + source.position..at + source.position + source.bytes) {
                encoder.copy_buffer_to_buffer(
                    source.buffer,
                    source.offset + target.position,
                    target.buffer,
                    target.offset,
                    target.bytes,
                );
            }
        }
    }

    pub fn write(&mut self, context: &Context, memory: &Memory, data: &[u8]) -> Result<()> {
        // A write lands before the whole of the next submission, so what is recorded must go first.
        self.submit(context)?;
        let part_bytes = TRANSFER_BYTES.min(context.adapter.limits.buffer_bytes & !3) as usize;
        for (part, start) in data.chunks(part_bytes).zip((0..).step_by(part_bytes)) {
            let mut part = std::borrow::Cow::Borrowed(part);
            if part.len() % 4 != 0 {
                part.to_mut().extend([0, 0]);
            }
            for piece in memory.pieces(start..start + part.len() as u64) {
                context.queue.write_buffer(
                    piece.buffer,
                    piece.offset,
                    &part[piece.position as usize..][..piece.bytes as usize],
                );
            }
            self.staged_bytes += part.len() as u64;
            if self.staged_bytes >= TRANSFER_BYTES {
                self.finish(context)?;
            }
        }
        context.check()
    }

    pub fn read(&mut self, context: &Context, memory: &Memory, bytes: Range<u64>) -> Result<Vec<u8>> {
        let words = bytes.start & !3..bytes.end.next_multiple_of(4);
        let part_bytes = TRANSFER_BYTES.min(context.adapter.limits.buffer_bytes & !3).min(words.end - words.start);
        let readback = match self.readback.take() {
            Some(readback) if readback.size() >= part_bytes => readback,
            _ => buffer(context, part_bytes, wgpu::BufferUsages::MAP_READ),
        };
        let mut data = Vec::with_capacity((words.end - words.start) as usize);
        for start in words.clone().step_by(part_bytes as usize) {
            let part = start..words.end.min(start + part_bytes);
            for piece in memory.pieces(part.clone()) {
                self.encoder(context).copy_buffer_to_buffer(
                    piece.buffer,
                    piece.offset,
                    &readback,
                    piece.position,
                    piece.bytes,
                );
            }
            self.submit(context)?;
            let (mapped, outcome) = mpsc::channel();
            readback.map_async(wgpu::MapMode::Read, ..part.end - part.start, move |result| _ = mapped.send(result));
            self.finish(context)?;
            outcome
                .try_recv()
                .map_err(|_| context.error("a read did not complete"))?
                .map_err(|error| context.error(error))?;
            data.extend_from_slice(
                &readback.get_mapped_range(..part.end - part.start).map_err(|error| context.error(error))?,
            );
            readback.unmap();
        }
        self.readback = Some(readback);
        data.truncate((bytes.end - words.start) as usize);
        data.drain(..(bytes.start - words.start) as usize);
        Ok(data)
    }

    /// Hands what has been recorded to the device.
    pub fn submit(&mut self, context: &Context) -> Result<()> {
        self.pass = None;
        if let Some(encoder) = self.encoder.take() {
            if !self.uniforms.is_empty() {
                context.queue.write_buffer(&self.uniform_buffer, 0, &self.uniforms);
            }
            self.in_flight.extend(context.queue.submit([encoder.finish()]));
            self.uniforms.clear();
            (self.work, self.staged_bytes) = (0, 0);
            self.submissions += 1;
        }
        if self.in_flight.len() > MAX_IN_FLIGHT {
            context.wait(self.in_flight.pop_front())?;
        }
        context.check()
    }

    /// Submits, and waits until the device is idle.
    pub fn finish(&mut self, context: &Context) -> Result<()> {
        if self.staged_bytes > 0 {
            self.encoder(context);
        }
        self.submit(context)?;
        self.in_flight.clear();
        context.wait(None)
    }

    /// Lets go of the buffers of dropped memory, so that the driver can have them back.
    pub fn evict_bind_groups(&mut self) {
        let dropped: FxHashSet<u64> = self.graveyard.lock().drain(..).collect();
        if dropped.is_empty() {
            return;
        }
        let keys = self.bind_groups.iter().map(|(key, _)| key);
        let stale: Vec<_> = keys.filter(|key| key.1.iter().any(|(id, _)| dropped.contains(id))).cloned().collect();
        for key in stale {
            self.bind_groups.pop(&key);
        }
    }

    fn encoder(&mut self, context: &Context) -> &mut wgpu::CommandEncoder {
        self.pass = None;
        self.encoder.get_or_insert_with(|| context.device.create_command_encoder(&Default::default()))
    }
}

fn buffer(context: &Context, size: u64, usage: wgpu::BufferUsages) -> wgpu::Buffer {
    let usage = usage | wgpu::BufferUsages::COPY_DST;
    context.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
}

fn bind_group(context: &Context, uniforms: &wgpu::Buffer, dispatch: &Dispatch<'_>) -> wgpu::BindGroup {
    let pieces = dispatch.bindings.iter().flat_map(|bound| bound.memory.pieces(bound.bytes.clone()));
    let ranges = std::iter::once((uniforms, 0, MAX_UNIFORM_BYTES as u64))
        .chain(pieces.map(|piece| (piece.buffer, piece.offset, piece.bytes)));
    let entries = ranges.zip(0..).map(|((buffer, offset, bytes), binding)| wgpu::BindGroupEntry {
        binding,
        resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset, size: NonZeroU64::new(bytes) }),
    });
    let entries: Vec<_> = entries.collect();
    context.device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: dispatch.pipeline.layout(),
        entries: &entries,
    })
}
