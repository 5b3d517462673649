//! Products that have nothing for a matrix library to share: many tiny matrices, or the windows of a depthwise convolution.
//! They are summed straight from their factors' strides, a vector at a time.

use std::cell::Cell;
use std::cmp::Reverse;
use std::hint::select_unpredictable;

use bytemuck::cast_slice;
use pulp::Arch;
use singlet_plan::Kernel;

use crate::launch::Launch;
use crate::math::Float;
use crate::simd::vectorized;
use crate::threads::Tasks;
use crate::walk::Walk;

/// The same for every instruction set, and so is the order of a sum.
const LANES: usize = 16;
/// The most results of a line that one task takes. What it reads then stays in the cache for the next lines.
const SEGMENT: usize = 256;

/// An axis, with its stride in the left factor, the right factor and the result.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    strides: [isize; 3],
}

pub struct Direct {
    /// The left factor, the right factor and the result, each with its binding.
    operands: [(usize, usize); 3],
    /// The outer axis along which one task's results lie, and where each line along it begins.
    line: Axis,
    lines: [Walk; 3],
    line_count: usize,
    /// The last axis of the depth, and where in the factors each run along it begins.
    run: Axis,
    runs: Vec<[isize; 2]>,
}

impl Direct {
    pub fn new(kernel: &Kernel, operands: [usize; 3]) -> Self {
        let (shape, outer, last) = (&kernel.shape, kernel.outer_axes(), kernel.shape.len() - 1);
        let strides = operands.map(|operand| &kernel.operands[operand].strides);
        let axis = |axis: usize| Axis { size: shape[axis], strides: strides.map(|strides| strides[axis]) };
        // An axis along which the factors can be loaded as vectors, or else the longest.
        let merit = |&at: &usize| (axis(at).is_dense() && shape[at] >= LANES / 2, shape[at]);
        let along = (0..outer).max_by_key(merit).expect("a product has outer axes");
        let mut others: Vec<usize> = (0..outer).filter(|&other| other != along).collect();
        others.sort_by_key(|&other| Reverse(strides[0][other].abs().max(strides[1][other].abs())));

        let [left, right] = [0, 1].map(|factor| Walk::new(shape, strides[factor], outer..last));
        let (mut left, mut right) = (left.cursor(0), right.cursor(0));
        Self {
            operands: operands.map(|operand| (operand, kernel.operands[operand].binding.expect("it is in memory"))),
            line: axis(along),
            lines: strides.map(|strides| Walk::new(shape, strides, others.iter().copied())),
            line_count: kernel.outer_len() / shape[along],
            run: axis(last),
            runs: (0..kernel.inner_len() / shape[last]).map(|_| [left.step(), right.step()]).collect(),
        }
    }

