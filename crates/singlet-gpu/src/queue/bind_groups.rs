//! Keeps bind groups for as long as their buffers live, so that a repeated step makes none.

use std::num::NonZeroU64;
use std::ops::Range;

use lru::LruCache;
use rustc_hash::{FxBuildHasher, FxHashSet};
use smallvec::SmallVec;

use crate::device::context::Context;
use crate::pipeline::gate::Pipeline;
use crate::queue::memory::{DroppedIds, Memory};

/// The most that one dispatch's uniforms can take.
pub const MAX_UNIFORM_BYTES: usize = 2048;
const MAX_BIND_GROUPS: usize = 1 << 15;

/// A range of bytes that lies within one wgpu buffer.
pub struct Bound<'a> {
    pub memory: &'a Memory,
    pub bytes: Range<u64>,
}

/// One dispatch.
pub struct Dispatch<'a> {
    pub pipeline: &'a Pipeline,
    pub bindings: &'a [Bound<'a>],
    pub uniforms: &'a [u8],
    pub grid: [u32; 3],
    /// See [`Kernel::effort`](singlet_plan::Kernel::effort).
    pub effort: usize,
}

/// The layout's number, and each binding's memory and range.
type Key = (usize, SmallVec<[(u64, Range<u64>); 8]>);

pub struct BindGroups {
    groups: LruCache<Key, wgpu::BindGroup, FxBuildHasher>,
    pub dropped_ids: DroppedIds,
    pub created: u64,
}

impl BindGroups {
    pub fn new() -> Self {
        let groups = LruCache::unbounded_with_hasher(FxBuildHasher);
        Self { groups, dropped_ids: DroppedIds::default(), created: 0 }
    }

    pub fn get(&mut self, context: &Context, uniforms: &wgpu::Buffer, dispatch: &Dispatch<'_>) -> &wgpu::BindGroup {
        if self.groups.len() > MAX_BIND_GROUPS {
            self.groups.pop_lru();
        }
        let ranges = dispatch.bindings.iter().map(|bound| (bound.memory.id, bound.bytes.clone()));
        self.groups.get_or_insert((dispatch.pipeline.layout().number, ranges.collect()), || {
            self.created += 1;
            create(context, uniforms, dispatch)
        })
    }

    /// Lets go of the buffers of dropped memory, so that the driver can have them back.
    pub fn evict(&mut self) {
        let dropped: FxHashSet<u64> = self.dropped_ids.lock().drain(..).collect();
        if dropped.is_empty() {
            return;
        }
        let keys = self.groups.iter().map(|(key, _)| key);
        let stale: Vec<_> = keys.filter(|key| key.1.iter().any(|(id, _)| dropped.contains(id))).cloned().collect();
        for key in stale {
            self.groups.pop(&key);
        }
    }
}

fn create(context: &Context, uniforms: &wgpu::Buffer, dispatch: &Dispatch<'_>) -> wgpu::BindGroup {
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
        layout: &dispatch.pipeline.layout().group,
        entries: &entries,
    })
}
