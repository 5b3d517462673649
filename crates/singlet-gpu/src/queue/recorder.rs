//! Puts dispatches and copies on the queue: many to a pass, and a bounded amount of work to a submission.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use singlet_ir::{Result, host_vec};
use singlet_plan::Stopwatch;

use crate::device::context::Context;
use crate::pipeline::gate::Pipeline;
use crate::queue::bind_groups::{BindGroups, Dispatch, MAX_UNIFORM_BYTES};
use crate::queue::memory::Memory;
use crate::queue::pass_counter::PassCounter;
use crate::queue::readback::{MARKER_BYTES, Marker, Readback};
use crate::queue::timestamps::Timestamps;

/// The largest alignment that wgpu lets an adapter ask of a binding.
pub const ALIGNMENT: usize = 256;
/// Full, the uniform buffer ends a submission.
const UNIFORM_BUFFER_BYTES: u64 = 512 * ALIGNMENT as u64;
/// Transfers go in parts, since running out of memory for staging loses the device.
const TRANSFER_BYTES: u64 = 16 << 20;

/// Bytes that are there once the submission with this serial number has been collected.
pub struct PendingRead {
    pub serial: u64,
    pub bytes: Arc<OnceLock<Vec<u8>>>,
}

pub struct Recorder {
    /// Before the encoder, since a pass must end first.
    pass: Option<wgpu::ComputePass<'static>>,
    encoder: Option<wgpu::CommandEncoder>,
    effort: usize,
    /// Room for the marker, and then the uniforms of the dispatches in the encoder. One buffer serves every submission:
    /// the queue keeps them in order.
    uniforms: Vec<u8>,
    uniform_buffer: wgpu::Buffer,
    /// Bytes written since the last submission, which wait in staging memory.
    staged_bytes: u64,
    /// The last submission that was made only to empty the staging memory.
    last_upload: u64,
    timestamps: Option<Timestamps>,
    pass_counter: Option<PassCounter>,
    /// By binding. See [`scratch`](Self::scratch).
    scratch: FxHashMap<usize, Arc<Memory>>,
    pub bind_groups: BindGroups,
    pub readback: Readback,
}

impl Recorder {
    /// With the pipeline of `marker.wgsl`, it has the device count its passes.
    pub fn new(context: &Context, marker: Option<Arc<Pipeline>>) -> Self {
        let size = UNIFORM_BUFFER_BYTES.min(context.adapter.limits.buffer_bytes & !(ALIGNMENT as u64 - 1));
        let usage = wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
        let uniform_buffer = context.buffer(size, usage);
        Self {
            pass_counter: marker.map(|pipeline| PassCounter::new(context, pipeline, &uniform_buffer)),
            pass: None,
            encoder: None,
            effort: 0,
            uniforms: vec![0; ALIGNMENT],
            uniform_buffer,
            staged_bytes: 0,
            last_upload: 0,
            timestamps: None,
            scratch: FxHashMap::default(),
            bind_groups: BindGroups::new(),
            readback: Readback::new(context),
        }
    }

    /// The most that one read or write moves at a time.
    pub fn transfer_bytes(context: &Context) -> u64 {
        TRANSFER_BYTES.min(context.adapter.limits.buffer_bytes & !7)
    }

    /// `None` if the device has no room.
    pub fn allocate(&mut self, context: &Context, bytes: u64) -> Result<Option<Memory>> {
        self.bind_groups.evict();
        let memory = Memory::new(context, bytes, &self.bind_groups.dropped_ids)?;
        if memory.is_none() {
            self.scratch.clear();
        }
        Ok(memory)
    }

    /// At least `bytes` in one wgpu buffer, for this binding of one dispatch. It is kept for the next that needs it.
    pub fn scratch(&mut self, context: &Context, binding: usize, bytes: u64) -> Result<Option<Arc<Memory>>> {
        let memory = match self.scratch.remove(&binding).filter(|memory| memory.bytes() >= bytes) {
            Some(memory) => Some(memory),
            None => self.allocate(context, bytes.next_power_of_two())?.map(Arc::new),
        };
        Ok(memory.inspect(|memory| _ = self.scratch.insert(binding, memory.clone())))
    }

