//! Tensors above the limits on a binding, a buffer and a dispatch, which are lowered to a few kilobytes here.

use std::num::NonZeroU32;

use singlet::optim::{AdamW, Optimizer, Sgd};
use singlet::{
    AttentionOptions, BatchNormOptions, ByteSize, ConvOptions, DType, Device, Error, Fallback, LstmOptions,
    LstmWeights, PoolOptions, Result, Tensor, Variable,
};
use singlet_tests::{assert_near, device, options, sample, skips_cpu};

/// Three buffers and a part of a fourth. Half of it is still more than a binding.
const SHAPE: [usize; 2] = [72, 90];

/// A function of two tensors of that shape.
type Case = (&'static str, fn(&Tensor, &Tensor) -> Result<Tensor>);

fn small(fallback: Fallback) -> Device {
    let limited = options().size_limits(ByteSize(4 << 10), ByteSize(8 << 10)).fallback(fallback);
    limited.dispatch_limit(NonZeroU32::new(16).unwrap()).open().unwrap()
}

/// Positions all over an axis of this size, some of them twice.
fn indices(count: usize, size: usize, device: &Device) -> Result<Tensor> {
    Tensor::from_slice(&(0..count).map(|at| at * at * 7 % size).collect::<Vec<_>>(), &[count], device)
}

fn agree_with_cpu(test: &str, fallback: Fallback, cases: &[Case]) {
    if skips_cpu(test) {
        return;
    }
    let device = small(fallback);
    for (name, function) in cases {
        let run = |device: &Device| -> Result<Vec<Tensor>> {
            let inputs = [1, 2].map(|seed| Variable::new(sample(&SHAPE, seed, device)));
            let output = function(&inputs[0].value(), &inputs[1].value())?;
            let loss = output.mul(sample(output.shape(), 3, device))?.sum(.., false)?;
            let gradients = if loss.is_tracked() { loss.backward()? } else { Default::default() };
            let results: Vec<_> = inputs.iter().filter_map(|input| gradients.get(input)).chain([output]).collect();
            drop((loss, gradients));
            Tensor::materialize(&Vec::from_iter(&results)).map(|()| results)
        };
        let [got, want] = [&device, &Device::cpu()].map(|device| run(device).unwrap_or_else(|e| panic!("{name}: {e}")));
        got.iter().zip(&want).for_each(|(got, want)| assert_near(got, want, 1e-4, name));
    }
}

#[test]
fn pointwise_ops_and_reductions_stay_on_the_device() {
    agree_with_cpu(
        "split kernels",
        Fallback::Deny,
        &[
            ("pointwise", |x, y| x.flip(0)?.mul(y.reshape([90, 72])?.transpose(0, 1)?)),
            ("half", |x, _| Ok(x.detach().narrow(1, 1, 89)?.cast(DType::BF16))),
            ("sum", |x, _| x.sum(.., false)),
            ("rows and columns", |x, y| x.add(y.reshape([90, 72])?.transpose(0, 1)?)?.sum(1, false)),
            ("softmax of columns", |x, _| x.softmax(0)),
        ],
    );
}

#[test]
fn so_do_products_lookups_and_losses() {
    agree_with_cpu(
        "split kernels",
        Fallback::Deny,
        &[
            ("matmul", |x, y| x.linear(y, None)),
            ("embedding", |x, _| x.embedding(&indices(50, 72, x.device())?, None)),
            ("long rows of logits", |x, _| x.reshape([3, -1])?.cross_entropy(&indices(3, 2160, x.device())?)),
        ],
    );
}

#[test]
fn so_do_the_optimizers_and_a_repeated_step_makes_no_buffer() -> Result<()> {
    if skips_cpu("split kernels") {
        return Ok(());
    }
    let train = |device: &Device| -> Result<(Tensor, Vec<u64>)> {
        let weights = Variable::new(sample(&SHAPE, 1, device));
        let mut adam = AdamW::new([weights.clone()]).eps(1e-3);
        let mut sgd = Sgd::new([weights.clone()]).momentum(0.9).learning_rate(0.1);
        let mut buffers = Vec::new();
        for _ in 0..4 {
            for optimizer in [&mut adam as &mut dyn Optimizer, &mut sgd] {
                let mut gradients = weights.value().square()?.sum(.., false)?.backward()?;
                gradients.clip_norm(10.0).map(drop)?;
                optimizer.step(&gradients)?;
            }
            device.synchronize()?;
            buffers.push(device.report().buffers);
        }
        Ok((weights.value(), buffers))
    };
    let (weights, buffers) = train(&small(Fallback::Deny))?;
    assert_near(&weights, &train(&Device::cpu())?.0, 1e-5, "the weights");
    assert_eq!(buffers[2], buffers[3]);
    Ok(())
}

#[test]
fn a_shape_that_overflows_or_cannot_fit_is_an_error() -> Result<()> {
    let one = Tensor::ones(&[1, 1], DType::F32, &device())?;
    for shape in [[usize::MAX, 2], [1 << 32, 1 << 32], [1 << 16, 1 << 15], [0, usize::MAX]] {
        let outcomes = [Tensor::zeros(&shape, DType::F32, &device()), one.expand(shape), one.repeat(&shape)];
        assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Argument { .. }))), "{shape:?}");
    }
    let (column, row) = (one.expand([1 << 16, 1])?, one.expand([1, 1 << 16])?);
    assert!(column.add(&row).is_err() && column.matmul(&row).is_err());

    let limited = options().memory_limit(ByteSize(1 << 30)).open()?;
    let huge = Tensor::arange(i32::MAX as usize, &limited)?.cast(DType::F32);
    assert!(matches!(huge.to_vec::<f32>(), Err(Error::OutOfMemory { .. })));
    Ok(())
}

