//! What each op's name means in the public API.

use singlet::{
    AttentionOptions, BatchNormOptions, ConvOptions, DType, Interpolation, LossOptions, LstmOptions, LstmState,
    LstmWeights, Operand, PoolOptions, Reduction, RunningStatistics, ScatterReduction, Tensor,
};

use super::attributes::Attributes;
use super::inputs::Inputs;
use super::{Stop, training};

type Result<T> = std::result::Result<T, Stop>;

/// The dtype of an op's floating-point outputs, when its inputs are of `dtype`.
pub fn output_dtype(op: &str, attributes: &Attributes, dtype: DType) -> Result<DType> {
    if op == "cast" { Ok(attributes.get::<String>("to")?.parse()?) } else { Ok(dtype) }
}

/// The outputs of `op`. There is at least one.
pub fn apply(op: &str, attributes: &Attributes, inputs: &[Option<Tensor>]) -> Result<Vec<Tensor>> {
    let (a, inputs) = (attributes, Inputs(inputs));
    match op {
        "sort" => Ok(<[_; 2]>::from(inputs.get(0)?.sort(a.get("dim")?, a.get("descending")?)?).into()),
        "topk" => Ok(<[_; 2]>::from(inputs.get(0)?.topk(a.get("k")?, a.get("dim")?, a.get("largest")?)?).into()),
        "cat" => Ok(vec![Tensor::cat(&inputs.all()?, a.get("dim")?)?]),
        "stack" => Ok(vec![Tensor::stack(&inputs.all()?, a.get("dim")?)?]),
        "batch_norm" => batch_norm(a, inputs),
        "lstm" => lstm(a, inputs),
        "sgd" | "adam" | "adamw" => Ok(vec![training::trajectory(op, a, inputs)?]),
        "clip_grad_norm" => training::clipped(a, inputs),
        _ => {
            Ok(vec![BINARY.iter().find(|binary| binary.0 == op).map_or_else(
                || single(op, a, inputs),
                |(_, forward, reversed)| binary(*forward, *reversed, a, inputs),
            )?])
        }
    }
}

type Forward = fn(&Tensor, Operand) -> singlet::Result<Tensor>;
/// The same op with a number on its left.
type Reversed = fn(f64, &Tensor) -> singlet::Result<Tensor>;

const BINARY: &[(&str, Forward, Reversed)] = &[
    ("add", Tensor::add, |a, b| a + b),
    ("sub", Tensor::sub, |a, b| a - b),
    ("mul", Tensor::mul, |a, b| a * b),
    ("div", Tensor::div, |a, b| a / b),
    ("pow", Tensor::pow, |a, b| Ok(unrounded(a, b)?.pow(b)?.cast(b.dtype()))),
    ("floor_divide", Tensor::floor_divide, |a, b| Ok(unrounded(a, b)?.floor_divide(b)?.cast(b.dtype()))),
    ("remainder", Tensor::remainder, |a, b| Ok(unrounded(a, b)?.remainder(b)?.cast(b.dtype()))),
    ("maximum", Tensor::maximum, |a, b| b.maximum(a)),
    ("minimum", Tensor::minimum, |a, b| b.minimum(a)),
    ("logaddexp", Tensor::logaddexp, |a, b| b.logaddexp(a)),
    ("eq", Tensor::eq, |a, b| b.eq(a)),
    ("ne", Tensor::ne, |a, b| b.ne(a)),
    ("lt", Tensor::lt, |a, b| b.gt(a)),
    ("le", Tensor::le, |a, b| b.ge(a)),
    ("gt", Tensor::gt, |a, b| b.lt(a)),
    ("ge", Tensor::ge, |a, b| b.le(a)),
    ("logical_and", Tensor::logical_and, |a, b| b.logical_and(a)),
    ("logical_or", Tensor::logical_or, |a, b| b.logical_or(a)),
    ("logical_xor", Tensor::logical_xor, |a, b| b.logical_xor(a)),
];

const INTERPOLATIONS: &[(&str, Interpolation)] =
    &[("nearest", Interpolation::Nearest), ("bilinear", Interpolation::Linear), ("bicubic", Interpolation::Cubic)];
const SCATTERS: &[(&str, ScatterReduction)] =
    &[("mean", ScatterReduction::Mean), ("prod", ScatterReduction::Product), ("amax", ScatterReduction::Max)];

