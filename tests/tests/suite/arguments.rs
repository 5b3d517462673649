//! Whatever shapes, axes and indices the public API is given, each call gives a result or an error.

use std::cell::RefCell;
use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use singlet::{
    AttentionOptions, BatchNormOptions, ByteSize, ConvOptions, DType, Device, Error, LossOptions, LstmOptions,
    LstmWeights, PoolOptions, Reduction, Result, Tensor, Variable,
};
use singlet_tests::{assert_near, options};

/// Far more arguments than any op takes. Each op picks what it needs.
#[derive(Clone, Debug)]
struct Arguments {
    /// Each operand's shape, and its dtype.
    operands: [(Vec<usize>, DType); 3],
    index_shape: Vec<usize>,
    indices: Vec<i32>,
    dims: Vec<isize>,
    sizes: Vec<usize>,
    dim: [isize; 3],
    size: [usize; 6],
    number: f64,
    flag: bool,
}

/// Three operands, and a tensor of indices.
type Operands = [Tensor; 4];
type Call = (&'static str, fn(&Operands, &Arguments) -> Result<Tensor>);

fn first(parts: Vec<Tensor>) -> Result<Tensor> {
    Tensor::cat(&parts[..parts.len().min(2)], 0)
}

fn pooling(a: &Arguments) -> PoolOptions {
    let [kernel, stride, padding, ..] = a.size;
    PoolOptions::new([kernel, 1]).stride([stride, 1]).padding([padding, 0]).ceil_mode(a.flag)
}

fn convolution<const N: usize>(a: &Arguments) -> ConvOptions<N> {
    let [stride, padding, dilation, groups, ..] = a.size;
    ConvOptions::new().stride([stride; N]).padding([padding; N]).dilation([dilation; N]).groups(groups)
}

const CALLS: &[Call] = &[
    ("full", |[x, ..], a| Tensor::full(&a.sizes, a.number, x.dtype(), x.device())),
    ("from_slice", |[x, ..], a| Tensor::from_slice(&a.indices, &a.sizes, x.device())),
    ("eye", |[x, ..], a| Tensor::eye(a.size[0], x.dtype(), x.device())),
    ("normal", |[x, ..], a| Tensor::normal(&a.sizes, 0.0, a.number, x.device())),
    ("randint", |[x, ..], a| Tensor::randint(&a.sizes, a.dim[0] as i32, a.dim[1] as i32, x.device())),
    ("dropout", |[x, ..], a| x.dropout(a.number)),
    ("unary", |[x, ..], _| x.abs()?.sign()?.floor()?.square()?.neg()?.relu()?.gelu()),
    ("clamp", |[x, ..], a| x.clamp(a.number, a.size[0] as f64)),
    ("arithmetic", |[x, y, z, _], _| x.sub(y)?.mul(z)?.maximum(x)),
    ("remainder", |[x, _, _, index], _| x.remainder(index)),
    ("pow", |[x, ..], a| if a.flag { x.pow(a.number) } else { x.pow(a.dim[0] as i32) }),
    ("where", |[x, y, z, _], _| x.select(y, z)),
    ("masked_fill", |[x, y, ..], a| x.masked_fill(y, a.number)),
    ("sum", |[x, ..], a| x.sum(&a.dims[..], a.flag)),
    ("var", |[x, ..], a| x.var(&a.dims[..], a.size[0], a.flag)),
    ("amax", |[x, ..], a| x.amax(&a.dims[..], a.flag)),
    ("argmin", |[x, ..], a| x.argmin(&a.dims[..], a.flag)),
    ("logsumexp", |[x, ..], a| x.logsumexp(&a.dims[..], a.flag)),
    ("cumsum", |[x, ..], a| x.cumsum(a.dim[0])),
    ("softmax", |[x, ..], a| if a.flag { x.softmax(a.dim[0]) } else { x.log_softmax(a.dim[0]) }),
    ("sort", |[x, ..], a| Ok(x.sort(a.dim[0], a.flag)?.0)),
    ("topk", |[x, ..], a| Ok(x.topk(a.size[0], a.dim[0], a.flag)?.0)),
    ("layer_norm", |[x, y, ..], a| x.layer_norm(y.shape(), Some(y), a.flag.then_some(y), 0.1)),
    ("rms_norm", |[x, ..], a| x.rms_norm(&a.sizes, None, 0.1)),
    ("group_norm", |[x, y, ..], a| x.group_norm(a.size[0], a.flag.then_some(y), None, 0.1)),
    ("batch_norm", |[x, y, ..], a| Ok(x.batch_norm(a.flag.then_some(y), None, BatchNormOptions::new())?.0)),
    ("matmul", |[x, y, ..], _| x.matmul(y)),
    ("linear", |[x, y, z, _], a| x.linear(y, a.flag.then_some(z))),
    ("conv1d", |[x, y, z, _], a| x.conv1d(y, a.flag.then_some(z), convolution(a))),
    ("conv2d", |[x, y, ..], a| x.conv2d(if a.flag { x } else { y }, None, convolution(a))),
    ("max_pool2d", |[x, ..], a| x.max_pool2d(pooling(a).dilation([a.size[3], 1]))),
    ("avg_pool2d", |[x, ..], a| x.avg_pool2d(pooling(a), a.size[3] == 1)),
    ("adaptive_avg_pool2d", |[x, ..], a| x.adaptive_avg_pool2d([a.size[0], a.size[1]])),
    ("attention", |[x, y, z, _], a| x.attention(y, z, AttentionOptions::new().causal(a.flag))),
    ("masked attention", |[x, y, ..], a| {
        x.attention(x, x, if a.flag { AttentionOptions::new().mask(y) } else { AttentionOptions::new().bias(y) })
    }),
    ("lstm", |[x, y, ..], a| {
        let input = y.repeat(&[4, 1])?;
        let hidden = if a.flag { input.clone() } else { input.narrow(1, 0, y.size(0)?)? };
        Ok(x.lstm(&LstmWeights { input, hidden, input_bias: None, hidden_bias: None }, LstmOptions::new())?.0)
    }),
    ("reshape", |[x, ..], a| x.reshape(&a.dims)),
    ("expand", |[x, ..], a| x.expand(&a.dims)),
    ("permute", |[x, ..], a| x.permute(&a.dims)),
    ("transpose", |[x, ..], a| x.transpose(a.dim[0], a.dim[1])),
    ("flatten", |[x, ..], a| x.flatten(a.dim[0], a.dim[1])),
    ("squeeze", |[x, ..], a| x.unsqueeze(a.dim[0])?.squeeze(&a.dims[..])),
    ("channels_last", |[x, ..], _| x.channels_last()),
    ("narrow", |[x, ..], a| x.narrow(a.dim[0], a.dim[1], a.size[0])),
    ("slice", |[x, ..], a| x.slice(a.dim[0], a.dim[1], a.dim[2], a.size[0])),
    ("flip", |[x, ..], a| x.flip(&a.dims[..])),
    ("repeat", |[x, ..], a| x.repeat(&a.sizes)),
    ("pad", |[x, ..], a| x.pad(&a.dims, a.number)),
    ("tril", |[x, ..], a| x.tril(a.dim[0])?.triu(a.dim[1])),
    ("cat", |[x, y, ..], a| Tensor::cat(&[x, y, x], a.dim[0])),
    ("stack", |[x, y, ..], a| Tensor::stack(&[x, y], a.dim[0])),
    ("split", |[x, ..], a| first(x.split(a.size[0], a.dim[0])?)),
    ("split_with_sizes", |[x, ..], a| first(x.split_with_sizes(&a.sizes, a.dim[0])?)),
    // An empty axis really is cut into as many parts as are asked for.
    ("chunk", |[x, ..], a| first(x.chunk(if x.is_empty() { a.size[0] % 5 } else { a.size[0] }, a.dim[0])?)),
    ("slice_update", |[x, y, ..], a| x.slice_update(a.dim[0], a.dim[1], y)),
    ("gather", |[x, _, _, index], a| x.gather(a.dim[0], index)),
    ("index_select", |[x, _, _, index], a| x.index_select(a.dim[0], index)),
    ("embedding", |[x, _, _, index], a| x.embedding(index, a.flag.then_some(a.dim[0]))),
    ("one_hot", |[_, _, _, index], a| index.one_hot(a.size[0])),
    ("scatter_add", |[x, y, _, index], a| x.scatter_add(a.dim[0], index, y)),
    ("index_add", |[x, y, _, index], a| x.index_add(a.dim[0], index, y, a.number)),
    ("cross_entropy", |[x, _, _, index], a| {
        x.cross_entropy_with(index, LossOptions::new().ignore_index(a.dim[0] as i32).label_smoothing(a.number))
    }),
    ("nll_loss", |[x, _, _, index], _| x.nll_loss(index, LossOptions::new().reduction(Reduction::None))),
    ("mse_loss", |[x, y, ..], _| x.mse_loss(y, Reduction::Mean)),
];

fn arguments() -> impl Strategy<Value = Arguments> {
    const HUGE: [usize; 6] = [46_341, (1 << 30) - 2, i32::MAX as usize, 1 << 31, 1 << 63, usize::MAX];
    const FAR: [isize; 6] = [isize::MIN, i32::MIN as isize, -7, 1 << 30, i32::MAX as isize, isize::MAX];
    const NUMBERS: [f64; 9] = [0.0, 0.0, 0.25, 0.5, 1.0, -3.0, 1e300, f64::INFINITY, f64::NAN];
    let size = || prop_oneof![5 => Just(1), 5 => 0..4_usize, 1 => select(&HUGE)];
    let dim = || prop_oneof![10 => -2..3_isize, 1 => select(&FAR)];
    let list = prop::collection::vec;
    let shape = || list(select(&[0_usize, 1, 1, 2, 2, 2, 2, 2, 2, 3]), 0..5);
    let operand = || (shape(), prop_oneof![2 => Just(DType::F32), 1 => select(DType::ALL)]);
    let index = prop_oneof![30 => 0..2, 1 => select(&[-1, 2, -100, i32::MIN, i32::MAX])];
    (
        ([operand(), operand(), operand()], shape(), prop::collection::vec(index, 1..4)),
        (prop::collection::vec(dim(), 0..4), prop::collection::vec(size(), 0..4)),
        ([(); 3].map(|()| dim()), [(); 6].map(|()| size()), select(&NUMBERS), any::<bool>()),
    )
        .prop_map(|((operands, index_shape, indices), (dims, sizes), (dim, size, number, flag))| Arguments {
            operands,
            index_shape,
            indices,
            dims,
            sizes,
            dim,
            size,
            number,
            flag,
        })
}

/// The call's result, if it is small enough to read, and its gradients.
fn outcome((_, call): Call, arguments: &Arguments, device: &Device) -> Result<Vec<Tensor>> {
    singlet::manual_seed(0);
    let variables = arguments.operands.each_ref().map(|(shape, dtype)| {
        // Eighths are exact in every floating-point dtype.
        let values: Vec<f32> = (0..shape.iter().product()).map(|at: usize| (at * 11 % 37) as f32 / 8.0 - 2.0).collect();
        Variable::new(Tensor::from_slice(&values, shape, device).unwrap().cast(*dtype))
    });
    let indices = arguments.indices.iter().copied().cycle().take(arguments.index_shape.iter().product());
    let index = Tensor::from_slice(&Vec::from_iter(indices), &arguments.index_shape, device)?;
    // Indices that the host has not seen are checked on the device.
    let index = if arguments.size[5] == 1 { index.add(0)? } else { index };
    let [x, y, z] = variables.each_ref().map(Variable::value);
    let result = call(&[x, y, z, index], arguments)?;

    let gradients = if result.is_tracked() { result.sum(.., false)?.backward()? } else { Default::default() };
    if result.len() > 4096 {
        return Ok(Vec::new());
    }
    let tensors = variables.iter().filter_map(|variable| gradients.get(variable)).chain([result]);
    tensors.map(|tensor| tensor.to_device(&Device::cpu())).collect()
}

#[test]
fn random_arguments_give_the_cpus_result_or_an_error() {
    let limited = options().memory_limit(ByteSize(1 << 20));
    let (device, cpu) =
        (limited.open().unwrap(), limited.device(singlet::Selection::Cpu).fusion(false).open().unwrap());
    // Nothing is compiled on the CPU, so that is where the checks get most of their cases.
    let cases = if device.is_cpu() { 30_000 } else { 80 };
    let config = Config { cases, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() };
    let never_accepted = RefCell::new(BTreeSet::from_iter(CALLS.iter().map(|call| call.0)));
    proptest!(config, |(call in select(CALLS), arguments in arguments())| {
        match [&device, &cpu].map(|device| outcome(call, &arguments, device)) {
            [Ok(got), Ok(want)] => {
                never_accepted.borrow_mut().remove(call.0);
                got.iter().zip(&want).for_each(|(got, want)| assert_near(got, want, 1e-2, call.0));
            }
            [Err(Error::OutOfMemory { .. }), _] | [_, Err(Error::OutOfMemory { .. })] => {}
            [Err(got), Err(want)] => prop_assert!(got == want && !matches!(got, Error::Driver { .. }), "{}", got),
            [got, want] => prop_assert!(false, "{:?}, but the CPU gave {:?}", got, want),
        }
    });
    assert!(!device.is_cpu() || never_accepted.borrow().is_empty(), "{never_accepted:?}");
}

#[test]
fn a_refusal_tells_what_is_needed_from_what_was_given() -> Result<()> {
    let device = singlet_tests::device();
    let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::F32, &device).unwrap();
    let (x, index) = (zeros(&[4, 3]), Tensor::zeros(&[5], DType::I32, &device)?);
    let images = zeros(&[1, 2, 4, 4]);
    for (refused, message) in [
        (x.index_add(0, &index, &zeros(&[5, 2]), 1.0), "needs [5, 3], and got [5, 2]"),
        (x.linear(&zeros(&[6, 3]), Some(&zeros(&[5]))), "needs [6], and got [5]"),
        (images.conv2d(&zeros(&[3, 2, 1, 1]), Some(&zeros(&[2])), ConvOptions::new()), "needs [3], and got [2]"),
        (x.layer_norm(&[3], Some(&zeros(&[4])), None, 1e-5), "needs [3], and got [4]"),
        (x.cross_entropy(&index), "needs [4], and got [5]"),
        (images.embedding(&index, None), "the table needs two axes"),
        (x.index_select(0, &zeros(&[2])), "indices must be integers"),
    ] {
        let error = refused.unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    Ok(())
}
