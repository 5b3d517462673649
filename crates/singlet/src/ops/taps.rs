//! A linear map along one axis, as a table: each output is a weighted sum of a few inputs.
//!
//! Interpolation, padding and average pooling are such maps, and their gradients are the transposed tables. So neither
//! direction needs a scatter.

use singlet_ir::composite::Resample;

use crate::{DType, Result, Tensor};

/// A sparse matrix.
pub struct Taps {
    /// The size of the axis that it is applied to.
    pub inputs: usize,
    /// For each output, the position and the weight of each of its taps.
    pub rows: Vec<Vec<(usize, f64)>>,
}

impl Tensor {
    /// Applies one table to each of the last axes.
    pub(super) fn resampled(&self, tables: Vec<Taps>) -> Result<Tensor> {
        let y = Taps::apply_all(&tables, self)?;
        Ok(y.with_gradient(self, [], move |g, []| g.resampled(tables.iter().map(Taps::transposed).collect())))
    }
}

impl Taps {
    /// Applies one table to each of the last axes of `x`, and gives its dtype. Untracked.
    pub fn apply_all(tables: &[Self], x: &Tensor) -> Result<Tensor> {
        let sizes: Vec<_> = tables.iter().map(|taps| taps.inputs).collect();
        if !x.shape().ends_with(&sizes) || !(x.dtype().is_float() || tables.iter().all(Self::only_copies)) {
            return Err(Tensor::refuse("resample", &[x], format!("it needs floats whose last axes are {sizes:?}")));
        }
        let mut along: Vec<_> = (x.rank() - tables.len()..).zip(tables).collect();
        // The last axis costs the most for each element, so it is done while the array is small.
        if tables.last().is_some_and(|last| last.rows.len() >= last.inputs) {
            along.reverse();
        }
        Ok(along.into_iter().try_fold(x.detach(), |y, (axis, taps)| taps.apply(&y, axis))?.cast(x.dtype()))
    }

    /// Each output is the input at one of these positions.
    pub fn copies(inputs: usize, positions: impl Iterator<Item = usize>) -> Self {
        Self { inputs, rows: positions.map(|position| vec![(position, 1.0)]).collect() }
    }

    /// Whether it computes nothing, and so suits any dtype.
    pub fn only_copies(&self) -> bool {
        self.rows.iter().all(|row| matches!(row[..], [(_, 1.0)]))
    }

    /// The table of the gradient.
    pub fn transposed(&self) -> Self {
        let mut rows = vec![Vec::new(); self.inputs];
        for (output, row) in self.rows.iter().enumerate() {
            row.iter().for_each(|&(input, weight)| rows[input].push((output, weight)));
        }
        Self { inputs: self.rows.len(), rows }
    }

    /// The most taps that an output has.
    fn width(&self) -> usize {
        self.rows.iter().map(Vec::len).max().unwrap_or(0).max(1)
    }

    /// The table with `width` taps in every row. Those that are added repeat the last position, with no weight.
    fn padded(&self) -> impl Iterator<Item = (usize, f64)> + '_ {
        let width = self.width();
        self.rows.iter().flat_map(move |row| {
            let filler = (row.last().map_or(0, |tap| tap.0), 0.0);
            row.iter().copied().chain(std::iter::repeat(filler)).take(width)
        })
    }

    /// Replaces `axis` by two, `[outputs, taps]`, that hold the inputs without their weights.
    pub fn gather(&self, x: &Tensor, axis: usize) -> Result<Tensor> {
        let positions: Vec<_> = self.padded().map(|tap| tap.0).collect();
        let index = Tensor::from_slice(&positions, &[positions.len()], x.device())?;
        let shape = [&x.shape()[..axis], &[self.rows.len(), self.width()], &x.shape()[axis + 1..]].concat();
        x.index_select(axis as isize, &index)?.reshape(shape)
    }

    /// The untracked map along `axis`. Unless it only copies, it gives f32 for a half type.
    pub fn apply(&self, x: &Tensor, axis: usize) -> Result<Tensor> {
        let x = &x.detach();
        if x.is_channels_last() && axis >= 2 {
            // A gather's result is row-major, so the channels are moved to the end for it.
            let last = x.rank() as isize - 1;
            let moved = x.permute([0].into_iter().chain(2..=last).chain([1]).collect::<Vec<_>>())?;
            return self
                .apply_row_major(&moved, axis - 1)?
                .permute([0, last].into_iter().chain(1..last).collect::<Vec<_>>());
        }
        self.apply_row_major(x, axis)
    }

    fn apply_row_major(&self, x: &Tensor, axis: usize) -> Result<Tensor> {
        if self.only_copies() {
            return self.gather(x, axis)?.squeeze(axis as isize + 1);
        }
        let (x, shape) = (x.widened(), [self.rows.len(), self.width()]);
        Tensor::checked_len("resample", &[x.len() / self.inputs.max(1), shape[0], shape[1]])?;
        let (positions, weights): (Vec<_>, Vec<_>) = self.padded().unzip();
        let positions = Tensor::from_slice(&positions, &shape, x.device())?;
        let weights = match x.dtype() {
            DType::F64 => Tensor::from_slice(&weights, &shape, x.device())?,
            _ => Tensor::from_slice(&Vec::from_iter(weights.iter().map(|&it| it as f32)), &shape, x.device())?,
        };
        let [y] = Tensor::call_for(Resample { axis }, &[Some(&x), Some(&positions), Some(&weights)], &[]);
        Ok(y)
    }
}