/// A number as a tensor of the type in which `beside` is computed.
fn unrounded(number: f64, beside: &Tensor) -> singlet::Result<Tensor> {
    Tensor::full(&[], number, beside.dtype().promote(DType::F32), beside.device())
}

fn binary(forward: Forward, reversed: Reversed, a: &Attributes, inputs: Inputs<'_>) -> Result<Tensor> {
    Ok(match (inputs.optional(0), inputs.optional(1)) {
        (Some(left), Some(right)) => forward(left, right.into()),
        (Some(left), None) => forward(left, a.get::<f64>("scalar")?.into()),
        (None, _) => reversed(a.get("scalar")?, inputs.get(1)?),
    }?)
}

/// The ops that are a method of their first input, and have one output.
fn single(op: &str, a: &Attributes, inputs: Inputs<'_>) -> Result<Tensor> {
    let x = inputs.get(0)?;
    let (input, optional) = (|index| inputs.get(index), |index| inputs.optional(index));
    let every_axis = || (0..x.rank() as isize).collect();
    // PyTorch's reductions take an empty list for all the axes.
    let listed = || a.get::<Option<Vec<isize>>>("dims");
    let dims = || listed().map(|dims| dims.filter(|dims| !dims.is_empty()).unwrap_or_else(every_axis));
    let dim_or_all = || a.get::<Option<isize>>("dim").map(|dim| dim.map_or_else(every_axis, |dim| vec![dim]));
    let sizes = |name| a.get::<Vec<usize>>(name);
    Ok(match op {
        "neg" => x.neg(),
        "abs" => x.abs(),
        "sign" => x.sign(),
        "floor" => x.floor(),
        "ceil" => x.ceil(),
        "trunc" => x.trunc(),
        "round" => x.round(),
        "exp" => x.exp(),
        "expm1" => x.expm1(),
        "log" => x.log(),
        "log1p" => x.log1p(),
        "square" => x.square(),
        "sqrt" => x.sqrt(),
        "rsqrt" => x.rsqrt(),
        "reciprocal" => x.reciprocal(),
        "sin" => x.sin(),
        "cos" => x.cos(),
        "tan" => x.tan(),
        "asin" => x.asin(),
        "acos" => x.acos(),
        "atan" => x.atan(),
        "sinh" => x.sinh(),
        "cosh" => x.cosh(),
        "asinh" => x.asinh(),
        "acosh" => x.acosh(),
        "atanh" => x.atanh(),
        "atan2" => x.atan2(input(1)?),
        "bitwise_and" => x.bitwise_and(input(1)?),
        "bitwise_or" => x.bitwise_or(input(1)?),
        "bitwise_xor" => x.bitwise_xor(input(1)?),
        "bitwise_not" => x.bitwise_not(),
        "tanh" => x.tanh(),
        "sigmoid" => x.sigmoid(),
        "erf" => x.erf(),
        "isnan" => x.isnan(),
        "isfinite" => x.isfinite(),
        "logical_not" => x.logical_not(),
        "relu" => x.relu(),
        "leaky_relu" => x.leaky_relu(a.get("negative_slope")?),
        "gelu" if a.choice("approximate", &[("none", false), ("tanh", true)])? => x.gelu_tanh(),
        "gelu" => x.gelu(),
        "silu" => x.silu(),
        "softplus" => x.softplus(a.get("beta")?, a.get("threshold")?),
        "clamp" => x.clamp(a.get::<Option<f64>>("min")?, a.get::<Option<f64>>("max")?),
        "cast" => Ok(x.cast(output_dtype(op, a, x.dtype())?)),
        "where" => x.select(input(1)?, input(2)?),
        "masked_fill" => x.masked_fill(input(1)?, a.get("value")?),
        "dropout" => {
            // The same seed gives the same mask on every device.
            singlet::manual_seed(0);
            x.dropout(a.get("p")?)
        }

        "sum" => x.sum(&dims()?[..], a.get("keepdim")?),
        "mean" => x.mean(&dims()?[..], a.get("keepdim")?),
        "amax" => x.amax(&dims()?[..], a.get("keepdim")?),
        "amin" => x.amin(&dims()?[..], a.get("keepdim")?),
        "argmax" => x.argmax(&dim_or_all()?[..], a.get("keepdim")?),
        "argmin" => x.argmin(&dim_or_all()?[..], a.get("keepdim")?),
        "var" => x.var(&dims()?[..], a.get("correction")?, a.get("keepdim")?),
        "logsumexp" => x.logsumexp(&dims()?[..], a.get("keepdim")?),
        "prod" => x.prod(&dims()?[..], a.get("keepdim")?),
        "cumprod" => x.cumprod(a.get("dim")?),
        "cumsum" => x.cumsum(a.get("dim")?),
        "softmax" => x.softmax(a.get("dim")?),
        "log_softmax" => x.log_softmax(a.get("dim")?),
        "layer_norm" => x.layer_norm(&sizes("normalized_shape")?, optional(1), optional(2), a.get("eps")?),
        "rms_norm" => x.rms_norm(&sizes("normalized_shape")?, optional(1), a.get("eps")?),
        "group_norm" => x.group_norm(a.get("num_groups")?, optional(1), optional(2), a.get("eps")?),

        "matmul" => x.matmul(input(1)?),
        "linear" => x.linear(input(1)?, optional(2)),
        "conv1d" => x.conv1d(input(1)?, optional(2), convolution(a)?),
        "conv2d" => x.conv2d(input(1)?, optional(2), convolution(a)?),
        "conv3d" => x.conv3d(input(1)?, optional(2), convolution(a)?),
        "conv_transpose2d" => x.conv_transpose2d(input(1)?, optional(2), convolution(a)?, a.get("output_padding")?),
        "interpolate" => x.interpolate(&sizes("size")?, a.choice("mode", INTERPOLATIONS)?, a.get("align_corners")?),
        "max_pool2d" => x.max_pool2d(pooling(a)?.dilation(a.get("dilation")?)),
        "avg_pool2d" => x.avg_pool2d(pooling(a)?, a.get("count_include_pad")?),
        "adaptive_avg_pool2d" => x.adaptive_avg_pool2d(a.get("output_size")?),
        "scaled_dot_product_attention" => x.attention(input(1)?, input(2)?, attention(a, optional(3))?),

        "reshape" => x.reshape(a.get::<Vec<isize>>("shape")?),
        "permute" => x.permute(a.get::<Vec<isize>>("dims")?),
        "transpose" => x.transpose(a.get("dim0")?, a.get("dim1")?),
        "expand" => x.expand(a.get::<Vec<isize>>("shape")?),
        "narrow" => x.narrow(a.get("dim")?, a.get::<isize>("start")?, a.get("length")?),
        "slice" => {
            x.slice(a.get("dim")?, a.get::<Option<isize>>("start")?, a.get::<Option<isize>>("end")?, a.get("step")?)
        }
        "slice_update" => x.slice_update(a.get("dim")?, a.get::<isize>("start")?, input(1)?),
        "flip" => x.flip(&listed()?.unwrap_or_else(every_axis)[..]),
        "repeat" => x.repeat(&sizes("repeats")?),
        "pad" => x.pad(&a.get::<Vec<isize>>("pad")?, a.get("value")?),
        "pad_reflect" => x.pad_reflect(&a.get::<Vec<isize>>("pad")?),
        "pad_replicate" => x.pad_replicate(&a.get::<Vec<isize>>("pad")?),
        "tril" => x.tril(a.get("diagonal")?),
        "triu" => x.triu(a.get("diagonal")?),
        "index_select" => x.index_select(a.get("dim")?, input(1)?),
        "gather" => x.gather(a.get("dim")?, input(1)?),
        "scatter_add" => x.scatter_add(a.get("dim")?, input(1)?, input(2)?),
        "scatter" => x.scatter(a.get("dim")?, input(1)?, input(2)?),
        "scatter_reduce" => {
            x.scatter_reduce(a.get("dim")?, input(1)?, input(2)?, a.choice("reduce", SCATTERS)?, a.get("include_self")?)
        }
        "index_add" => x.index_add(a.get("dim")?, input(1)?, input(2)?, a.get("alpha")?),
        "embedding" => x.embedding(input(1)?, a.get("padding_idx")?),
        "one_hot" => x.one_hot(a.get("num_classes")?),

        "nll_loss" => x.nll_loss(input(1)?, class_loss(a)?),
        "cross_entropy" => x.cross_entropy_with(input(1)?, class_loss(a)?.label_smoothing(a.get("label_smoothing")?)),
        "mse_loss" => x.mse_loss(input(1)?, reduction(a)?),
        "binary_cross_entropy_with_logits" => x.binary_cross_entropy_with_logits(input(1)?, reduction(a)?),
        _ => return Err(Stop::Failed(format!("the op `{op}` is not implemented"))),
    }?)
}

