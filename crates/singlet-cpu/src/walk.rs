//! An operand's addresses, in the order in which a space is visited.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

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
        axes.reverse();
        Self { run, rest: axes }
    }

    /// The step from one address of a run to the next.
    #[inline]
    pub fn stride(&self) -> isize {
        self.run.stride
    }

    /// Whether the address of each point is its number.
    pub fn is_dense(&self) -> bool {
        self.rest.is_empty() && self.run.stride == 1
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

    /// The first address of each run among `points`, and the run's place in their list.
    #[inline(always)]
    pub fn runs(&self, points: Points) -> Runs<'_> {
        Runs { cursor: self.cursor(points.start), points, done: 0, line_end: points.len }
    }

    /// The addresses from the point numbered `start` on.
    #[inline(always)]
    pub fn cursor(&self, start: usize) -> Cursor<'_> {
        let mut cursor = Cursor { walk: self, run_address: 0, in_run: 0, coordinates: smallvec![0; self.rest.len()] };
        cursor.seek(start);
        cursor
    }
}

/// A place in a [`Walk`].
pub struct Cursor<'a> {
    walk: &'a Walk,
    run_address: isize,
    in_run: usize,
    coordinates: SmallVec<[usize; 6]>,
}

impl Cursor<'_> {
    #[inline(always)]
    fn seek(&mut self, point: usize) {
        // Division is slow, and most operands need none.
        let split = |index: usize, size: usize| if index < size { (0, index) } else { (index / size, index % size) };
        let mut runs;
        (runs, self.in_run) = split(point, self.walk.run.size);
        self.run_address = 0;
        for (coordinate, axis) in self.coordinates.iter_mut().zip(&self.walk.rest) {
            (runs, *coordinate) = split(runs, axis.size);
            self.run_address += *coordinate as isize * axis.stride;
        }
    }

    /// Moves past one point, and returns its address.
    #[inline(always)]
    pub fn step(&mut self) -> isize {
        self.take(1).0
    }

    /// Moves past up to `limit` points of the current run, and returns their first address and their number.
    #[inline(always)]
    fn take(&mut self, limit: usize) -> (isize, usize) {
        let run = self.walk.run;
        let taken = (self.run_address + self.in_run as isize * run.stride, limit.min(run.size - self.in_run));
        self.in_run += taken.1;
        if self.in_run == run.size {
            self.in_run = 0;
            for (coordinate, axis) in self.coordinates.iter_mut().zip(&self.walk.rest) {
                *coordinate += 1;
                self.run_address += axis.stride;
                if *coordinate < axis.size {
                    break;
                }
                *coordinate = 0;
                self.run_address -= axis.size as isize * axis.stride;
            }
        }
        taken
    }
}

/// See [`Walk::runs`].
pub struct Runs<'a> {
    cursor: Cursor<'a>,
    /// The current line and those after it.
    points: Points,
    done: usize,
    line_end: usize,
}

impl Iterator for Runs<'_> {
    type Item = (isize, Range<usize>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.done == self.line_end {
            if self.points.lines == 1 {
                return None;
            }
            self.points.lines -= 1;
            self.points.start += self.points.pitch;
            self.line_end += self.points.len;
            self.cursor.seek(self.points.start);
        }
        let (address, len) = self.cursor.take(self.line_end - self.done);
        self.done += len;
        Some((address, self.done - len..self.done))
    }
}
