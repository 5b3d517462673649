//! Adds up the terms of one tensor's gradient.
//!
//! The gradients of its slices wait until the end and are then written side by side. Each by itself would need a whole
//! tensor of zeros around it, which makes a loop over the steps of a sequence quadratic.

use singlet_ir::{Dims, Layout};

use crate::{Result, Tensor};

/// Where in a tensor a slice with no gaps begins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slice {
    pub axis: usize,
    pub start: usize,
}

pub struct Terms {
    shape: Dims,
    whole: Option<Tensor>,
    slices: Vec<(Slice, Tensor)>,
}

impl Terms {
    /// None yet, for a tensor of this shape.
    pub fn new(shape: &[usize]) -> Self {
        Self { shape: shape.into(), whole: None, slices: Vec::new() }
    }

    /// Adds the gradient of a slice, or else of the whole.
    pub fn add(&mut self, slice: Option<Slice>, term: Tensor) -> Result<()> {
        match (slice, self.whole.take_if(|_| slice.is_none())) {
            (Some(slice), _) => self.slices.push((slice, term)),
            (None, Some(whole)) => self.whole = Some(whole.add(term)?),
            (None, None) => self.whole = Some(term),
        }
        Ok(())
    }

    /// Takes out the sum of the terms that are not of slices.
    pub fn take_whole(&mut self) -> Option<Tensor> {
        self.whole.take()
    }

    pub fn sum(mut self) -> Result<Tensor> {
        self.slices.sort_by_key(|&(slice, _)| slice);
        while let Some((Slice { axis, .. }, first)) = self.slices.first().cloned() {
            // Those along one axis that do not overlap.
            let mut end = 0;
            let follows = |(slice, term): &mut (Slice, Tensor)| {
                (slice.axis == axis && slice.start >= end).then(|| end = slice.start + term.shape()[axis]).is_some()
            };
            let layer: Vec<_> = self.slices.extract_if(.., follows).collect();
            let covered: usize = layer.iter().map(|(_, term)| term.len()).sum();
            let order = first.layout().memory_order();
            let room = match covered == self.shape.iter().product::<usize>() {
                true if covered > 0 => first.blank(&self.shape, &order),
                _ => first.zeros_shaped(&self.shape).copied_in(&order),
            };
            let region = |slice: &Slice, term: &Tensor| room.layout().slice(axis, slice.start, term.shape()[axis], 1);
            let parts: Vec<(Layout, &Tensor)> = layer.iter().map(|(slice, term)| (region(slice, term), term)).collect();
            let joined = layer.iter().fold(room.overwrite_each(&parts), |joined, (slice, term)| {
                let (start, count) = (slice.start, term.shape()[axis]);
                joined.with_gradient(term, [], move |g, []| Ok(g.sliced(axis, start, count, 1)))
            });
            self.add(None, joined)?;
        }
        Ok(self.whole.expect("a gradient has at least one term"))
    }
}
