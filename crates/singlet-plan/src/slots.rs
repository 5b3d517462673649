//! Assigns values to buffer slots, so that a buffer serves a new value once its last one has been used.

use std::collections::BTreeSet;

use crate::Place;
use crate::graph::{Definition, Graph, ValueId};
use crate::pool::size_class;

/// Slots that only save a barrier take at most one part in this many of a plan's memory.
const SPARE_SHARE: usize = 8;

/// A stored buffer up to this size is not reused. A result would take it, running statistics would pass theirs round from
/// step to step, and every kernel that binds one would need a new bind group each time.
const SMALL_BYTES: usize = 1 << 16;

/// An index into a plan's slots.
pub type SlotId = usize;

/// A buffer that a run of the plan needs.
#[derive(Clone, Copy)]
pub struct Slot {
    pub place: Place,
    pub bytes: usize,
    /// The index in the trace of the node whose buffer this is. Other slots are filled from the pool.
    pub stored: Option<usize>,
}

pub struct Slots<'a> {
    graph: &'a Graph,
    slots: Vec<Slot>,
    /// For each value, its slot on the device and its slot on the host.
    homes: Vec<[Option<SlotId>; 2]>,
    free: BTreeSet<(Place, usize, SlotId)>,
    /// The bytes in all the slots, and in those that were added although a free one would have done.
    bytes: usize,
    spare_bytes: usize,
}

impl<'a> Slots<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let (homes, free) = (vec![[None; 2]; graph.entries.len()], BTreeSet::new());
        let mut this = Self { graph, slots: Vec::new(), homes, free, bytes: 0, spare_bytes: 0 };
        for (value, entry) in graph.entries.iter().enumerate() {
            if let Definition::Stored(place, node) = entry.definition {
                this.homes[value][place as usize] = Some(this.slots.len());
                this.slots.push(Slot { place, bytes: size_class(entry.bytes()), stored: Some(node) });
            }
        }
        this
    }

    pub fn home(&self, value: ValueId, place: Place) -> Option<SlotId> {
        self.homes[value][place as usize]
    }

    /// A slot that holds `value`: the one at `place`, if there is one.
    pub fn nearest(&self, value: ValueId, place: Place) -> SlotId {
        let anywhere = || self.homes[value].into_iter().flatten().next();
        self.home(value, place).or_else(anywhere).expect("values are computed before they are used")
    }

    /// Finds room for `value` at `place`. Writing to a slot that has been used takes a barrier, so a kernel that
    /// `overlaps` its neighbours gets a new one, as long as those add little to the plan's memory.
    pub fn assign(&mut self, value: ValueId, place: Place, overlaps: bool) -> SlotId {
        let bytes = size_class(self.graph[value].bytes());
        // A result keeps its buffer, so it takes none that is too large for it.
        let largest = if self.graph[value].live { bytes } else { 2 * bytes };
        let mut reused = self.free.range((place, bytes, 0)..=(place, largest, SlotId::MAX)).next().copied();
        if overlaps && reused.is_some() && self.spare_bytes + bytes <= self.bytes / SPARE_SHARE {
            (reused, self.spare_bytes) = (None, self.spare_bytes + bytes);
        }
        let slot = match reused {
            Some(key @ (.., slot)) => {
                self.free.remove(&key);
                slot
            }
            None => {
                self.bytes += bytes;
                self.slots.push(Slot { place, bytes, stored: None });
                self.slots.len() - 1
            }
        };
        self.homes[value][place as usize] = Some(slot);
        slot
    }

    /// Hands the slot that `from` has at `place` to `to`.
    pub fn hand_over(&mut self, from: ValueId, to: ValueId, place: Place) {
        self.homes[to][place as usize] = self.homes[from][place as usize].take();
    }

    pub fn release(&mut self, value: ValueId) {
        for slot in std::mem::take(&mut self.homes[value]).into_iter().flatten() {
            let Slot { place, bytes, stored } = self.slots[slot];
            if stored.is_none() || bytes > SMALL_BYTES {
                self.free.insert((place, bytes, slot));
            }
        }
    }

    pub fn into_slots(self) -> Vec<Slot> {
        self.slots
    }
}
