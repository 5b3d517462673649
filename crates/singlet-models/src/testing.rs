//! What the tests of the readers share: damage to feed them, and a count of the memory that they take.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

/// The same cases in every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// `whole` with a few runs of bytes changed, inserted or removed, and perhaps its end cut off.
pub fn damaged(whole: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let meaningful =
        ["", "\"", ",", "\t", "\n", "\r", "{", "]", "-", "0", "9", "999999", "99999999999", "1e999", "null"];
    let patch = prop_oneof![
        prop::collection::vec(any::<u8>(), 1..4),
        select(meaningful.to_vec()).prop_map(|text| text.as_bytes().to_vec()),
    ];
    let edits = prop::collection::vec((any::<Index>(), 0..3_usize, patch), 1..4);
    (edits, prop::option::weighted(0.1, any::<Index>())).prop_map(move |(edits, end)| {
        let mut bytes = whole.clone();
        for (at, removed, patch) in edits {
            let start = at.index(bytes.len());
            bytes.splice(start..bytes.len().min(start + removed), patch);
        }
        bytes.truncate(end.map_or(usize::MAX, |end| end.index(bytes.len())));
        bytes
    })
}

/// What a call asked of the allocator, on its own thread.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub allocations: usize,
    pub peak_bytes: isize,
    pub held_bytes: isize,
}

pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Usage) {
    USAGE.set(NOTHING);
    (work(), USAGE.get())
}

const NOTHING: Usage = Usage { allocations: 0, peak_bytes: 0, held_bytes: 0 };

thread_local!(static USAGE: Cell<Usage> = const { Cell::new(NOTHING) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(change: isize) {
    let Usage { allocations, peak_bytes, held_bytes } = USAGE.get();
    let held_bytes = held_bytes + change;
    let allocations = allocations + usize::from(change > 0);
    USAGE.set(Usage { allocations, peak_bytes: peak_bytes.max(held_bytes), held_bytes });
}

// SAFETY: every request goes unchanged to the system's allocator, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        // SAFETY: as above.
        unsafe { System.realloc(pointer, layout, size) }
    }
}
