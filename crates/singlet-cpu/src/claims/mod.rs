//! The composites that the CPU runs with loops of its own. Their definitions take several passes where a processor needs one.
//!
//! Each works on blocks: a line, a plane, or all that follows an axis. Its outputs are dense, so they are cut into one
//! slice for each block, and the threads share those without `unsafe`.

mod pool;
mod resample;
mod scan;
mod sort;

use std::borrow::Cow;

use bytemuck::{Pod, cast_slice};
use pulp::Arch;
use singlet_ir::composite::{Gradient, Operands};
use singlet_ir::{Composite, Layout, Result, host_vec};

pub use self::sort::key_of_f32;
use crate::walk::Walk;

/// A composite's loop, with what it has worked out from the operands' layouts.
pub struct Claim {
    pub inputs: usize,
    pub run: Loop,
}

type Loop = Box<dyn Fn(Arrays<'_>) -> Result<()> + Send + Sync>;

/// What a launch gives a claim.
pub struct Arrays<'a> {
    pub arch: Arch,
    /// Each with the offset of its first element.
    pub inputs: Vec<(&'a [u8], isize)>,
    pub outputs: Vec<&'a mut [u8]>,
}

impl Claim {
    pub fn of(composite: &Composite, inputs: Operands<'_>) -> Option<Self> {
        let given: Vec<_> = inputs.iter().flatten().collect();
        let run = match *composite {
            Composite::Sort(sort) => sort::claim(sort, given[0]),
            Composite::Scan(scan) => scan::claim(scan, given[0]),
            Composite::Resample(resample) => resample::claim(resample, &given),
            Composite::Pool(pool) => pool::claim(pool, given[0])?,
            Composite::PoolGradient(Gradient(pool)) => pool::claim_gradient(pool, &given)?,
            _ => return None,
        };
        Some(Self { inputs: given.len(), run })
    }
}

/// An input as a list of row-major blocks.
struct Blocks {
    count: usize,
    len: usize,
    starts: Walk,
    elements: Walk,
}

impl Blocks {
    /// A block has the axes from `first` on.
    fn new(layout: &Layout, first: usize) -> Self {
        let Layout { shape, strides, .. } = layout;
        Self {
            count: shape[..first].iter().product(),
            len: shape[first..].iter().product(),
            starts: Walk::new(shape, strides, 0..first),
            elements: Walk::new(shape, strides, first..shape.len()),
        }
    }

    /// One block, which is copied only if it is not dense.
    fn get<'a, T: Pod>(&self, (bytes, offset): (&'a [u8], isize), index: usize) -> Result<Cow<'a, [T]>> {
        let all: &[T] = cast_slice(&bytes[..bytes.len() - bytes.len() % size_of::<T>()]);
        let start = offset + self.starts.cursor(index).step();
        if self.elements.is_dense() {
            return Ok(all[start as usize..][..self.len].into());
        }
        let (mut copy, mut cursor) = (host_vec(self.len)?, self.elements.cursor(0));
        copy.extend((0..self.len).map(|_| all[(start + cursor.step()) as usize]));
        Ok(copy.into())
    }

    /// An output as one slice of `len` elements for each of these blocks.
    fn cut<'a, T: Pod>(&self, output: &'a mut [u8], len: usize) -> std::slice::ChunksExactMut<'a, T> {
        bytemuck::cast_slice_mut(&mut output[..self.count * len * size_of::<T>()]).chunks_exact_mut(len)
    }
}
