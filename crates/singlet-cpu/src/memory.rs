//! Buffers, and the `unsafe` code that reaches them.
//!
//! The rest of the crate sees a buffer as a slice of [`Cell`]s, so every access is bounds-checked and a store may alias
//! a load. What the compiler cannot check is that no two threads race on one cell. That rests on two promises:
//!
//! - The executor never uses a buffer while another call is writing it.
//! - Threads share a launch by outer points, and no outer point of a kernel touches what another one stores.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::NonNull;
use std::slice;

use bytemuck::Pod;

const CACHE_LINE: usize = 64;

/// Initialised bytes that start on a cache line.
pub struct Memory {
    allocation: NonNull<u8>,
    layout: Layout,
}

// SAFETY: the allocation is owned, and belongs to no thread.
unsafe impl Send for Memory {}
// SAFETY: the module's two promises rule out data races.
unsafe impl Sync for Memory {}

impl Memory {
    /// `None` when the system has no room.
    pub fn new(bytes: usize) -> Option<Self> {
        // Aligned by hand: only at small alignments does the allocator hand out zeroed pages without touching them.
        let layout = Layout::from_size_align(bytes.checked_add(CACHE_LINE)?, 1).ok()?;
        // SAFETY: the layout is not empty.
        let allocation = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        Some(Self { allocation, layout })
    }

    /// The size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.layout.size() - CACHE_LINE
    }

    #[inline]
    fn start(&self) -> *mut u8 {
        let allocation = self.allocation.as_ptr();
        allocation.wrapping_add(allocation.addr().wrapping_neg() % CACHE_LINE)
    }

    /// The elements, to read and write.
    #[inline]
    pub fn cells<T: Pod>(&self) -> &[Cell<T>] {
        const { assert!(align_of::<T>() <= CACHE_LINE) };
        // SAFETY: the range is allocated, aligned and initialised, and any bits are a `T`. Cells allow aliasing.
        unsafe { slice::from_raw_parts(self.start().cast(), self.len() / size_of::<T>()) }
    }

    /// The bytes of a buffer that the current call does not write.
    #[inline]
    pub fn frozen(&self) -> &[u8] {
        // SAFETY: the range is allocated and initialised. Callers freeze only a buffer that is being read back, the
        // source of a copy, or a read-only binding, having checked that it is not also a destination.
        unsafe { slice::from_raw_parts(self.start(), self.len()) }
    }

    /// Overwrites the start with `data`, which must fit.
    pub fn fill(&self, data: &[u8]) {
        assert!(data.len() <= self.len());
        // SAFETY: both ranges are valid, and the executor keeps other users of this buffer away.
        unsafe { self.start().copy_from(data.as_ptr(), data.len()) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: this is the pointer and the layout of the allocation.
        unsafe { alloc::dealloc(self.allocation.as_ptr(), self.layout) }
    }
}

/// Where a matrix lies in a buffer.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub memory: &'a Memory,
    pub offset: isize,
    /// From one row to the next, and from one column to the next.
    pub strides: [isize; 2],
}

impl Matrix<'_> {
    /// The index of an element among the buffer's cells.
    #[inline]
    pub fn address(&self, row: usize, column: usize) -> usize {
        (self.offset + row as isize * self.strides[0] + column as isize * self.strides[1]) as usize
    }

    /// The part from this element on.
    pub fn starting_at(self, row: usize, column: usize) -> Self {
        Self { offset: self.address(row, column) as isize, ..self }
    }

    /// A pointer to the first element. Panics unless all four corners, and so all elements, are in the buffer.
    fn pointer<T: Pod>(&self, rows: usize, columns: usize) -> *mut T {
        let corners = [(0, 0), (rows - 1, 0), (0, columns - 1), (rows - 1, columns - 1)];
        let len = self.memory.cells::<T>().len();
        assert!(corners.iter().all(|&(row, column)| self.address(row, column) < len));
        self.memory.start().cast::<T>().wrapping_offset(self.offset)
    }
}

/// Sets `out` to the product of an `m` by `k` and a `k` by `n` matrix of f32 or f64. No size is 0.
pub fn multiply<T: Pod + From<u8>>([m, n, k]: [usize; 3], out: Matrix, lhs: Matrix, rhs: Matrix) {
    assert!(!std::ptr::eq(out.memory, lhs.memory) && !std::ptr::eq(out.memory, rhs.memory));
    // SAFETY: `pointer` checks the bounds, `out` is in another buffer than the factors, and its elements are outer
    // points of a kernel, so they are distinct and no other thread touches them.
    #[rustfmt::skip]
    unsafe {
        gemm::gemm(
            m, n, k,
            out.pointer::<T>(m, n), out.strides[1], out.strides[0], false,
            lhs.pointer::<T>(m, k), lhs.strides[1], lhs.strides[0],
            rhs.pointer::<T>(k, n), rhs.strides[1], rhs.strides[0],
            T::from(0), T::from(1), false, false, false, gemm::Parallelism::None,
        );
    };
}
