//! Rows of different lengths as one tensor.

use singlet::{Device, Tensor};

use crate::error::{Result, require};

/// The target that `cross_entropy` leaves out.
pub(crate) const IGNORED: i32 = -100;

/// A batch that has been uploaded, and the loss on it. That uses no other tensors but the model's, so it can be replayed.
pub(crate) struct Objective<'a> {
    pub inputs: Vec<Tensor>,
    pub loss: Box<dyn FnOnce() -> Result<Tensor> + 'a>,
}

impl<'a> Objective<'a> {
    pub fn new<const N: usize>(inputs: [Tensor; N], loss: impl FnOnce([Tensor; N]) -> Result<Tensor> + 'a) -> Self {
        Self { inputs: inputs.to_vec(), loss: Box::new(|| loss(inputs)) }
    }
}

/// The `rows` as `[rows, longest]`, filled on the right with `padding`.
pub(crate) fn padded(rows: &[impl AsRef<[i32]>], padding: i32, device: &Device) -> Result<Tensor> {
    let longest = longest(rows)?;
    let filled = rows.iter().flat_map(|row| (0..longest).map(|at| row.as_ref().get(at).copied().unwrap_or(padding)));
    let ids: Vec<i32> = filled.collect();
    Ok(Tensor::from_slice(&ids, &[rows.len(), longest], device)?)
}

/// `[rows, 1, 1, longest]`, true at the positions that are not padding: the keys that attention may see.
pub(crate) fn key_mask(rows: &[impl AsRef<[i32]>], device: &Device) -> Result<Tensor> {
    let longest = longest(rows)?;
    let real: Vec<bool> = rows.iter().flat_map(|row| (0..longest).map(|at| at < row.as_ref().len())).collect();
    Ok(Tensor::from_slice(&real, &[rows.len(), 1, 1, longest], device)?)
}

fn longest(rows: &[impl AsRef<[i32]>]) -> Result<usize> {
    let lengths = || rows.iter().map(|row| row.as_ref().len());
    require(lengths().min() > Some(0), "a batch needs at least one row, and each row at least one token")?;
    Ok(lengths().max().unwrap_or(0))
}
