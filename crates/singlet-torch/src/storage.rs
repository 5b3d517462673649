//! A PyTorch storage is a slot that holds one immutable value. Its address is made up, and names the slot.
//!
//! So views, `set_` and comparisons of `data_ptr()` work as they do anywhere, and PyTorch's reference counts tell the
//! planner which values need memory.

use std::sync::Arc;

use parking_lot::Mutex;
use singlet::Tensor;

use crate::device;
use crate::error::{Result, out_of_memory, runtime_error};
use crate::value::Value;

/// The low bits of an address are an offset in bytes, and the rest count the slots from 1.
const OFFSET_BITS: u32 = 36;

#[derive(Clone, Default)]
#[allow(clippy::large_enum_variant, reason = "nearly all are the large one, and a box would slow every op")]
pub enum Contents {
    /// Nothing has been written. It reads as zeros.
    #[default]
    Blank,
    /// The storage is the elements of this value in row-major order.
    Device(Value),
    /// Bytes whose dtype is not known yet, as when a checkpoint is loaded, or that the device cannot hold.
    Host(Arc<Vec<u8>>),
}

#[derive(Default)]
struct Slot {
    contents: Contents,
    bytes: usize,
    leases: usize,
    is_listed: bool,
}

struct Table {
    slots: Vec<Slot>,
    free: Vec<usize>,
    /// The slots that have been written since the last flush.
    written: Vec<usize>,
    bytes: usize,
    peak_bytes: usize,
}

/// Any thread may free a storage. Nothing calls Python while it holds this.
static TABLE: Mutex<Table> =
    Mutex::new(Table { slots: Vec::new(), free: Vec::new(), written: Vec::new(), bytes: 0, peak_bytes: 0 });

/// Keeps a slot in use.
pub struct Lease(usize);

/// What an address names.
pub struct Found {
    pub slot: usize,
    pub byte_offset: usize,
    /// The size of the storage.
    pub bytes: usize,
    pub contents: Contents,
}

impl Table {
    fn resize(&mut self, slot: usize, bytes: usize) {
        self.bytes = self.bytes + bytes - std::mem::replace(&mut self.slots[slot].bytes, bytes);
        self.peak_bytes = self.peak_bytes.max(self.bytes);
    }

    fn replace(&mut self, slot: usize, contents: Contents) -> Contents {
        if matches!(contents, Contents::Device(_)) && !std::mem::replace(&mut self.slots[slot].is_listed, true) {
            self.written.push(slot);
        }
        std::mem::replace(&mut self.slots[slot].contents, contents)
    }

    fn tensor(&self, slot: usize) -> Option<Tensor> {
        if let Contents::Device(value) = &self.slots[slot].contents { Some(value.tensor.clone()) } else { None }
    }
}

fn require_addressable(bytes: usize) -> Result<()> {
    if bytes >> OFFSET_BITS == 0 {
        return Ok(());
    }
    let limit = 1 << (OFFSET_BITS - 30);
    Err(out_of_memory(format!("{bytes} bytes were asked for, and a storage on singlet has less than {limit} GiB"))
        .into())
}

impl Lease {
    pub fn new(bytes: usize, contents: Contents) -> Result<Self> {
        require_addressable(bytes)?;
        let mut table = TABLE.lock();
        let slot = table.free.pop().unwrap_or_else(|| {
            table.slots.push(Slot::default());
            table.slots.len() - 1
        });
        table.slots[slot].leases = 1;
        table.resize(slot, bytes);
        table.replace(slot, contents);
        Ok(Self(slot))
    }

    /// Makes a slot that is in use larger. Its old storages go on seeing its start.
    pub fn grown(slot: usize, bytes: usize, contents: Contents) -> Result<Self> {
        require_addressable(bytes)?;
        let mut table = TABLE.lock();
        table.slots[slot].leases += 1;
        table.resize(slot, bytes);
        table.replace(slot, contents);
        Ok(Self(slot))
    }

    pub fn address(&self) -> usize {
        (self.0 + 1) << OFFSET_BITS
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // In the child of a fork, a lock may be held by a thread that no longer exists.
        if device::is_in_forked_child() {
            return;
        }
        let mut table = TABLE.lock();
        table.slots[self.0].leases -= 1;
        if table.slots[self.0].leases == 0 {
            table.resize(self.0, 0);
            table.free.push(self.0);
            let contents = table.replace(self.0, Contents::Blank);
            drop((table, contents));
        }
    }
}

/// Looks up the storage that holds `span` bytes from `address` on.
pub fn find(address: usize, span: usize) -> Result<Found> {
    device::get()?;
    let (slot, byte_offset) = ((address >> OFFSET_BITS).wrapping_sub(1), address % (1 << OFFSET_BITS));
    match TABLE.lock().slots.get(slot) {
        Some(Slot { contents, bytes, leases: 1.., .. }) if byte_offset.saturating_add(span) <= *bytes => {
            Ok(Found { slot, byte_offset, bytes: *bytes, contents: contents.clone() })
        }
        _ => runtime_error("the tensor reaches outside its storage on singlet"),
    }
}

pub fn replace(slot: usize, contents: Contents) {
    let old = TABLE.lock().replace(slot, contents);
    drop(old);
}

/// The values that have been written since the last call, and are still alive.
pub fn take_written() -> Vec<Tensor> {
    let mut table = TABLE.lock();
    let written = std::mem::take(&mut table.written);
    written.iter().for_each(|&slot| table.slots[slot].is_listed = false);
    written.into_iter().filter_map(|slot| table.tensor(slot)).collect()
}

pub fn alive() -> Vec<Tensor> {
    let table = TABLE.lock();
    (0..table.slots.len()).filter_map(|slot| table.tensor(slot)).collect()
}

/// The size of all storages, and the most that it has been. With `reset`, the peak starts again from here.
pub fn allocated_bytes(reset: bool) -> (usize, usize) {
    let mut table = TABLE.lock();
    if reset {
        table.peak_bytes = table.bytes;
    }
    (table.bytes, table.peak_bytes)
}