fn convolution<const N: usize>(a: &Attributes) -> Result<ConvOptions<N>> {
    let options = ConvOptions::new().stride(a.get("stride")?).padding(a.get("padding")?);
    Ok(options.dilation(a.get("dilation")?).groups(a.get("groups")?))
}

fn pooling(a: &Attributes) -> Result<PoolOptions> {
    let options = PoolOptions::new(a.get("kernel_size")?).stride(a.get("stride")?);
    Ok(options.padding(a.get("padding")?).ceil_mode(a.get("ceil_mode")?))
}

fn attention(a: &Attributes, mask: Option<&Tensor>) -> Result<AttentionOptions> {
    let options = AttentionOptions::new().causal(a.get("is_causal")?);
    let options = a.get::<Option<f64>>("scale")?.into_iter().fold(options, AttentionOptions::scale);
    Ok(match mask {
        Some(bias) if bias.dtype().is_float() => options.bias(bias),
        Some(mask) => options.mask(mask),
        None => options,
    })
}

fn reduction(a: &Attributes) -> Result<Reduction> {
    a.choice("reduction", &[("none", Reduction::None), ("sum", Reduction::Sum), ("mean", Reduction::Mean)])
}

fn class_loss(a: &Attributes) -> Result<LossOptions> {
    Ok(LossOptions::new().reduction(reduction(a)?).ignore_index(a.get("ignore_index")?))
}

