//! The composites that the CPU runs with kernels of its own. Their definitions suit a GPU: each takes a logarithmic
//! number of passes where a processor needs one.

use std::cell::Cell;
use std::sync::OnceLock;

use bytemuck::Pod;
use singlet_ir::composite::{Operands, Scan, Sort};
use singlet_ir::{Composite, DType, Layout, Result, host_vec};

use crate::launch::Launch;

/// Work on each line along one axis of an input, which fills the same line of an output.
pub struct Claim {
    work: Work,
    dtype: DType,
    /// With the axis of the lines last.
    input: Layout,
    output: Layout,
}

enum Work {
    Sort { descending: bool },
    Scan,
}

/// One line of a buffer.
struct Line<'a, T> {
    cells: &'a [Cell<T>],
    start: isize,
    step: isize,
    len: usize,
}

impl Claim {
    pub fn of(composite: &Composite, inputs: Operands<'_>) -> Option<Self> {
        let input = inputs.first()?.as_ref()?;
        let (work, axis, flipped) = match *composite {
            Composite::Sort(Sort { descending, .. }) => (Work::Sort { descending }, input.rank() - 1, false),
            Composite::Scan(Scan { axis, is_reversed }) => (Work::Scan, axis, is_reversed),
            _ => return None,
        };
        let order: Vec<usize> =
            input.layout.memory_order().into_iter().filter(|&other| other != axis).chain([axis]).collect();
        let lines = |layout: &Layout| if flipped { layout.flip(&[axis]) } else { layout.clone() }.permute(&order);
        let output = lines(&composite.outputs(inputs)[0].layout);
        Some(Self { work, dtype: input.dtype(), input: lines(&input.layout), output })
    }

    /// The launch has the input's buffer and then the output's, which is another.
    pub fn run(&self, launch: &Launch<'_>) -> Result<()> {
        match (&self.work, self.dtype) {
            // Adding 0 turns -0 into 0, which is its equal. Flipping bits then makes the order of floats that of integers.
            (&Work::Sort { descending }, DType::F32) => self.sort(launch, |x: f32, position| {
                let bits = if x.is_nan() { i32::MAX } else { (x + 0.0).to_bits().cast_signed() };
                packed(bits ^ ((bits >> 31) & i32::MAX), position, descending)
            }),
            (&Work::Sort { descending }, DType::F64) => self.sort(launch, |x: f64, position| {
                let bits = if x.is_nan() { i64::MAX } else { (x + 0.0).to_bits().cast_signed() };
                let key = bits ^ ((bits >> 63) & i64::MAX);
                i128::from(if descending { !key } else { key }) << 32 | i128::from(position)
            }),
            (&Work::Sort { descending }, _) => self.sort(launch, |x: i32, position| packed(x, position, descending)),
            (Work::Scan, DType::F32) => {
                self.scan(launch, |sum: f64, x: f32| (sum + f64::from(x), (sum + f64::from(x)) as f32))
            }
            (Work::Scan, DType::F64) => self.scan(launch, |sum: f64, x: f64| (sum + x, sum + x)),
            (Work::Scan, _) => self.scan(launch, |sum: i32, x: i32| (sum.wrapping_add(x), sum.wrapping_add(x))),
        }
    }

    /// `key` orders an element by its value, and has its position in the low 32 bits, which makes the sort stable.
    fn sort<T: Pod, K: Ord + Copy + Into<i128>>(
        &self,
        launch: &Launch<'_>,
        key: impl Fn(T, u32) -> K + Sync,
    ) -> Result<()> {
        self.for_each_line(launch, 20.0, |input: Line<'_, T>, output: Line<'_, i32>| {
            let mut keys = host_vec(input.len)?;
            keys.extend(input.iter().zip(0..).map(|(x, position)| key(x.get(), position)));
            if output.len < input.len {
                keys.select_nth_unstable(output.len);
                keys.truncate(output.len);
            }
            keys.sort_unstable();
            output.iter().zip(keys).for_each(|(position, key)| position.set(key.into() as i32));
            Ok(())
        })
    }

    /// `add` gives the running sum, and what is stored of it.
    fn scan<T: Pod, S: Default>(&self, launch: &Launch<'_>, add: impl Fn(S, T) -> (S, T) + Sync) -> Result<()> {
        self.for_each_line(launch, 4.0, |input: Line<'_, T>, output: Line<'_, T>| {
            input.iter().zip(output.iter()).fold(S::default(), |sum, (x, result)| {
                let (sum, stored) = add(sum, x.get());
                result.set(stored);
                sum
            });
            Ok(())
        })
    }

    fn for_each_line<T: Pod, U: Pod>(
        &self,
        launch: &Launch<'_>,
        cycles_per_element: f32,
        work: impl Fn(Line<'_, T>, Line<'_, U>) -> Result<()> + Sync,
    ) -> Result<()> {
        let lines = self.input.along(0..self.input.rank() - 1).len();
        let failure = OnceLock::new();
        // SAFETY: each line belongs to one task. That only reads the input, and writes its own line of the output, which is
        // dense and in another buffer.
        unsafe {
            launch.share(lines, self.input.len() as f32 * cycles_per_element, |launch, tasks| {
                let outcome = tasks.take().flatten().try_for_each(|line| {
                    let input = Line::new(launch.buffers[0].cells(), &self.input, launch.offsets[0], line);
                    work(input, Line::new(launch.buffers[1].cells(), &self.output, 0, line))
                });
                outcome.unwrap_or_else(|error| _ = failure.set(error));
            });
        }
        failure.into_inner().map_or(Ok(()), Err)
    }
}

fn packed(key: i32, position: u32, descending: bool) -> i64 {
    i64::from(if descending { !key } else { key }) << 32 | i64::from(position)
}

impl<'a, T> Line<'a, T> {
    /// The line with this row-major index, along the last axis of `layout`.
    fn new(cells: &'a [Cell<T>], layout: &Layout, offset: isize, mut index: usize) -> Self {
        let mut axes = layout.axes().rev();
        let ((len, step), mut start) = (axes.next().expect("lines have an axis"), offset + layout.offset);
        for (size, stride) in axes {
            start += (index % size) as isize * stride;
            index /= size;
        }
        Self { cells, start, step, len }
    }

    fn iter(&self) -> impl Iterator<Item = &Cell<T>> {
        (0..self.len as isize).map(|at| &self.cells[(self.start + at * self.step) as usize])
    }
}