mod long {
    use super::*;

    fn image(x: &Tensor) -> Result<Tensor> {
        x.reshape([2, 6, 18, 30])
    }

    fn filters(y: &Tensor) -> Result<Tensor> {
        y.reshape([-1, 6, 3, 3])?.narrow(0, 0, 20)
    }

    fn lstm(x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let weights =
            LstmWeights { input: y.clone(), hidden: y.narrow(1, 0, 18)?, input_bias: None, hidden_bias: None };
        Ok(x.reshape([3, 24, 90])?.mul(0.1)?.lstm(&weights, LstmOptions::new())?.0)
    }

    #[test]
    #[ignore = "compiles hundreds of shaders"]
    fn every_other_family_gives_the_right_answer() {
        agree_with_cpu(
            "split kernels",
            Fallback::Allow,
            &[
                ("f64", |x, y| x.cast(DType::F64).mul(y)?.tanh()?.sum(0, false)),
                ("dropout", |x, _| {
                    singlet::manual_seed(1);
                    x.dropout(0.5)
                }),
                ("amax", |x, _| x.amax(0, false)),
                ("argmax", |x, _| x.argmax(.., false)),
                ("var", |x, _| x.var(.., 1, false)),
                ("cumsum", |x, _| x.cumsum(0)),
                ("topk", |x, _| Ok(x.topk(3, 0, true)?.0)),
                ("layer_norm", |x, y| x.layer_norm(&SHAPE, Some(y), None, 1e-5)),
                ("group_norm", |x, _| image(x)?.group_norm(2, None, None, 1e-5)),
                ("batch_norm", |x, _| Ok(image(x)?.batch_norm(None, None, BatchNormOptions::new())?.0)),
                ("conv2d", |x, y| image(x)?.conv2d(&filters(y)?, None, ConvOptions::new().padding([1, 1]))),
                ("channels last", |x, y| {
                    image(x)?.channels_last()?.conv2d(&filters(y)?, None, ConvOptions::new().stride([2, 2]))
                }),
                ("max_pool2d", |x, _| image(x)?.max_pool2d(PoolOptions::new([3, 3]).stride([2, 2]).padding([1, 1]))),
                ("avg_pool2d", |x, _| image(x)?.avg_pool2d(PoolOptions::new([2, 3]), true)),
                ("adaptive_avg_pool2d", |x, _| image(x)?.adaptive_avg_pool2d([5, 7])),
                ("attention", |x, y| x.attention(y, y, AttentionOptions::new().causal(true))),
                ("lstm", lstm),
                ("cat", |x, y| Tensor::cat(&[x, y, x], 1)),
                ("pad", |x, _| x.pad(&[3, -1, 2, 2], 0.5)?.tril(4)),
                ("slice_update", |x, y| x.slice_update(1, 7, &y.narrow(1, 0, 50)?)),
                ("index_select", |x, _| x.index_select(1, &indices(100, 90, x.device())?)),
                ("gather", |x, _| x.gather(0, &indices(6480, 72, x.device())?.reshape(SHAPE)?)),
                ("scatter_add", |x, y| x.scatter_add(0, &indices(6480, 72, x.device())?.reshape(SHAPE)?, y)),
            ],
        );
    }
}
