//! Buffers, and the `unsafe` code that reaches them.
//!
//! A buffer is written only through `&mut`, which the backend gets from its lock. A launch turns that into a [`View`]: a
//! slice of [`Cell`]s, so every access is bounds-checked and a store may alias a load. A view cannot leave its thread,
//! except through the unsafe [`Launch::share`](crate::launch::Launch::share).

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

impl Memory {
    /// `None` when the system has no room.
    pub fn new(bytes: usize) -> Option<Self> {
        // Aligned by hand: only at small alignments does the allocator hand out zeroed pages without touching them.
        let layout = Layout::from_size_align(bytes.checked_add(CACHE_LINE)?, 1).ok()?;
        // SAFETY: the layout is not empty.
        let allocation = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        let mut memory = Self { allocation, layout };
        prefer_huge_pages(memory.bytes());
        Some(memory)
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.layout.size() - CACHE_LINE
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        let allocation = self.allocation.as_ptr();
        let start = allocation.wrapping_add(allocation.addr().wrapping_neg() % CACHE_LINE);
        // SAFETY: the range is allocated and initialised, and `&mut self` keeps every other reference away.
        unsafe { slice::from_raw_parts_mut(start, self.len()) }
    }

    pub fn view(&mut self) -> View<'_> {
        View(Cell::from_mut(self.bytes()).as_slice_of_cells())
    }
}

/// With small pages, a gather or a scatter over a few megabytes misses the TLB at nearly every element.
#[cfg(target_os = "linux")]
fn prefer_huge_pages(bytes: &mut [u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    if let Some(pages) = bytes.get_mut(start..).filter(|pages| pages.len() >= HUGE_PAGE) {
        // SAFETY: the range is ours and starts on a page, and this advice changes none of its contents. It may be refused.
        unsafe { libc::madvise(pages.as_mut_ptr().cast(), pages.len() / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn prefer_huge_pages(_: &mut [u8]) {}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: this is the pointer and the layout of the allocation.
        unsafe { alloc::dealloc(self.allocation.as_ptr(), self.layout) }
    }
}

/// The bytes of a [`Memory`], to read and write during one launch.
#[derive(Clone, Copy)]
pub struct View<'a>(&'a [Cell<u8>]);

impl<'a> View<'a> {
    /// The size in bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.0.len()
    }

    #[inline]
    fn start(self) -> *mut u8 {
        self.0.as_ptr().cast::<u8>().cast_mut()
    }

    /// Whether both are of one buffer.
    pub fn is_same(self, other: View<'_>) -> bool {
        self.start() == other.start()
    }

    /// The elements, to read and write.
    #[inline]
    pub fn cells<T: Pod>(self) -> &'a [Cell<T>] {
        const { assert!(align_of::<T>() <= CACHE_LINE) };
        // SAFETY: the bytes are cells that start on a cache line, and any bits are a `T`.
        unsafe { slice::from_raw_parts(self.start().cast(), self.len() / size_of::<T>()) }
    }

    /// The bytes as a plain slice, which the compiler can vectorise loops over.
    ///
    /// # Safety
    ///
    /// Nothing may write the buffer while the slice is in use.
    #[inline]
    pub unsafe fn frozen(self) -> &'a [u8] {
        // SAFETY: the range is the view's own, and the caller keeps it constant.
        unsafe { slice::from_raw_parts(self.start(), self.len()) }
    }
}

/// Where a matrix lies in a buffer.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub memory: View<'a>,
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
    assert!(!out.memory.is_same(lhs.memory) && !out.memory.is_same(rhs.memory));
    // SAFETY: `pointer` checks the bounds, and `out` is in another buffer than the factors. All three are cells, which
    // may be written through any view of them, and the library starts no threads.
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