    pub fn run<T: Float>(&self, arch: Arch, launch: &Launch<'_>) {
        let [lhs, rhs, out] = self.operands.map(|(_, binding)| launch.buffers[binding]);
        assert!(!out.is_same(lhs) && !out.is_same(rhs));
        let worker = |launch: &Launch<'_>, tasks: &Tasks| {
            let factors = [0, 1].map(|factor| {
                // SAFETY: only the result is written meanwhile, which is in another buffer.
                let bytes = unsafe { launch.buffers[self.operands[factor].1].frozen() };
                cast_slice::<_, T>(&bytes[..bytes.len() - bytes.len() % size_of::<T>()])
            });
            let results = launch.buffers[self.operands[2].1].cells::<T>();
            for tasks in tasks.take() {
                vectorized!(arch, {
                    for task in tasks.clone() {
                        let (first, line) = (task / self.line_count * SEGMENT, task % self.line_count);
                        let mut starts = [0; 3];
                        for (side, start) in starts.iter_mut().enumerate() {
                            let line = launch.offsets[self.operands[side].0] + self.lines[side].cursor(line).step();
                            *start = line + first as isize * self.line.strides[side];
                        }
                        self.segment(factors, results, starts, SEGMENT.min(self.line.size - first));
                    }
                });
            }
        };
        let cycles = (self.line_count * self.line.size) as f32 * (self.runs.len() * self.run.size) as f32 / 2.0;
        // SAFETY: a task is one segment of one line of outer points. It reads their factors, and writes their results.
        unsafe { launch.share(self.line_count * self.line.size.div_ceil(SEGMENT), cycles, worker) };
    }

    /// Computes `len` results along the line.
    #[inline(always)]
    fn segment<T: Float>(&self, factors: [&[T]; 2], results: &[Cell<T>], starts: [isize; 3], len: usize) {
        let (steps, is_long) = (self.line.strides, len >= LANES);
        macro_rules! in_vectors {
            ($lanes:expr, $sums:expr) => {
                for vector in 0..len.div_ceil($lanes) {
                    // The last vector overlaps the one before it, so there is no slow tail.
                    let at = (vector * $lanes).min(len - $lanes) as isize;
                    let sums: [T; $lanes] =
                        $sums(self, factors, [starts[0] + at * steps[0], starts[1] + at * steps[1]]);
                    let first = starts[2] + at * steps[2];
                    if steps[2] == 1 {
                        let results = &results[first as usize..][..$lanes];
                        (0..$lanes).for_each(|lane| results[lane].set(sums[lane]));
                    } else {
                        (0..$lanes)
                            .for_each(|lane| results[(first + lane as isize * steps[2]) as usize].set(sums[lane]));
                    }
                }
            };
        }
        let is_one_forward_run = self.runs.len() == 1 && steps.iter().all(|&step| step >= 0);
        match (steps[0], steps[1]) {
            (0, 1) if is_long => in_vectors!(LANES, Self::sums::<T, LANES, 0, 1>),
            (1, 0) if is_long => in_vectors!(LANES, Self::sums::<T, LANES, 1, 0>),
            (1, 1) if is_long => in_vectors!(LANES, Self::sums::<T, LANES, 1, 1>),
            (0, 1) if len >= 4 => in_vectors!(4, Self::sums::<T, 4, 0, 1>),
            _ if self.run.size >= LANES && self.run.strides[..2] == [1, 1] => in_vectors!(1, Self::dot),
            _ if is_one_forward_run && self.run.size == 2 => self.short_dots::<T, 2>(factors, results, starts, len),
            _ if is_one_forward_run && self.run.size == 3 => self.short_dots::<T, 3>(factors, results, starts, len),
            _ if is_one_forward_run && self.run.size == 4 => self.short_dots::<T, 4>(factors, results, starts, len),
            _ if len >= 4 => in_vectors!(4, Self::sums::<T, 4, ANY, ANY>),
            _ => in_vectors!(1, Self::sums::<T, 1, ANY, ANY>),
        }
    }

    /// `N` neighbouring results, whose factors are `LEFT` and `RIGHT` apart.
    #[inline(always)]
    fn sums<T: Float, const N: usize, const LEFT: isize, const RIGHT: isize>(
        &self,
        [left, right]: [&[T]; 2],
        starts: [isize; 2],
    ) -> [T; N] {
        let mut sums = [T::default(); N];
        for run in &self.runs {
            let mut at = [starts[0] + run[0], starts[1] + run[1]];
            for _ in 0..self.run.size {
                let a = vector::<T, N, LEFT>(left, at[0], self.line.strides[0]);
                let b = vector::<T, N, RIGHT>(right, at[1], self.line.strides[1]);
                for lane in 0..N {
                    sums[lane] = sums[lane] + a[lane] * b[lane];
                }
                at = [at[0] + self.run.strides[0], at[1] + self.run.strides[1]];
            }
        }
        sums
    }

    /// `len` results of `DEPTH` terms each, one at a time. Not inlined, so that all its addresses stay in registers.
    #[inline(never)]
    fn short_dots<T: Float, const DEPTH: usize>(
        &self,
        factors: [&[T]; 2],
        results: &[Cell<T>],
        starts: [isize; 3],
        len: usize,
    ) {
        let steps = self.line.strides.map(|step| step as usize);
        // A slice for each term. A factor's are equally long, so one bounds check serves them all.
        let [left, right] = [0, 1].map(|side| {
            let start = |k: usize| (starts[side] + k as isize * self.run.strides[side]) as usize;
            std::array::from_fn::<_, DEPTH, _>(|k| &factors[side][start(k)..])
        });
        let [left_len, right_len] = [0, 1].map(|side| (len - 1) * steps[side] + 1);
        let (left, right) = (left.map(|terms| &terms[..left_len]), right.map(|terms| &terms[..right_len]));
        for at in 0..len {
            let term = |k: usize| left[k][at * steps[0]] * right[k][at * steps[1]];
            results[starts[2] as usize + at * steps[2]].set((0..DEPTH).fold(T::default(), |sum, k| sum + term(k)));
        }
    }

    /// One result, with the vectors along its depth.
    #[inline(always)]
    fn dot<T: Float>(&self, [left, right]: [&[T]; 2], starts: [isize; 2]) -> [T; 1] {
        let (len, zero) = (self.run.size, T::default());
        let (mut sums, mut tails) = ([zero; LANES], [zero; LANES]);
        for run in &self.runs {
            let (a, b) =
                (&left[(starts[0] + run[0]) as usize..][..len], &right[(starts[1] + run[1]) as usize..][..len]);
            for (a, b) in a.as_chunks::<LANES>().0.iter().zip(b.as_chunks::<LANES>().0) {
                for lane in 0..LANES {
                    sums[lane] = sums[lane] + a[lane] * b[lane];
                }
            }
            let (a, b) = (&a[len - LANES..], &b[len - LANES..]);
            for lane in 0..LANES {
                tails[lane] = tails[lane] + a[lane] * b[lane];
            }
        }
        // The first lanes of the tails repeat what the whole vectors have.
        let tail = |lane: usize| select_unpredictable(lane >= LANES - len % LANES, tails[lane], zero);
        [(0..LANES).fold(zero, |sum, lane| sum + (sums[lane] + tail(lane)))]
    }
}

/// In place of a stride that is known only when the kernel is made.
const ANY: isize = -1;

impl Axis {
    /// Whether each factor is contiguous along it, or does not move.
    fn is_dense(self) -> bool {
        matches!(self.strides, [0 | 1, 1, _] | [1, 0, _])
    }
}

#[inline(always)]
fn vector<T: Float, const N: usize, const STRIDE: isize>(factor: &[T], first: isize, stride: isize) -> [T; N] {
    let mut vector = [factor[first as usize]; N];
    match STRIDE {
        0 => {}
        1 => vector.copy_from_slice(&factor[first as usize..][..N]),
        _ => (1..N).for_each(|lane| vector[lane] = factor[(first + lane as isize * stride) as usize]),
    }
    vector
}