    /// A `stopwatch` needs a device that [has timestamps](Context::has_timestamps).
    pub fn dispatch(&mut self, context: &Context, dispatch: &Dispatch<'_>, stopwatch: Option<Stopwatch>) -> Result<()> {
        let is_full = self.uniforms.len() + MAX_UNIFORM_BYTES > self.uniform_buffer.size() as usize;
        if is_full || self.effort + dispatch.effort > context.target.limits.work {
            self.submit(context)?;
        }
        let uniforms_at = self.uniforms.len();
        self.uniforms.extend_from_slice(dispatch.uniforms);
        self.uniforms.resize(self.uniforms.len().next_multiple_of(ALIGNMENT), 0);
        self.effort += dispatch.effort;

        // Timestamps can be written only where a pass starts and ends.
        let is_timed = stopwatch.is_some();
        if is_timed {
            self.end_pass();
        }
        let pass = self.pass.get_or_insert_with(|| {
            let timestamp_writes = stopwatch.map(|stopwatch| {
                let dispatches = self.uniform_buffer.size() / ALIGNMENT as u64;
                self.timestamps.get_or_insert_with(|| Timestamps::new(context, dispatches)).around(stopwatch)
            });
            let encoder = self.encoder.get_or_insert_with(|| context.encoder());
            encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes }).forget_lifetime()
        });
        pass.set_pipeline(dispatch.pipeline.raw());
        pass.set_bind_group(0, self.bind_groups.get(context, &self.uniform_buffer, dispatch), &[uniforms_at as u32]);
        pass.dispatch_workgroups(dispatch.grid[0], dispatch.grid[1], dispatch.grid[2]);
        self.pass.take_if(|_| is_timed);
        Ok(())
    }

    /// Puts the barrier that reading these would need into the open pass now.
    pub fn transition<'a>(&mut self, memories: impl Iterator<Item = &'a Memory>) {
        let Some(pass) = &mut self.pass else { return };
        let buffers = memories.flat_map(|memory| memory.pieces(0..memory.bytes())).map(|piece| piece.buffer);
        let state = wgpu::BufferUses::STORAGE_READ_ONLY;
        pass.transition_resources(buffers.map(|buffer| wgpu::BufferTransition { buffer, state }), std::iter::empty());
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

    /// Zeroes the first `bytes`, a multiple of 4.
    pub fn clear(&mut self, context: &Context, memory: &Memory, bytes: u64) {
        let encoder = self.encoder(context);
        memory.pieces(0..bytes).for_each(|piece| encoder.clear_buffer(piece.buffer, piece.offset, Some(piece.bytes)));
    }

    /// Fills the start of `memory`. The data goes with the next submission, unless there is a great deal of it.
    pub fn write(&mut self, context: &Context, memory: &Memory, data: &[u8]) -> Result<()> {
        // A write lands before the whole of the next submission, so what is recorded must go first.
        self.submit(context)?;
        let part_bytes = Self::transfer_bytes(context) as usize;
        for (part, start) in data.chunks(part_bytes).zip((0..).step_by(part_bytes)) {
            if self.staged_bytes >= TRANSFER_BYTES {
                let earlier_upload = std::mem::replace(&mut self.last_upload, self.readback.serial);
                self.encoder(context);
                self.submit(context)?;
                self.readback.collect_through(context, earlier_upload)?;
            }
            let mut part = std::borrow::Cow::Borrowed(part);
            if part.len() % 4 != 0 {
                part.to_mut().extend([0, 0]);
            }
            for piece in memory.pieces(start..start + part.len() as u64) {
                let bytes = &part[piece.position as usize..][..piece.bytes as usize];
                context.queue.write_buffer(piece.buffer, piece.offset, bytes);
            }
            self.staged_bytes += part.len() as u64;
        }
        context.check()
    }

    /// Has the open submission bring these bytes back. `None` if they are too many for one.
    pub fn start_read(&mut self, context: &Context, memory: &Memory, bytes: Range<u64>) -> Option<PendingRead> {
        let words = bytes.start & !3..bytes.end.next_multiple_of(4);
        if words.end - words.start > Self::transfer_bytes(context) {
            return None;
        }
        let pending = PendingRead { serial: self.readback.serial, bytes: Arc::default() };
        let (cell, wanted) = (pending.bytes.clone(), (bytes.start - words.start)..(bytes.end - words.start));
        let on_read = move |data: &[u8]| _ = cell.set(data[wanted.start as usize..wanted.end as usize].into());
        self.end_pass();
        let encoder = self.encoder.get_or_insert_with(|| context.encoder());
        let (page, at) = self.readback.reserve(context, words.end - words.start, Box::new(on_read));
        for piece in memory.pieces(words) {
            encoder.copy_buffer_to_buffer(piece.buffer, piece.offset, page, at + piece.position, piece.bytes);
        }
        Some(pending)
    }

    /// Waits for the work before it, and returns these bytes.
    pub fn read(&mut self, context: &Context, memory: &Memory, bytes: Range<u64>) -> Result<Vec<u8>> {
        let part_bytes = Self::transfer_bytes(context);
        let mut data = host_vec((bytes.end - bytes.start) as usize)?;
        for start in (bytes.start & !3..bytes.end).step_by(part_bytes as usize) {
            let part = start.max(bytes.start)..bytes.end.min(start + part_bytes);
            let pending = self.start_read(context, memory, part).expect("a part fits in one submission");
            self.finish(context)?;
            data.extend_from_slice(pending.bytes.get().expect("the submission was collected"));
        }
        Ok(data)
    }

    /// Hands what has been recorded to the device.
    pub fn submit(&mut self, context: &Context) -> Result<()> {
        self.end_pass();
        let Some(mut encoder) = self.encoder.take() else { return Ok(()) };
        if let Some(timestamps) = &mut self.timestamps {
            timestamps.resolve(context, &mut encoder, &mut self.readback);
        }
        let passes = self.pass_counter.as_ref().map_or(0, |counter| counter.expected);
        let marker: Marker = bytemuck::cast([self.readback.serial as u32, passes]);
        self.uniforms[..marker.len()].copy_from_slice(&marker);
        context.queue.write_buffer(&self.uniform_buffer, 0, &self.uniforms);
        let page = self.readback.marker_page();
        match &self.pass_counter {
            Some(counter) => {
                encoder.copy_buffer_to_buffer(&self.uniform_buffer, 0, page, 0, 4);
                encoder.copy_buffer_to_buffer(&counter.buffer, 0, page, 4, 4);
            }
            None => encoder.copy_buffer_to_buffer(&self.uniform_buffer, 0, page, 0, MARKER_BYTES),
        }
        self.uniforms.truncate(ALIGNMENT);
        (self.effort, self.staged_bytes) = (0, 0);
        let commands = encoder.finish();
        // lavapipe takes a submission only once the one before is done. Waiting here keeps that out of the host's time.
        if let Some(earlier) = self.readback.awaited(self.readback.serial - 1).filter(|_| context.is_software()) {
            context.wait_for_turn(earlier)?;
        }
        let submission = context.submit(commands)?;
        self.readback.close(context, submission, marker)
    }

    /// Submits, and waits until the device is idle.
    pub fn finish(&mut self, context: &Context) -> Result<()> {
        if self.staged_bytes > 0 {
            self.encoder(context);
        }
        self.submit(context)?;
        self.readback.collect_through(context, u64::MAX)
    }

    fn end_pass(&mut self) {
        if let (Some(pass), Some(counter)) = (self.pass.take(), &mut self.pass_counter) {
            counter.end(pass);
        }
    }

    fn encoder(&mut self, context: &Context) -> &mut wgpu::CommandEncoder {
        self.end_pass();
        self.encoder.get_or_insert_with(|| context.encoder())
    }
}
