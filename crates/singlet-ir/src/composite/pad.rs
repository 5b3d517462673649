//! Padding with a constant, and cropping.

use smallvec::{SmallVec, smallvec};

use super::{Composite, Definition, Operands, Output, Outputs, required};
use crate::{Dims, Layout, Scalar, Target, View};

/// `size` positions of an axis from `start` on. Some or all of them may lie outside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The axis.
    pub axis: usize,
    /// The first position.
    pub start: isize,
    /// How many positions.
    pub size: usize,
}

/// From `x` to `x` inside a larger array, which lies in memory as `x` does. Scalar: what the rest holds.
///
/// Equal ones in a plan share their result, so a convolution and its gradient pad their input once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pad {
    shape: Dims,
    /// Where `x` begins along each axis.
    corner: Dims,
}

impl Definition for Pad {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let [x] = required(inputs);
        smallvec![Output::in_order(x.dtype(), &self.shape, &padded_order(x))]
    }

    fn expand(&self, inputs: Operands<'_>, scalars: Operands<'_>, _: &Target) -> Outputs<View> {
        let ([x], [fill]) = (required(inputs), required(scalars));
        let background = fill.broadcast(&self.shape).copied_in(&padded_order(x));
        let place = |layout: &Layout| {
            (0..x.rank()).fold(layout.clone(), |layout, axis| layout.slice(axis, self.corner[axis], x.shape()[axis], 1))
        };
        smallvec![background.overwrite(place, x)]
    }
}

/// An axis of one element has no place in an order, and must not come after the channels once it is padded.
fn padded_order(x: &View) -> Dims {
    match x.layout.is_channels_last() {
        true => [0].into_iter().chain(2..x.rank()).chain([1]).collect(),
        false => x.layout.memory_order(),
    }
}

impl View {
    /// What the frames show of this array, with `fill` where they show nothing. A mere crop is a view.
    pub fn framed(&self, frames: &[Frame], fill: f64) -> Self {
        let mut pad = Pad { shape: self.shape().into(), corner: SmallVec::from_elem(0, self.rank()) };
        let mut shown = self.clone();
        for &Frame { axis, start, size } in frames {
            let inside = |position: isize| position.clamp(0, self.shape()[axis] as isize) as usize;
            shown = shown.sliced(axis, inside(start)..inside(start.saturating_add_unsigned(size)));
            (pad.shape[axis], pad.corner[axis]) = (size, start.min(0).unsigned_abs());
        }
        if shown.layout.shape == pad.shape {
            return shown;
        }
        Composite::from(pad).record(vec![Some(shown)], vec![Some(Scalar::new(fill, self.dtype()))]).remove(0)
    }
}
