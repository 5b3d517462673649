//! Device memory: one logical buffer over as many wgpu buffers as the device's limit calls for.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use singlet_ir::Result;

use crate::device::context::{Context, DRIVER};

/// The ids of dropped memory, until the bind groups that still hold its buffers have been evicted.
pub type DroppedIds = Arc<Mutex<Vec<u64>>>;

pub struct Memory {
    pub id: u64,
    /// All but the last have `chunk_bytes`.
    chunks: Vec<wgpu::Buffer>,
    chunk_bytes: u64,
    bytes: u64,
    dropped_ids: DroppedIds,
}

/// The part of a range that lies in one wgpu buffer.
pub struct Piece<'a> {
    pub buffer: &'a wgpu::Buffer,
    /// Where it starts in that buffer.
    pub offset: u64,
    /// Where it starts in the range.
    pub position: u64,
    pub bytes: u64,
}

impl Memory {
    /// `None` if the device has no room.
    pub fn new(context: &Context, bytes: u64, dropped_ids: &DroppedIds) -> Result<Option<Self>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        // Some drivers claim buffers that they cannot address.
        let chunk_bytes = 1 << context.adapter.limits.buffer_bytes.min(1 << 30).ilog2();
        let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
        let mut chunks = Vec::new();
        for start in (0..bytes).step_by(chunk_bytes as usize) {
            let size = chunk_bytes.min(bytes - start);
            match context.attempt(|_| context.buffer(size, usage)) {
                Ok(chunk) => chunks.push(chunk),
                Err(wgpu::Error::OutOfMemory { .. }) => return Ok(None),
                Err(error) => return Err(context.error(error)),
            }
        }
        context.check()?;
        Ok(Some(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            chunks,
            chunk_bytes,
            bytes,
            dropped_ids: dropped_ids.clone(),
        }))
    }

    pub fn pieces(&self, range: Range<u64>) -> impl Iterator<Item = Piece<'_>> {
        (range.start / self.chunk_bytes..range.end.div_ceil(self.chunk_bytes)).map(move |chunk| {
            let origin = chunk * self.chunk_bytes;
            let (start, end) = (range.start.max(origin), range.end.min(origin + self.chunk_bytes));
            Piece {
                buffer: &self.chunks[chunk as usize],
                offset: start - origin,
                position: start - range.start,
                bytes: end - start,
            }
        })
    }

    /// Whether `range` lies in more than one wgpu buffer.
    pub fn straddles(&self, range: &Range<u64>) -> bool {
        self.chunks.len() > 1 && range.start / self.chunk_bytes != (range.end - 1) / self.chunk_bytes
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The size of the first wgpu buffer.
    pub fn first_chunk_bytes(&self) -> u64 {
        self.bytes.min(self.chunk_bytes)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.dropped_ids.lock().push(self.id);
        let _driver = DRIVER.lock();
        self.chunks.clear();
    }
}
