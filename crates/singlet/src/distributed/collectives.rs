//! What all ranks do together, on bytes in the host's memory.

use std::cell::RefCell;
use std::ops::{AddAssign, DivAssign};

use bytemuck::Pod;

use crate::{DType, Error, Result};

/// MPI counts in a C `int`.
const MAX_BYTES: usize = i32::MAX as usize;

/// Where a process stands among the others.
#[derive(Clone, Copy, Debug)]
pub struct Seat {
    pub rank: usize,
    pub size: usize,
    pub local_rank: usize,
}

/// Every rank makes the same calls in the same order, with slices of the same lengths.
pub trait Transport {
    fn seat(&self) -> Seat;

    /// Replaces `bytes` with those of rank 0.
    fn broadcast(&self, bytes: &mut [u8]);

    /// Fills `all` with what each rank has as its `own`, in order.
    fn all_gather(&self, own: &[u8], all: &mut [u8]);

    /// Cuts `sent` into equal parts, one for each rank, and fills `received` with the parts that are for this one.
    fn all_to_all(&self, sent: &[u8], received: &mut [u8]);

    /// Waits for the others, and ends the connection.
    fn leave(self: Box<Self>);
}

/// A transport, and the exchanges that are made of its calls.
pub struct Peers {
    pub transport: Box<dyn Transport>,
    pub seat: Seat,
    /// Where the terms of a mean arrive. Fresh pages for each bucket would cost more than the sum does.
    terms: RefCell<Vec<u64>>,
}

/// This rank's part of the mean of all ranks' arrays.
#[derive(Default)]
pub struct Mean {
    pub bytes: Vec<u8>,
    pub sum_of_squares: f64,
}

impl Peers {
    pub fn new(transport: Box<dyn Transport>) -> Self {
        Self { seat: transport.seat(), transport, terms: RefCell::default() }
    }

    pub fn broadcast(&self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        require_countable(bytes.len())?;
        self.transport.broadcast(&mut bytes);
        Ok(bytes)
    }

    /// Every rank's bytes end to end, each padded to `part` bytes.
    pub fn join(&self, mut own: Vec<u8>, part: usize) -> Result<Vec<u8>> {
        let mut all = vec![0; require_countable(part * self.seat.size)?];
        own.resize(part, 0);
        self.transport.all_gather(&own, &mut all);
        Ok(all)
    }

    /// Every rank's bytes, however many it has.
    pub fn collect(&self, own: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        let lengths = self.join((own.len() as u64).to_le_bytes().into(), size_of::<u64>())?;
        let lengths: Vec<usize> = lengths.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word) as usize).collect();
        let longest = lengths.iter().copied().fold(1, usize::max);
        let all = self.join(own, longest)?;
        Ok(all.chunks(longest).zip(lengths).map(|(padded, length)| padded[..length].to_vec()).collect())
    }

    /// Averages the ranks' arrays of f32 or f64, and leaves each rank `part` elements of the result.
    ///
    /// This moves as much as MPI's own reduce-scatter, but adds in the order of the ranks whatever algorithm MPI picks,
    /// so a run repeats to the bit.
    pub fn mean(&self, values: Vec<u8>, dtype: DType, part: usize) -> Result<Mean> {
        if dtype == DType::F64 { self.mean_of::<f64>(values, part) } else { self.mean_of::<f32>(values, part) }
    }

    fn mean_of<T>(&self, mut values: Vec<u8>, part: usize) -> Result<Mean>
    where
        T: Pod + AddAssign + DivAssign + From<f32> + Into<f64>,
    {
        values.resize(require_countable(part * self.seat.size * size_of::<T>())?, 0);
        let mut words = self.terms.borrow_mut();
        let room = words.len().max(values.len().div_ceil(size_of::<u64>()));
        words.resize(room, 0);
        let terms = &mut bytemuck::cast_slice_mut(&mut words)[..values.len()];
        self.transport.all_to_all(&values, terms);

        let (mean, others) = bytemuck::cast_slice_mut::<u8, T>(terms).split_at_mut(part);
        for other in others.chunks(part) {
            mean.iter_mut().zip(other).for_each(|(sum, &term)| *sum += term);
        }
        let (count, mut sum_of_squares) = (T::from(self.seat.size as f32), 0.0);
        for value in mean.iter_mut() {
            *value /= count;
            let wide: f64 = (*value).into();
            sum_of_squares += wide * wide;
        }
        values.clear();
        values.extend_from_slice(bytemuck::cast_slice(mean));
        Ok(Mean { bytes: values, sum_of_squares })
    }
}

pub fn failure(reason: impl Into<String>) -> Error {
    Error::Argument { op: "distributed", operands: String::new(), reason: reason.into() }
}

fn require_countable(bytes: usize) -> Result<usize> {
    let too_many = || failure(format!("{bytes} bytes cannot be sent at once: a parameter must be under 2 GiB"));
    (bytes <= MAX_BYTES).then_some(bytes).ok_or_else(too_many)
}
