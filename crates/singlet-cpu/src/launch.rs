//! One run of a kernel, and the only way for its buffers to reach other threads.

use crate::memory::View;
use crate::threads::{self, Tasks};

/// A launch's [`Arguments`](singlet_plan::Arguments), checked against its kernel. It has its buffers to itself.
#[derive(Clone, Copy)]
pub struct Launch<'a> {
    pub buffers: &'a [View<'a>],
    pub offsets: &'a [isize],
    pub scalars: &'a [f64],
    /// No outer point of the kernel touches an element that another one writes.
    pub points_are_independent: bool,
}

/// A launch whose threads keep to elements of their own.
struct Shared<'a>(&'a Launch<'a>);

// SAFETY: only `Launch::share` makes one, whose caller promises that the threads do not race.
unsafe impl Sync for Shared<'_> {}

impl<'a> Shared<'a> {
    fn launch(&self) -> &'a Launch<'a> {
        self.0
    }
}

impl Launch<'_> {
    /// Has `count` tasks done, which take about `cycles` in all: on several threads if that pays and the kernel's outer
    /// points are independent.
    ///
    /// # Safety
    ///
    /// Each outer point must belong to one task, and `worker` may touch only the elements that the kernel's operands
    /// have at the points of the tasks that it takes. It may write only those of operands that the kernel stores to.
    pub unsafe fn share(&self, count: usize, cycles: f32, worker: impl Fn(&Launch<'_>, &Tasks) + Sync) {
        let shared = Shared(self);
        let cycles = if self.points_are_independent { cycles } else { 0.0 };
        threads::share(count, cycles, |tasks| worker(shared.launch(), tasks));
    }
}
