//! Every differentiable op's second and third derivatives, against finite differences in f64.

use singlet::nn::{Gru, RecurrentOptions};
use singlet::testing::{check_close, check_gradients};
use singlet::{
    AttentionOptions, BatchNormOptions, ConvOptions, DType, Device, Interpolation, LossOptions, LstmOptions, LstmState,
    LstmWeights, PoolOptions, Reduction, Result, RunningStatistics, ScatterReduction, Tensor, manual_seed, no_grad,
    recompute,
};
use singlet_tests::{sample, skips_gpus};

/// The ops that it covers, the shapes of its inputs, which are from -1 to 1, and a function of those.
struct Case(&'static str, &'static [&'static [usize]], fn(&[Tensor]) -> Result<Tensor>);

const ONE: &[&[usize]] = &[&[2, 3]];
const TWO: &[&[usize]] = &[&[2, 1, 3], &[2, 3]];
const IMAGE: &[&[usize]] = &[&[1, 2, 5, 4]];
const SCATTER: &[&[usize]] = &[&[2, 4], &[2, 3]];
const ATTENTION: &[&[usize]] = &[&[2, 3, 2], &[4, 2], &[4, 3], &[3, 4]];
const LSTM: &[&[usize]] = &[&[3, 2, 1], &[8, 1], &[8, 2], &[8], &[2, 2], &[2, 2]];
const CHANNELS: &[&[usize]] = &[&[2, 4, 2], &[4], &[4]];

const POINTWISE: &[Case] = &[
    Case("neg", ONE, |x| x[0].neg()),
    Case("abs", ONE, |x| x[0].abs()),
    Case("sign", ONE, |x| x[0].sign()?.mul(&x[0])),
    Case("floor", ONE, |x| x[0].floor()?.mul(&x[0])),
    Case("ceil", ONE, |x| x[0].ceil()?.mul(&x[0])),
    Case("trunc", ONE, |x| x[0].mul(3.0)?.trunc()?.mul(&x[0])),
    Case("round", ONE, |x| x[0].round()?.mul(&x[0])),
    Case("square", ONE, |x| x[0].square()),
    Case("reciprocal", ONE, |x| x[0].add(2.0)?.reciprocal()),
    Case("exp", ONE, |x| x[0].exp()),
    Case("expm1", ONE, |x| x[0].expm1()),
    Case("log", ONE, |x| x[0].add(2.0)?.log()),
    Case("log1p", ONE, |x| x[0].mul(0.5)?.log1p()),
    Case("sqrt", ONE, |x| x[0].add(2.0)?.sqrt()),
    Case("rsqrt", ONE, |x| x[0].add(2.0)?.rsqrt()),
    Case("sin", ONE, |x| x[0].sin()),
    Case("cos", ONE, |x| x[0].cos()),
    Case("tan", ONE, |x| x[0].tan()),
    Case("asin", ONE, |x| x[0].mul(0.7)?.asin()),
    Case("acos", ONE, |x| x[0].mul(0.7)?.acos()),
    Case("atan", ONE, |x| x[0].atan()),
    Case("sinh", ONE, |x| x[0].sinh()),
    Case("cosh", ONE, |x| x[0].cosh()),
    Case("tanh", ONE, |x| x[0].tanh()),
    Case("asinh", ONE, |x| x[0].asinh()),
    Case("acosh", ONE, |x| x[0].add(3.0)?.acosh()),
    Case("atanh", ONE, |x| x[0].mul(0.7)?.atanh()),
    Case("sigmoid", ONE, |x| x[0].sigmoid()),
    Case("erf", ONE, |x| x[0].erf()),
    Case("relu", ONE, |x| x[0].relu()),
    Case("leaky_relu", ONE, |x| x[0].leaky_relu(0.2)),
    Case("gelu", ONE, |x| x[0].gelu()),
    Case("gelu_tanh", ONE, |x| x[0].gelu_tanh()),
    Case("silu", ONE, |x| x[0].silu()),
    Case("softplus", ONE, |x| x[0].softplus(2.0, 1.0)),
    Case("clamp", ONE, |x| x[0].clamp(-0.5, 0.6)),
    Case("dropout", ONE, |x| x[0].dropout(0.4)),
    Case("add", TWO, |x| x[0].add(&x[1])),
    Case("sub", TWO, |x| x[0].sub(&x[1])),
    Case("mul", TWO, |x| x[0].mul(&x[1])),
    Case("div", TWO, |x| x[0].div(x[1].add(2.0)?)),
    Case("pow", TWO, |x| x[0].add(2.0)?.pow(&x[1])),
    Case("pow", ONE, |x| x[0].pow(3.0)?.add(x[0].pow(4.0)?)),
    Case("floor_divide", TWO, |x| x[0].mul(5.0)?.floor_divide(x[1].add(2.0)?)?.mul(&x[0])),
    Case("remainder", TWO, |x| x[0].mul(5.0)?.remainder(x[1].add(2.0)?)),
    Case("maximum", TWO, |x| x[0].maximum(&x[1])),
    Case("minimum", TWO, |x| x[0].minimum(&x[1])),
    Case("logaddexp", TWO, |x| x[0].logaddexp(&x[1])),
    Case("atan2", TWO, |x| x[0].add(1.5)?.atan2(&x[1])),
    Case("where", TWO, |x| x[1].gt(0.0)?.select(&x[0], &x[1])),
    Case("masked_fill", ONE, |x| x[0].masked_fill(&x[0].gt(0.0)?, 2.0)),
];

const ALONG_AXES: &[Case] = &[
    Case("sum", ONE, |x| x[0].sum(1, false)),
    Case("mean", ONE, |x| x[0].mean(0, true)),
    Case("var", ONE, |x| x[0].var(1, 1, false)),
    Case("amax", ONE, |x| x[0].amax(1, false)),
    Case("amin", ONE, |x| x[0].amin(0, false)),
    Case("prod", ONE, |x| x[0].prod(1, false)),
    Case("cumsum", ONE, |x| x[0].cumsum(1)),
    Case("cumprod", ONE, |x| x[0].cumprod(1)),
    Case("logsumexp", ONE, |x| x[0].logsumexp(1, false)),
    Case("softmax", ONE, |x| x[0].softmax(1)),
    Case("log_softmax", ONE, |x| x[0].log_softmax(0)),
    Case("sort", ONE, |x| Ok(x[0].sort(1, true)?.0)),
    Case("topk", ONE, |x| Ok(x[0].topk(2, 1, false)?.0)),
    Case("reshape transpose", ONE, |x| x[0].transpose(0, 1)?.reshape([6])),
    Case("permute", &[&[2, 3, 2]], |x| x[0].permute([1, 2, 0])),
    Case("expand unsqueeze", ONE, |x| x[0].unsqueeze(1)?.expand([2, 2, 3])),
    Case("squeeze flatten", TWO, |x| x[0].squeeze(1)?.mul(&x[1])?.flatten(0, 1)),
    Case("contiguous channels_last", &[&[2, 3, 2]], |x| Ok(x[0].channels_last()?.contiguous())),
    Case("narrow", ONE, |x| x[0].narrow(1, 0, 2)?.mul(x[0].narrow(1, 1, 2)?)),
    Case("slice", ONE, |x| x[0].slice(1, None, None, 2)),
    Case("split chunk", ONE, |x| x[0].split(2, 1)?[1].mul(&x[0].chunk(2, 0)?[0])),
    Case("flip", ONE, |x| x[0].flip(1)),
    Case("repeat", ONE, |x| x[0].repeat(&[2, 1])),
    Case("cat", SCATTER, |x| Tensor::cat(x, 1)),
    Case("stack", ONE, |x| Tensor::stack(&[&x[0], &x[0].square()?], 1)),
    Case("slice_update", SCATTER, |x| x[0].slice_update(1, 1, &x[1])),
    Case("slice_update", ONE, |x| fixed(&[2, 5]).slice_update(1, 1, &x[0])),
    Case("pad", ONE, |x| x[0].pad(&[1, -1, 0, 2], 0.5)),
    Case("pad_reflect", ONE, |x| x[0].pad_reflect(&[2, 1])),
    Case("pad_replicate", ONE, |x| x[0].pad_replicate(&[2, 1])),
    Case("tril", ONE, |x| x[0].tril(0)),
    Case("triu", ONE, |x| x[0].triu(1)),
    Case("embedding", ONE, |x| x[0].embedding(&integers(&[1, 0, 1], &[3]), None)?.mul(x[0].sum(0, false)?)),
    Case("index_select", ONE, |x| x[0].index_select(1, &integers(&[2, 0, 2], &[3]))?.mul(&x[0])),
    Case("index_add", SCATTER, |x| x[0].index_add(1, &integers(&[3, 0, 3], &[3]), &x[1], 0.5)),
    Case("gather", &[&[2, 4]], |x| x[0].gather(1, &index())),
    Case("scatter_add", SCATTER, |x| x[0].scatter_add(1, &index(), &x[1])),
    Case("scatter", SCATTER, |x| x[0].scatter(1, &index(), &x[1])),
    Case("scatter_reduce", SCATTER, |x| x[0].scatter_reduce(1, &index(), &x[1], ScatterReduction::Mean, false)),
    Case("scatter_reduce", SCATTER, |x| x[0].scatter_reduce(1, &index(), &x[1], ScatterReduction::Product, true)),
    Case("scatter_reduce", SCATTER, |x| x[0].scatter_reduce(1, &index(), &x[1], ScatterReduction::Max, true)),
];

const LAYERS: &[Case] = &[
    Case("matmul", &[&[2, 2, 3], &[1, 3, 2]], |x| x[0].matmul(&x[1])),
    Case("matmul", &[&[3, 2], &[3]], |x| x[0].transpose(0, 1)?.matmul(&x[1])),
    Case("einsum", &[&[2, 3], &[3, 3], &[2, 3]], |x| Tensor::einsum("bi,ii,bj->jb", x)),
    Case("linear", &[&[2, 3], &[2, 3], &[2]], |x| x[0].linear(&x[1], Some(&x[2]))),
    Case("conv1d", &[&[1, 2, 5], &[2, 2, 2], &[2]], |x| {
        x[0].conv1d(&x[1], Some(&x[2]), ConvOptions::new().dilation([2]).padding([1]))
    }),
    Case("conv2d", &[&[2, 2, 4, 2], &[4, 1, 2, 2], &[4]], |x| {
        x[0].conv2d(&x[1], Some(&x[2]), ConvOptions::new().stride([2, 1]).padding([1, 0]).groups(2))
    }),
    Case("conv2d", IMAGE, |x| x[0].channels_last()?.conv2d(&fixed(&[2, 2, 3, 3]), None, ConvOptions::new())),
    Case("conv2d", &[&[2, 2, 2, 2]], |x| fixed(&[1, 2, 3, 3]).conv2d(&x[0], None, ConvOptions::new())),
    Case("conv3d", &[&[1, 1, 3, 2, 2], &[2, 1, 2, 2, 1], &[2]], |x| {
        x[0].conv3d(&x[1], Some(&x[2]), ConvOptions::new().padding([1, 0, 0]))
    }),
    Case("conv_transpose2d", &[&[1, 2, 2, 2], &[2, 1, 3, 2], &[1]], |x| {
        x[0].conv_transpose2d(&x[1], Some(&x[2]), ConvOptions::new().stride([2, 1]).dilation([1, 2]), [1, 1])
    }),
    Case("max_pool2d", IMAGE, |x| x[0].max_pool2d(overlapping())),
    Case("max_pool2d", IMAGE, |x| x[0].channels_last()?.max_pool2d(PoolOptions::new([2, 2]).dilation([2, 1]))),
    Case("avg_pool2d", IMAGE, |x| x[0].avg_pool2d(overlapping(), false)),
    Case("adaptive_avg_pool2d", IMAGE, |x| x[0].adaptive_avg_pool2d([3, 2])),
    Case("interpolate", ONE, |x| x[0].interpolate(&[3, 4], Interpolation::Cubic, false)),
    Case("layer_norm", &[&[2, 4], &[4], &[4]], |x| x[0].layer_norm(&[4], Some(&x[1]), Some(&x[2]), 0.1)),
    Case("layer_norm", ONE, |x| x[0].layer_norm(&[2, 3], None, None, 0.1)),
    Case("rms_norm", &[&[2, 4], &[4]], |x| x[0].rms_norm(&[4], Some(&x[1]), 0.1)),
    Case("group_norm", CHANNELS, |x| x[0].group_norm(2, Some(&x[1]), Some(&x[2]), 0.1)),
    Case("batch_norm", CHANNELS, |x| {
        Ok(x[0].batch_norm(Some(&x[1]), Some(&x[2]), BatchNormOptions::new().eps(0.1))?.0)
    }),
    Case("batch_norm", CHANNELS, |x| {
        let running = RunningStatistics { mean: fixed(&[4]), variance: fixed(&[4]).add(2.0)? };
        Ok(x[0].batch_norm(Some(&x[1]), Some(&x[2]), BatchNormOptions::new().running(running).training(false))?.0)
    }),
    Case("scaled_dot_product_attention", ATTENTION, |x| {
        x[0].attention(&x[1], &x[2], AttentionOptions::new().bias(&x[3]).dropout(0.3))
    }),
    Case("scaled_dot_product_attention", &[&[2, 3, 2]], |x| {
        // The second query attends to nothing.
        let mask = integers(&[1, 0, 1], &[3, 1]).gt(0)?;
        x[0].attention(&x[0], &x[0], AttentionOptions::new().causal(true).mask(&mask).scale(1.0))
    }),
    Case("lstm", LSTM, |x| lstm(x, LstmOptions::new())),
    Case("lstm", LSTM, |x| lstm(x, LstmOptions::new().reversed(true).lengths(&integers(&[3, 1], &[2])))),
    Case("lstm_cell", &[&[2, 1], &[8, 1], &[8, 2], &[8]], |x| {
        let first = x[0].lstm_cell(&lstm_weights(x), None)?;
        Ok(x[0].lstm_cell(&lstm_weights(x), Some(&first))?.hidden)
    }),
    Case("Gru", &[&[3, 2, 2]], |x| {
        manual_seed(0);
        Ok(Gru::new(2, 2, RecurrentOptions::new(), x[0].device())?.forward(&x[0], None, None)?.0)
    }),
    Case("cross_entropy", &[&[3, 4]], |x| x[0].cross_entropy(&integers(&[1, -100, 3], &[3]))),
    Case("cross_entropy", &[&[2, 3, 2]], |x| {
        let options = LossOptions::new().label_smoothing(0.2).reduction(Reduction::None);
        x[0].cross_entropy_with(&integers(&[1, -100, 2, 0], &[2, 2]), options)
    }),
    Case("nll_loss", ONE, |x| x[0].nll_loss(&integers(&[1, 2], &[2]), LossOptions::new().reduction(Reduction::Sum))),
    Case("mse_loss", &[&[3], &[3]], |x| x[0].mse_loss(&x[1], Reduction::Mean)),
    Case("binary_cross_entropy_with_logits", &[&[3], &[3]], |x| {
        x[0].binary_cross_entropy_with_logits(&x[1], Reduction::None)
    }),
    Case("recompute", &[&[2, 3], &[3, 3]], |x| {
        recompute(|| recompute(|| x[0].matmul(&x[1])?.tanh())?.dropout(0.3)?.softmax(1))
    }),
];

const EMPTY: &[Case] = &[
    Case("var", &[&[0, 3]], |x| x[0].var(1, 1, false)),
    Case("logsumexp", &[&[0, 3]], |x| x[0].logsumexp(1, false)),
    Case("embedding", ONE, |x| x[0].embedding(&integers(&[], &[0]), None)),
    Case("slice_update", &[&[2, 3], &[2, 0]], |x| x[0].slice_update(1, 1, &x[1])),
    Case("conv2d", &[&[0, 1, 3, 3], &[1, 1, 2, 2]], |x| x[0].conv2d(&x[1], None, ConvOptions::new())),
    Case("max_pool2d", &[&[0, 1, 3, 3]], |x| x[0].max_pool2d(overlapping())),
    Case("group_norm", &[&[0, 4, 2], &[4]], |x| x[0].group_norm(2, Some(&x[1]), None, 0.1)),
    Case("batch_norm", &[&[0, 4, 2], &[4]], |x| Ok(x[0].batch_norm(Some(&x[1]), None, BatchNormOptions::new())?.0)),
    Case("attention", &[&[3, 2], &[0, 2]], |x| x[0].attention(&x[1], &x[1], AttentionOptions::new().causal(true))),
    Case("lstm", &[&[3, 0, 1], &[8, 1], &[8, 2], &[8], &[0, 2], &[0, 2]], |x| lstm(x, LstmOptions::new())),
    Case("nll_loss", &[&[0, 3]], |x| x[0].nll_loss(&integers(&[], &[0]), LossOptions::new().reduction(Reduction::Sum))),
];

fn fixed(shape: &[usize]) -> Tensor {
    sample(shape, 99, &Device::cpu()).cast(DType::F64)
}

fn integers(values: &[i32], shape: &[usize]) -> Tensor {
    Tensor::from_slice(values, shape, &Device::cpu()).unwrap()
}

fn index() -> Tensor {
    integers(&[3, 0, 3, 1, 1, 2], &[2, 3])
}

fn overlapping() -> PoolOptions {
    PoolOptions::new([3, 3]).stride([2, 2]).padding([1, 1]).ceil_mode(true)
}

fn lstm_weights(x: &[Tensor]) -> LstmWeights {
    LstmWeights { input: x[1].clone(), hidden: x[2].clone(), input_bias: Some(x[3].clone()), hidden_bias: None }
}

fn lstm(x: &[Tensor], options: LstmOptions) -> Result<Tensor> {
    let state = LstmState { hidden: x[4].clone(), cell: x[5].clone() };
    let (outputs, last) = x[0].lstm(&lstm_weights(x), options.state(&state))?;
    joined(&[outputs, last.hidden, last.cell])
}

fn joined(tensors: &[Tensor]) -> Result<Tensor> {
    Tensor::cat(&tensors.iter().map(|tensor| tensor.reshape([-1])).collect::<Result<Vec<_>>>()?, 0)
}

/// A number that is not linear in `y`, so that even a linear op gets a gradient that moves with its inputs.
fn curved(y: &Tensor) -> Result<Tensor> {
    y.mul(0.5)?.add(fixed(y.shape()))?.sin()?.sum(.., false)
}

impl Case {
    /// The result if `order` is 0, and otherwise the gradients of a number that is made from the order below.
    fn derivative(&self, order: usize, inputs: &[Tensor]) -> Result<Tensor> {
        let inputs = inputs.iter().map(Tensor::requires_grad).collect::<Result<Vec<_>>>()?;
        (0..order).try_fold(self.2(&inputs)?, |y, _| joined(&curved(&y)?.grads(&inputs)?))
    }

    fn check(&self) -> Result<()> {
        let input =
            |(shape, seed): (&&[usize], u32)| sample(shape, seed, &Device::cpu()).cast(DType::F64).requires_grad();
        let inputs = self.1.iter().zip(1..).map(input).collect::<Result<Vec<_>>>()?;
        // Under `no_grad`, composites use their own gradients, as `backward` does.
        let loss = curved(&self.2(&inputs)?)?;
        check_close(&joined(&loss.grads(&inputs)?)?, &joined(&no_grad(|| loss.grads(&inputs))?)?, 1e-12, 1e-12)?;
        check_gradients(|inputs| self.derivative(1, inputs), &inputs)?;
        check_gradients(|inputs| self.derivative(2, inputs), &inputs)
    }
}

fn check_all(cases: &[Case]) {
    if skips_gpus("finite differences in f64") {
        return;
    }
    let failures: Vec<String> =
        cases.iter().filter_map(|case| Some(format!("{}: {}", case.0, case.check().err()?))).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn pointwise_ops_agree_with_finite_differences() {
    check_all(POINTWISE);
}

#[test]
fn reductions_views_and_indexing_agree_with_finite_differences() {
    check_all(ALONG_AXES);
}

#[test]
fn layers_and_losses_agree_with_finite_differences() {
    check_all(LAYERS);
}

#[test]
fn so_do_ops_on_empty_tensors() {
    check_all(EMPTY);
}

#[test]
fn every_differentiable_op_in_the_manual_has_a_case() {
    let page = include_str!("../../../docs/ops.md");
    let (_, tables) = page.split_once("<!-- generated: start -->").unwrap();
    let (tables, _) = tables.split_once("\n## ").unwrap();
    let rows = tables.lines().filter(|line| line.starts_with('|'));
    let cases = || [POINTWISE, ALONG_AXES, LAYERS].into_iter().flatten();
    let is_covered = |op: &&str| cases().any(|case| case.0.split(' ').any(|covered| covered == *op));
    let mut missing: Vec<&str> =
        rows.flat_map(|row| row.split('`').skip(1).step_by(2)).filter(|op| !is_covered(op)).collect();
    missing.sort_unstable();

    // These give integers or truth values, except for `cast`, whose rounding no finite difference gets past.
    let exempt = "argmax argmin bitwise_and bitwise_not bitwise_or bitwise_xor cast eq ge gt isfinite isnan le \
                  logical_and logical_not logical_or logical_xor lt ne one_hot";
    assert_eq!(missing, Vec::from_iter(exempt.split(' ')));
}
