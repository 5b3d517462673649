//! Pooling's gradient is linear in `g`, so its own gradient is the pooling again, with the same winners.

use singlet_ir::composite::{Gradient, Pool, Pooling, Windows};

use super::{Saved, unpack};
use crate::ops::Backward;
use crate::{Result, Tensor};

pub fn gradient(pool: Pool, g: &Tensor, saved: Saved) -> Tensor {
    let to_x = Backward::new(Gradient(pool), saved, &[]).apply(g).remove(0);
    let [Pooling::Max(down), Pooling::Max(across)] = pool.along else {
        return to_x.with_gradient(g, [], move |v, []| v.pooled(pool));
    };
    let (winners, []) = unpack(saved);
    to_x.with_gradient(g, winners, move |v, [columns, rows]| {
        at_winners(&at_winners(v, 3, columns, across)?, 2, rows, down)
    })
}

/// The elements of `x` along `axis` that won their windows, or 0 where a window holds only padding.
fn at_winners(x: &Tensor, axis: usize, winners: &Tensor, windows: Windows) -> Result<Tensor> {
    let positions = winners.add(windows.start as i32)?;
    let inside = positions.maximum(0)?.minimum(x.shape()[axis] as i32 - 1)?;
    positions.eq(&inside)?.select(x.gathered(axis, &inside), 0.0)
}
