//! One call of each op, for the survey to plan.

use crate::{
    AttentionOptions, BatchNormOptions, ConvOptions, DType, LossOptions, LstmOptions, LstmWeights, PoolOptions,
    Reduction, Result, Tensor,
};

/// The size of each axis of the operands.
pub const SIDE: usize = 64;

/// An op applied to a square matrix, and to a vector of indices into it.
type Sample = (&'static str, fn(&Tensor, &Tensor) -> Result<Tensor>);

macro_rules! samples {
    (
        unary: $($unary:ident)*;
        binary: $($binary:ident)*;
        reductions: $($reduction:ident)*;
        $($name:literal => $sample:expr,)*
    ) => {
        &[
            $((stringify!($unary), |x, _| x.$unary()),)*
            $((stringify!($binary), |x, _| x.$binary(x)),)*
            $((stringify!($reduction), |x, _| x.$reduction(-1, false)),)*
            $(($name, $sample),)*
        ]
    };
}

pub const SAMPLES: &[Sample] = samples! {
    unary: neg abs sign floor exp expm1 log log1p square sqrt rsqrt reciprocal sin cos tanh sigmoid erf relu gelu
        gelu_tanh silu isnan isfinite logical_not;
    binary: add sub mul div floor_divide remainder pow maximum minimum logaddexp eq ne lt le gt ge logical_and
        logical_or logical_xor matmul;
    reductions: sum mean amax amin argmax argmin logsumexp;
    "leaky_relu" => |x, _| x.leaky_relu(0.01),
    "softplus" => |x, _| x.softplus(1.0, 20.0),
    "clamp" => |x, _| x.clamp(0.0, 1.0),
    "cast" => |x, _| Ok(x.cast(if x.dtype() == DType::F32 { DType::F16 } else { DType::F32 })),
    "where" => |x, index| index.gt(0)?.select(x, x),
    "masked_fill" => |x, index| x.masked_fill(&index.gt(0)?, 0.0),
    "dropout" => |x, _| x.dropout(0.5),

    "var" => |x, _| x.var(-1, 1, false),
    "cumsum" => |x, _| x.cumsum(-1),
    "sort" => |x, _| Ok(x.sort(-1, false)?.0),
    "topk" => |x, _| Ok(x.topk(4, -1, true)?.0),
    "softmax" => |x, _| x.softmax(-1),
    "log_softmax" => |x, _| x.log_softmax(-1),
    "layer_norm" => |x, _| x.layer_norm(&[SIDE], None, None, 1e-5),
    "rms_norm" => |x, _| x.rms_norm(&[SIDE], None, 1e-5),
    "group_norm" => |x, _| x.group_norm(2, None, None, 1e-5),
    "batch_norm" => |x, _| Ok(x.batch_norm(None, None, BatchNormOptions::new())?.0),

    "linear" => |x, _| x.linear(x, None),
    "conv1d" => |x, _| x.reshape([1, 32, -1])?.conv1d(&x.reshape([-1, 32, 2])?, None, ConvOptions::new()),
    "conv2d" => |x, _| image(x)?.conv2d(&x.reshape([-1, 16, 2, 2])?, None, ConvOptions::new()),
    "max_pool2d" => |x, _| image(x)?.max_pool2d(PoolOptions::new([2, 2])),
    "avg_pool2d" => |x, _| image(x)?.avg_pool2d(PoolOptions::new([2, 2]), true),
    "adaptive_avg_pool2d" => |x, _| image(x)?.adaptive_avg_pool2d([2, 2]),
    "scaled_dot_product_attention" => |x, _| x.attention(x, x, AttentionOptions::new()),
    "lstm" => |x, _| lstm(x),

    "reshape" => |x, _| x.reshape([-1]),
    "permute" => |x, _| x.permute([1, 0]),
    "transpose" => |x, _| x.transpose(0, 1),
    "expand" => |x, _| x.expand([2, -1, -1]),
    "narrow" => |x, _| x.narrow(0, 1, 2),
    "slice" => |x, _| x.slice(0, 1, None, 2),
    "flip" => |x, _| x.flip(0),
    "cat" => |x, _| Tensor::cat(&[x, x], 0),
    "stack" => |x, _| Tensor::stack(&[x, x], 0),
    "repeat" => |x, _| x.repeat(&[2, 2]),
    "slice_update" => |x, _| x.slice_update(0, 1, &x.narrow(0, 0, 1)?),
    "pad" => |x, _| x.pad(&[1, 1], 0.0),
    "tril" => |x, _| x.tril(0),
    "triu" => |x, _| x.triu(0),
    "embedding" => |x, index| x.embedding(index, None),
    "one_hot" => |x, _| x.one_hot(2),
    "index_select" => |x, index| x.index_select(1, index),
    "index_add" => |x, index| x.index_add(0, index, x, 1.0),
    "gather" => |x, index| x.gather(0, &index.expand(x.shape())?),
    "scatter_add" => |x, index| x.scatter_add(0, &index.expand(x.shape())?, x),

    "cross_entropy" => |x, index| x.cross_entropy(index),
    "nll_loss" => |x, index| x.nll_loss(index, LossOptions::new()),
    "mse_loss" => |x, _| x.mse_loss(x, Reduction::Mean),
    "binary_cross_entropy_with_logits" => |x, _| x.binary_cross_entropy_with_logits(x, Reduction::Mean),
};

fn image(x: &Tensor) -> Result<Tensor> {
    x.reshape([1, 16, 16, -1])
}

fn lstm(x: &Tensor) -> Result<Tensor> {
    let weights =
        LstmWeights { input: x.clone(), hidden: x.narrow(1, 0, SIDE / 4)?, input_bias: None, hidden_bias: None };
    Ok(x.reshape([2, SIDE / 2, SIDE])?.lstm(&weights, LstmOptions::new())?.0)
}
