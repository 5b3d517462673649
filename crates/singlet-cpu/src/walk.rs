//! An operand's addresses, in the order in which a space is visited.

use std::ops::Range;

#[derive(Clone, Copy, Debug)]
struct Axis {
    size: usize,
    stride: isize,
}

/// The fewest axes that give an operand's addresses, relative to its first.
///
/// Each operand merges axes for itself, so a dense one is a single run even beside a broadcast or transposed one.
#[derive(Clone, Debug)]
pub struct Walk {
    run: Axis,
    /// From one run to the next.
    repeat: Axis,
    /// The fastest first.
    rest: Vec<Axis>,
}

/// Points of a space, numbered in the order of the visit: `lines` ranges of `len`, `pitch` apart.
#[derive(Clone, Copy, Debug, Default)]
pub struct Points {
    pub start: usize,
    pub len: usize,
    pub lines: usize,
    pub pitch: usize,
}

impl Points {
    /// One range.
    pub fn range(start: usize, len: usize) -> Self {
        Self { start, len, lines: 1, pitch: 0 }
    }

    /// How many there are.
    #[inline]
    pub fn count(&self) -> usize {
        self.len * self.lines
    }
}

impl Walk {
    /// Visits the axes in `order`, the slowest first. Others stay at their first element.
    pub fn new(shape: &[usize], strides: &[isize], order: impl IntoIterator<Item = usize>) -> Self {
        let mut axes: Vec<Axis> = Vec::new();
        for axis in order.into_iter().filter(|&axis| shape[axis] > 1) {
            let (size, stride) = (shape[axis], strides[axis]);
            match axes.last_mut() {
                Some(last) if last.stride == stride * size as isize => *last = Axis { size: last.size * size, stride },
                _ => axes.push(Axis { size, stride }),
            }
        }
        let run = axes.pop().unwrap_or(Axis { size: 1, stride: 1 });
        let repeat = axes.pop().unwrap_or(Axis { size: 1, stride: 0 });
        axes.reverse();
        Self { run, repeat, rest: axes }
    }

    /// The step from one address of a run to the next.
    #[inline]
    pub fn stride(&self) -> isize {
        self.run.stride
    }

    /// Whether the address of each point is its number.
    pub fn is_dense(&self) -> bool {
        self.repeat.size == 1 && self.run.stride == 1
    }

    /// Roughly the cycles that moving one element takes, if runs are cut at `longest_run`.
    pub fn cycles(&self, longest_run: usize) -> f32 {
        let element = match self.run.stride {
            0 => 0.1,
            1 => 0.4,
            -8..=8 => 1.5,
            _ => 4.0,
        };
        element + 12.0 / self.run.size.min(longest_run) as f32
    }

    /// Calls `visit` with the first address of each run among `points`, and the run's place in their list.
    #[inline(always)]
    pub fn for_each_run(&self, points: Points, mut visit: impl FnMut(isize, Range<usize>)) {
        for line in 0..points.lines {
            let mut cursor = self.cursor(points.start + line * points.pitch);
            let (mut done, end) = (line * points.len, (line + 1) * points.len);
            while done < end {
                let (address, len) = cursor.take(end - done);
                visit(address, done..done + len);
                done += len;
            }
        }
    }

    /// The addresses from the point numbered `start` on.
    #[inline(always)]
    pub fn cursor(&self, start: usize) -> Cursor<'_> {
        let (runs, in_run) = divide(start, self.run.size);
        let (plane, in_plane) = divide(runs, self.repeat.size);
        let run_address = self.plane_address(plane) + in_plane as isize * self.repeat.stride;
        Cursor { walk: self, run_address, in_run, in_plane, plane }
    }

    /// The first address of a plane: a run and its repeats.
    #[inline(always)]
    fn plane_address(&self, mut plane: usize) -> isize {
        let mut address = 0;
        for axis in &self.rest {
            let coordinate;
            (plane, coordinate) = divide(plane, axis.size);
            address += coordinate as isize * axis.stride;
        }
        address
    }
}

/// The quotient and the remainder. Division is slow, and most operands need none.
#[inline(always)]
fn divide(index: usize, size: usize) -> (usize, usize) {
    if index < size { (0, index) } else { (index / size, index % size) }
}

/// A place in a [`Walk`].
pub struct Cursor<'a> {
    walk: &'a Walk,
    run_address: isize,
    in_run: usize,
    in_plane: usize,
    plane: usize,
}

impl Cursor<'_> {
    /// Moves past one point, and returns its address.
    #[inline(always)]
    pub fn step(&mut self) -> isize {
        self.take(1).0
    }

    /// Moves past up to `limit` points of one run, and returns their first address and their number.
    #[inline(always)]
    fn take(&mut self, limit: usize) -> (isize, usize) {
        let Walk { run, repeat, .. } = *self.walk;
        if self.in_run == run.size {
            (self.in_run, self.in_plane) = (0, self.in_plane + 1);
            self.run_address += repeat.stride;
            if self.in_plane == repeat.size {
                (self.in_plane, self.plane) = (0, self.plane + 1);
                self.run_address = self.walk.plane_address(self.plane);
            }
        }
        let (address, len) = (self.run_address + self.in_run as isize * run.stride, limit.min(run.size - self.in_run));
        self.in_run += len;
        (address, len)
    }
}
