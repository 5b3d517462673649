//! A convolution and its two gradients are the three derivatives of one trilinear form, in `g`, `x` and the weight. So
//! the gradients of each are the other two, and every order runs on the convolution's own kernels.

use singlet_ir::composite::{Convolution, Gradient};

use crate::Tensor;

/// The tracked gradients of `x`, the weight and the bias. The operands have one dtype.
pub fn gradients(convolution: Convolution, operands: [&Tensor; 3]) -> [Tensor; 3] {
    tracked(convolution, Tensor::call_for(Gradient(convolution), &operands.map(Some), &[]), operands)
}

/// Tracks the gradients that the composite has given on these operands.
pub fn tracked(convolution: Convolution, untracked: [Tensor; 3], [g, x, weight]: [&Tensor; 3]) -> [Tensor; 3] {
    let [to_x, to_weight, to_bias] = untracked;
    // Neither gradient reads the operand that it is of.
    let [any_x, any_weight] = [x, weight].map(|operand| operand.zeros_shaped(operand.shape()));
    let to_x = to_x
        .with_gradient(g, [weight], move |v, [weight]| Ok(v.convolved_by(convolution, weight, None)))
        .with_gradient(weight, [g, &any_weight], move |v, [g, any_weight]| {
            let [_, to_weight, _] = gradients(convolution, [g, v, any_weight]);
            Ok(to_weight)
        });
    let to_weight = to_weight
        .with_gradient(g, [x], move |v, [x]| Ok(x.convolved_by(convolution, &v.cast(x.dtype()), None)))
        .with_gradient(x, [g, &any_x], move |v, [g, any_x]| {
            let [to_x, ..] = gradients(convolution, [g, any_x, &v.cast(g.dtype())]);
            Ok(to_x)
        });
    let shape = g.layout().shape.clone();
    let to_bias = to_bias.with_gradient(g, [], move |v, []| Ok(v.reshaped(&[shape[1], 1, 1]).expanded(&shape)));
    [to_x, to_weight, to_bias]
}
