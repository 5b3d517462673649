//! Keeps a backend's buffers for reuse.
//!
//! The pool is deterministic: it hands out the oldest free buffer of a size class. A repeated step therefore gets the
//! buffers that it had before, and the backend's bind groups stay valid.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use singlet_ir::{Error, Node, Result, State};

use crate::{Backend, Buffer, Place, Transfer};

/// Rounds `bytes` up to one of sixteen sizes per power of two, so that it wastes at most a sixteenth.
pub fn size_class(bytes: usize) -> usize {
    let bytes = bytes.max(256);
    bytes.next_multiple_of((1 << (bytes.ilog2() - 4)).max(256))
}

pub struct Pool {
    pub backend: Box<dyn Backend>,
    place: Place,
    limit: Option<usize>,
    state: Mutex<Inventory>,
    /// The sum of all leases so far. It is outside the lock because every recorded op reads it.
    leased_bytes: AtomicUsize,
}

#[derive(Default)]
struct Inventory {
    /// By size and then by age.
    free: BTreeMap<(usize, u64), Idle>,
    allocations: u64,
    returns: u64,
    /// Bytes in leased buffers, and the most that there have been.
    used: usize,
    peak_used: usize,
    /// The same for all buffers, leased or free.
    held: usize,
    peak_held: usize,
    /// For tests: how many more buffers are leased before one is refused.
    refuses_after: Option<usize>,
}

struct Idle {
    buffer: Buffer,
    since: u64,
}

/// The use of a buffer, which goes back to the pool when this is dropped.
pub struct Lease {
    pub buffer: Buffer,
    /// The whole of the value in the buffer, if it was sent to the host as soon as it was computed.
    pub preview: Mutex<Option<Arc<dyn Transfer>>>,
    key: (usize, u64),
    pool: Arc<Pool>,
}

impl Pool {
    pub fn new(backend: Box<dyn Backend>, place: Place, limit: Option<usize>) -> Arc<Self> {
        Arc::new(Self { backend, place, limit, state: Mutex::default(), leased_bytes: AtomicUsize::new(0) })
    }

    pub fn peak_bytes(&self) -> usize {
        self.state.lock().peak_held
    }

    pub fn leased_bytes(&self) -> usize {
        self.leased_bytes.load(Ordering::Relaxed)
    }

    pub fn refuse_after(&self, buffers: Option<usize>) {
        self.state.lock().refuses_after = buffers;
    }

    /// Leases one buffer for each of `sizes`, or none at all.
    pub fn lease(self: &Arc<Self>, sizes: &[usize]) -> Result<Vec<Arc<Lease>>> {
        self.count_down_to_refusal(sizes)?;
        // Every free buffer that fits is claimed first, so that making room for the others cannot evict it.
        let reused: Vec<_> = sizes.iter().map(|&bytes| self.reuse(size_class(bytes))).collect();
        let missing = sizes.iter().zip(&reused).filter(|(_, lease)| lease.is_none());
        self.make_room(missing.map(|(&bytes, _)| size_class(bytes)).sum());
        sizes
            .iter()
            .zip(reused)
            .map(|(&bytes, lease)| lease.map_or_else(|| self.allocate(size_class(bytes)), Ok))
            .collect()
    }

    fn count_down_to_refusal(&self, sizes: &[usize]) -> Result<()> {
        let mut state = self.state.lock();
        let Some(granted) = state.refuses_after else { return Ok(()) };
        state.refuses_after = granted.checked_sub(sizes.len());
        sizes.get(granted).map_or(Ok(()), |&bytes| Err(self.out_of_memory(&state, size_class(bytes))))
    }

    fn out_of_memory(&self, state: &Inventory, requested: usize) -> Error {
        Error::OutOfMemory { device: self.backend.name().into(), requested, held: state.used, limit: self.limit }
    }

    fn reuse(self: &Arc<Self>, bytes: usize) -> Option<Arc<Lease>> {
        let mut state = self.state.lock();
        let key = *state.free.range((bytes, 0)..=(bytes, u64::MAX)).next()?.0;
        let idle = state.free.remove(&key)?;
        Some(self.hand_out(&mut state, key, idle.buffer))
    }

    /// Frees the buffers that have been idle longest, so that the pool never holds much more than was ever in use.
    fn make_room(&self, bytes: usize) {
        if bytes == 0 {
            return;
        }
        let mut state = self.state.lock();
        let needed = state.peak_used.max(state.used + bytes);
        let budget = (needed + needed / 32 + (1 << 20)).min(self.limit.unwrap_or(usize::MAX));
        if state.held + bytes <= budget {
            return;
        }
        let mut idle: Vec<_> = state.free.iter().map(|(&key, idle)| (idle.since, key)).collect();
        idle.sort_unstable();
        for (_, key) in idle {
            if state.held + bytes > budget {
                state.free.remove(&key);
                state.held -= key.0;
            }
        }
    }

    fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Arc<Lease>> {
        let mut state = self.state.lock();
        let fits = self.limit.is_none_or(|limit| state.held + bytes <= limit);
        let mut buffer = if fits { self.backend.allocate(bytes)? } else { None };
        if buffer.is_none() && fits {
            state.free.clear();
            state.held = state.used;
            // A driver frees memory only once the work that used it is done.
            self.backend.synchronize()?;
            buffer = self.backend.allocate(bytes)?;
        }
        let buffer = buffer.ok_or_else(|| self.out_of_memory(&state, bytes))?;
        state.allocations += 1;
        state.held += bytes;
        state.peak_held = state.peak_held.max(state.held);
        let key = (bytes, state.allocations);
        Ok(self.hand_out(&mut state, key, buffer))
    }

    fn hand_out(self: &Arc<Self>, state: &mut Inventory, key: (usize, u64), buffer: Buffer) -> Arc<Lease> {
        self.leased_bytes.store(self.leased_bytes().wrapping_add(key.0), Ordering::Relaxed);
        state.used += key.0;
        state.peak_used = state.peak_used.max(state.used);
        Arc::new(Lease { buffer, preview: Mutex::default(), key, pool: self.clone() })
    }
}

impl Lease {
    /// The memory of a computed node.
    pub fn of(node: &Node) -> Option<Arc<Self>> {
        match &*node.state() {
            State::Ready(storage) => storage.clone().downcast().ok(),
            State::Pending(_) | State::Failed(_) => None,
        }
    }

    pub fn place(&self) -> Place {
        self.pool.place
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.pool.backend
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.used -= self.key.0;
        state.returns += 1;
        let idle = Idle { buffer: self.buffer.clone(), since: state.returns };
        state.free.insert(self.key, idle);
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::sync::Weak;

    use singlet_ir::{DType, Target};

    use super::*;
    use crate::{Arguments, Kernel, Prepared, Unsupported};

    /// A driver with 1 MiB, which takes a dropped buffer back only once the device is idle.
    #[derive(Default)]
    struct Scarce(Mutex<Vec<(Weak<()>, usize)>>);

    impl Backend for Scarce {
        fn allocate(&self, bytes: usize) -> Result<Option<Buffer>> {
            let (mut taken, buffer) = (self.0.lock(), Arc::new(()));
            if taken.iter().map(|(_, bytes)| bytes).sum::<usize>() + bytes > 1 << 20 {
                return Ok(None);
            }
            taken.push((Arc::downgrade(&buffer), bytes));
            Ok(Some(buffer))
        }

        fn synchronize(&self) -> Result<()> {
            self.0.lock().retain(|(buffer, _)| buffer.strong_count() > 0);
            Ok(())
        }

        fn name(&self) -> &str {
            "scarce"
        }

        fn target(&self) -> &Target {
            unreachable!("a pool only allocates")
        }

        fn holds(&self, _: DType) -> bool {
            true
        }

        fn prepare(&self, _: &Kernel) -> Result<Result<Prepared, Unsupported>> {
            unreachable!("a pool only allocates")
        }

        fn write(&self, _: &Buffer, _: &[u8]) -> Result<()> {
            unreachable!("a pool only allocates")
        }

        fn read(&self, _: &Buffer, _: Range<usize>) -> Result<Vec<u8>> {
            unreachable!("a pool only allocates")
        }

        fn copy(&self, _: &Buffer, _: &Buffer, _: usize) -> Result<()> {
            unreachable!("a pool only allocates")
        }

        fn launch(&self, _: &Prepared, _: &Arguments<'_>) -> Result<()> {
            unreachable!("a pool only allocates")
        }
    }

    #[test]
    fn a_driver_that_has_run_out_gets_the_idle_buffers_back_before_that_is_an_error() {
        let pool = Pool::new(Box::new(Scarce::default()), Place::Device, None);
        drop(pool.lease(&[512 << 10]).unwrap());
        let held = pool.lease(&[768 << 10]).unwrap();

        let error = pool.lease(&[128 << 10, 512 << 10]).err();
        let Some(Error::OutOfMemory { requested, limit: None, .. }) = error else { panic!("{error:?}") };
        assert_eq!((requested, pool.state.lock().used), (512 << 10, 768 << 10), "a failed lease keeps nothing");
        drop(held);
        assert!(pool.lease(&[1 << 20]).is_ok());
    }
}