fn batch_norm(a: &Attributes, inputs: Inputs<'_>) -> Result<Vec<Tensor>> {
    let options = BatchNormOptions::new().training(a.get("training")?).momentum(a.get("momentum")?).eps(a.get("eps")?);
    let options = match (inputs.optional(1).cloned(), inputs.optional(2).cloned()) {
        (Some(mean), Some(variance)) => options.running(RunningStatistics { mean, variance }),
        (None, None) => options,
        _ => return Err(Stop::Refused("the API takes both running statistics or neither".into())),
    };
    let (y, running) = inputs.get(0)?.batch_norm(inputs.optional(3), inputs.optional(4), options)?;
    Ok([y].into_iter().chain(running.into_iter().flat_map(|running| [running.mean, running.variance])).collect())
}

/// The inputs are the sequence, the first hidden states and cells, and then four weights for each direction.
fn lstm(a: &Attributes, inputs: Inputs<'_>) -> Result<Vec<Tensor>> {
    let (x, directions) = (inputs.get(0)?, 1 + usize::from(a.get::<bool>("bidirectional")?));
    let (mut outputs, mut hiddens, mut cells) = (Vec::new(), Vec::new(), Vec::new());
    for direction in 0..directions {
        let first = 3 + 4 * direction;
        let weights = LstmWeights {
            input: inputs.get(first)?.clone(),
            hidden: inputs.get(first + 1)?.clone(),
            input_bias: inputs.optional(first + 2).cloned(),
            hidden_bias: inputs.optional(first + 3).cloned(),
        };
        let state = |index: usize| match inputs.optional(index) {
            Some(all) if all.shape().first() != Some(&directions) => {
                Err(Stop::Refused("the API takes one state for each direction".into()))
            }
            Some(all) => Ok(all.narrow(0, direction, 1)?.squeeze(0)?),
            None => Ok(Tensor::zeros(&[x.size(1)?, weights.hidden.size(-1)?], x.dtype(), x.device())?),
        };
        let options = LstmOptions::new().state(&LstmState { hidden: state(1)?, cell: state(2)? });
        let (output, last) = x.lstm(&weights, options.reversed(direction == 1))?;
        outputs.push(output);
        hiddens.push(last.hidden);
        cells.push(last.cell);
    }
    Ok(vec![Tensor::cat(&outputs, -1)?, Tensor::stack(&hiddens, 0)?, Tensor::stack(&cells, 0)?])
}
