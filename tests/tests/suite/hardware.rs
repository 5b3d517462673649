//! The kernels and the schedules that only hardware gets, against the CPU's own plan.

use singlet::{
    AttentionOptions, Card, ConvOptions, DType, Device, DeviceOptions, Error, Fallback, KernelTime, PoolOptions,
    Result, Tensor, Variable, autocast, manual_seed,
};
use singlet_diagnostics::check::Check;
use singlet_tests::{assert_near, device, has_every_feature, options, sample, skip, skips_cpu};

/// The options of the device under test, planned for `card`. `None` on all drivers but one, since the shaders are large.
fn planned_for(card: Card, what: &str) -> Option<DeviceOptions> {
    if !device().is_cpu() && !has_every_feature() {
        skip(&format!("{what}, which one driver is enough for"));
        return None;
    }
    Some(options().plan_for(card).fallback(Fallback::Deny))
}

/// Checks a function's result and its inputs' gradients against the CPU's, and returns the kernels that ran.
fn compare(
    device: &Device,
    shapes: &[&[usize]],
    tolerance: f64,
    function: impl Fn(&[Tensor]) -> Result<Tensor>,
) -> Result<Vec<KernelTime>> {
    let outcomes = |device: &Device| {
        let inputs: Vec<_> =
            shapes.iter().zip(1..).map(|(shape, seed)| Variable::new(sample(shape, seed, device))).collect();
        manual_seed(7);
        let output = function(&Vec::from_iter(inputs.iter().map(Variable::value)))?;
        let gradients = output.mul(sample(output.shape(), 9, device))?.sum(.., false)?.backward()?;
        let all: Vec<_> =
            [output].into_iter().chain(inputs.iter().map(|input| gradients.get(input).unwrap())).collect();
        Tensor::materialize(&Vec::from_iter(&all)).map(|()| all)
    };
    let (found, kernels) = device.time_kernels(|| outcomes(device))?;
    for (at, (found, expected)) in found?.iter().zip(outcomes(&Device::cpu())?).enumerate() {
        assert_near(found, &expected, tolerance, &format!("result {at} of {shapes:?}"));
    }
    Ok(kernels)
}

fn dispatches_of(family: &str, kernels: &[KernelTime]) -> u64 {
    kernels.iter().filter(|kernel| kernel.family == family).map(|kernel| kernel.dispatches).sum()
}

/// The dispatches that only copy or fill.
fn copies(kernels: &[KernelTime]) -> u64 {
    let is_copy = |kernel: &&KernelTime| kernel.family == "map" && kernel.ops.iter().all(|&op| op == "cast");
    kernels.iter().filter(is_copy).map(|kernel| kernel.dispatches).sum()
}

#[test]
fn flash_attention_takes_every_option_and_is_split_for_the_watchdog() -> Result<()> {
    let Some(options) = planned_for(Card::Rdna2, "flash attention") else { return Ok(()) };
    // Grouped queries, and a bias that the samples share. The first query sees no key.
    let shapes: [&[usize]; 4] = [&[2, 2, 3, 70, 9], &[2, 2, 1, 83, 9], &[2, 2, 1, 83, 5], &[2, 3, 70, 83]];
    let attend = |inputs: &[Tensor]| {
        let is_seen = Tensor::arange(83, inputs[0].device())?.remainder(7)?.gt(0)?;
        let options = AttentionOptions::new().causal(true).dropout(0.25).mask(&is_seen).bias(&inputs[3]);
        inputs[0].attention(&inputs[1], &inputs[2], options)
    };
    let kernels = compare(&options.clone().open()?, &shapes, 2e-5, attend)?;
    assert_eq!([dispatches_of("attention", &kernels), dispatches_of("matmul", &kernels)], [4, 0]);
    let kernels = compare(&options.submission_limit(1 << 19).open()?, &shapes, 2e-5, attend)?;
    assert!(device().is_cpu() || dispatches_of("attention", &kernels) >= 12, "only a GPU has a watchdog");
    Ok(())
}

#[test]
fn flash_attention_keeps_the_layout_of_split_heads_in_bf16() -> Result<()> {
    let Some(options) = planned_for(Card::Rdna2, "flash attention") else { return Ok(()) };
    let kernels = compare(&options.open()?, &[&[2, 20, 2, 72], &[2, 1, 1, 20]], 3e-2, |inputs| {
        let heads = inputs[0].transpose(1, 2)?;
        let attended =
            autocast(DType::BF16, || heads.attention(&heads, &heads, AttentionOptions::new().bias(&inputs[1])))?;
        assert_eq!(attended.transpose(1, 2)?.strides(), inputs[0].strides());
        Ok(attended)
    })?;
    assert_eq!(dispatches_of("attention", &kernels), 3, "this bias has its gradient from the definition");
    Ok(())
}

#[test]
fn attention_takes_its_definition_where_its_kernels_cannot_run() -> Result<()> {
    let Some(options) = planned_for(Card::Rdna2, "flash attention").filter(|_| !skips_cpu("the registry")) else {
        return Ok(());
    };
    let attend = |x: &[Tensor]| x[0].attention(&x[0], &x[0], AttentionOptions::new());
    let kernels = compare(&options.without_kernel("attention").open()?, &[&[20, 4]], 2e-5, attend)?;
    assert!(dispatches_of("attention", &kernels) == 0 && dispatches_of("matmul", &kernels) > 0);
    Ok(())
}

#[test]
fn a_convolution_pads_by_masking_its_loads() -> Result<()> {
    let Some(options) = planned_for(Card::A770, "masked loads") else { return Ok(()) };
    let device = options.open()?;
    let cases = [
        (ConvOptions::new().padding([1; 2]), [2, 4, 17, 16], false),
        (ConvOptions::new().padding([2; 2]).stride([2; 2]), [2, 4, 9, 7], true),
        (ConvOptions::new().padding([3; 2]).dilation([2; 2]), [1, 4, 1, 5], false),
    ];
    for (options, shape, is_channels_last) in cases {
        let kernels = compare(&device, &[&shape, &[12, 4, 3, 3]], 2e-5, |inputs| match is_channels_last {
            true => inputs[0].channels_last()?.conv2d(&inputs[1].channels_last()?, None, options),
            false => inputs[0].conv2d(&inputs[1], None, options),
        })?;
        assert!(is_channels_last || copies(&kernels) == 0, "{kernels:?}");
    }
    Ok(())
}

#[test]
fn pooling_pads_by_dropping_what_it_loads() -> Result<()> {
    let Some(options) = planned_for(Card::A770, "clamped loads") else { return Ok(()) };
    let (device, padded) = (options.open()?, PoolOptions::new([3; 2]).padding([1; 2]));
    let shape: &[&[usize]] = &[&[2, 3, 12, 12]];
    assert_eq!(copies(&compare(&device, shape, 1e-6, |x| x[0].max_pool2d(padded.stride([2; 2])))?), 0);
    assert_eq!(copies(&compare(&device, shape, 1e-6, |x| x[0].avg_pool2d(padded.stride([1; 2]), false))?), 0);
    // The plan does not know where a slice lies in its array, so that is padded as a copy.
    compare(&device, shape, 1e-6, |x| x[0].narrow(3, 1, 10)?.max_pool2d(padded)).map(drop)
}

#[test]
fn a_depthwise_convolution_needs_no_product() -> Result<()> {
    let Some(options) = planned_for(Card::A770, "depthwise convolution") else { return Ok(()) };
    let device = options.open()?;
    for (stride, is_channels_last) in [(1, true), (2, false)] {
        let kernels = compare(&device, &[&[2, 6, 9, 8], &[6, 1, 3, 3]], 2e-5, |inputs| {
            let x = if is_channels_last { inputs[0].channels_last()? } else { inputs[0].clone() };
            x.conv2d(&inputs[1], None, ConvOptions::new().groups(6).padding([1; 2]).stride([stride; 2]))
        })?;
        assert_eq!(dispatches_of("matmul", &kernels), 0);
        assert!(stride > 1 || copies(&kernels) <= 2, "only the changes of layout copy: {kernels:?}");
    }
    Ok(())
}

#[test]
fn the_gradient_of_a_small_table_with_many_lookups_is_a_sum() -> Result<()> {
    let Some(options) = planned_for(Card::H100, "a scatter as a sum") else { return Ok(()) };
    let kernels = compare(&options.open()?, &[&[32, 3]], 1e-4, |inputs| {
        let buckets = Tensor::arange(70 * 70, inputs[0].device())?.mul(7)?.remainder(31)?;
        inputs[0].embedding(&buckets.reshape([70, 70])?, None)
    })?;
    assert_eq!(dispatches_of("scatter_add", &kernels), 0);
    Ok(())
}

#[test]
fn bf16_goes_through_matrices_of_f16_at_any_magnitude() -> Result<()> {
    if !device().is_cpu() {
        skip("the rescaling of bf16, which is the same on every device and needs a large product");
        return Ok(());
    }
    let planned = options().plan_for(Card::H100).open()?;
    for magnitude in [1e-30, 1.0, 1e30] {
        let product = |device: &Device| {
            // The rows fall off to a millionth, and one has an infinity.
            let sizes = Tensor::arange(1024, device)?.mul(-0.0135)?.exp()?.mul(magnitude)?.unsqueeze(1)?;
            let infinity = Tensor::full(&[1, 512], f64::INFINITY, DType::F32, device)?;
            let left = sample(&[1024, 512], 1, device).mul(&sizes)?.slice_update(0, 3, &infinity)?;
            left.cast(DType::BF16).matmul(&sample(&[512, 1024], 2, device).abs()?.cast(DType::BF16))?.div(&sizes)
        };
        assert_near(&product(&planned)?, &product(&Device::cpu())?, 8e-3, &format!("at {magnitude}"));
    }
    assert_eq!(Vec::from_iter(planned.report().matmul_flops.into_keys()), [DType::F16]);
    Ok(())
}

#[test]
fn a_pass_that_is_cut_short_loses_the_device() -> Result<()> {
    if skips_cpu("the marker") {
        return Ok(());
    }
    let read = |options: DeviceOptions| sample(&[4], 1, &options.plan_for(Card::M1).open()?).neg()?.to_vec::<f32>();
    read(options())?;
    let outcome = read(options().patch_kernel("marker", |text| text.replace("+= 1u", "+= 0u")));
    assert!(matches!(&outcome, Err(Error::DeviceLost { reason, .. }) if reason.contains("cut short")), "{outcome:?}");
    Ok(())
}

/// A variant, a way to break one path through it, and work that takes that path.
type Breakage = (&'static str, fn(&str) -> String, fn(&Device) -> Result<Tensor>);

fn product(left: [usize; 2], right: [usize; 2], turns: [bool; 2], device: &Device) -> Result<Tensor> {
    let factor = |[rows, columns]: [usize; 2], is_turned: bool| match is_turned {
        true => sample(&[columns, rows], 1, device).transpose(0, 1),
        false => Ok(sample(&[rows, columns], 2, device)),
    };
    factor(left, turns[0])?.matmul(&factor(right, turns[1])?)
}

const TILED: &str = "matmul-workgroup-64";
const BREAKAGES: [Breakage; 11] = [
    (
        TILED,
        |text| text.replace("return packed;", "return packed.xxzw;"),
        |device| product([64, 64], [64, 64], [false, true], device),
    ),
    (TILED, |text| text.replace("rhs(at[3])", "rhs(at[2])"), |device| product([63, 61], [61, 65], [false; 2], device)),
    (
        TILED,
        |text| text.replace("select(left[k][r]", "select(left[r][k]"),
        |device| product([64, 64], [64, 64], [true, false], device),
    ),
    (
        TILED,
        |text| text.replace("right[c + 3u][k]", "right[c][k]"),
        |device| product([63, 61], [61, 65], [false, true], device),
    ),
    (
        TILED,
        |text| text.replace("(at.y < ", "(at.y <= "),
        |device| {
            sample(&[1, 3, 20, 20], 1, device).conv2d(
                &sample(&[50, 3, 3, 3], 2, device),
                None,
                ConvOptions::new().padding([1; 2]),
            )
        },
    ),
    (
        "map-short-runs",
        |text| text.replace("if part == 3u", "if part == 2u"),
        |device| sample(&[4096], 1, device).neg(),
    ),
    (
        "map-short-runs",
        |text| text.replace("maximum_f32(", "max("),
        |device| sample(&[7], 1, device).sqrt()?.maximum(0.5),
    ),
    (
        "map-short-runs",
        |text| text.replace("0xffffu << shift", "0xfffu << shift"),
        |device| Ok(sample(&[7], 1, device).cast(DType::F16)),
    ),
    ("rows-32-shuffled", |text| text.replace(")[w]", ")[0]"), |device| sample(&[8, 512], 1, device).sum(1, false)),
    (
        "rows-serial",
        |text| text.replace(") * 1u - 1u)", ") / 2u)"),
        |device| sample(&[1, 2, 9, 9], 1, device).avg_pool2d(PoolOptions::new([3; 2]).padding([1; 2]), true),
    ),
    (
        "matmul-cooperative-8",
        |text| text.replace("half == 1u", "half == 2u"),
        |device| autocast(DType::F16, || product([64, 64], [64, 64], [false, true], device)),
    ),
];

#[test]
#[ignore = "compiles many shaders"]
fn each_broken_path_is_caught_at_first_use_and_by_check() -> Result<()> {
    let Some(options) = planned_for(Card::H100, "broken paths").filter(|_| !skips_cpu("broken paths")) else {
        return Ok(());
    };
    let cache = tempfile::tempdir().unwrap();
    for (at, (variant, patch, work)) in BREAKAGES.into_iter().enumerate() {
        let broken = options.clone().only_kernel(variant).patch_kernel(variant, patch).cache(cache.path());
        let device = broken.fallback(Fallback::Allow).open()?;
        assert_near(&work(&device)?, &work(&Device::cpu())?, 1e-5, &format!("breakage {at}"));
        let report = device.report();
        let failed_trial =
            report.fallbacks.iter().any(|fallback| fallback.reason.contains("none of its kernels works"));
        assert!(failed_trial, "breakage {at} was not met: {report}");

        let mut trials = device.trials().into_iter().filter(|trial| trial.name().starts_with(variant));
        assert!(trials.any(|trial| device.run_trial(trial).unwrap().is_some()), "check misses breakage {at}");
    }
    let (dtypes, device) = ([DType::F32], options.open()?);
    let cases_alone = Check::new(&[], &dtypes, None).unwrap().runs(&Device::cpu());
    assert!(Check::new(&[], &dtypes, None).unwrap().runs(&device) > cases_alone + 50);
    Ok(())
}

#[test]
fn a_strided_convolution_has_the_gradient_of_its_windows() -> Result<()> {
    if !device().is_cpu() {
        skip("every stride of a convolution, whose schedule is the same on every device");
        return Ok(());
    }
    let devices = [device().clone(), options().plan_for(Card::H100).open()?];
    for case in 0..400_usize {
        let pick =
            |salt: usize, most: usize| (case * 2_654_435_761 + salt * salt * 40_503 * (case + 1)) % 1_000_003 % most;
        let (side, stride, dilation, padding) = (1 + pick(1, 5), 1 + pick(2, 5), 1 + pick(3, 3), pick(4, 4));
        let (groups, size) =
            (1 + pick(5, 2), ((side - 1) * dilation + 1 + pick(6, 20)).saturating_sub(2 * padding).max(1));
        let (device, channels) = (&devices[case % 2], groups * (1 + pick(7, 2)));
        let x = Variable::new(sample(&[2, channels, size, size + 1], 1, device));
        let weight = sample(&[channels, channels / groups, side, side], 2, device);
        let options =
            ConvOptions::new().stride([stride; 2]).dilation([dilation; 2]).padding([padding; 2]).groups(groups);
        let convolve = |x: Tensor| if pick(8, 2) == 0 { x } else { x.channels_last()? }.conv2d(&weight, None, options);

        // A convolution is linear, so its gradient times any input is the weighted sum of that input's result.
        let y = convolve(x.value())?;
        let (weights, probe) = (sample(y.shape(), 3, device), sample(x.value().shape(), 4, device));
        let gradient = y.mul(&weights)?.sum(.., false)?.backward()?.get(&x).unwrap();
        let [found, expected] =
            [gradient.mul(&probe)?, convolve(probe)?.mul(&weights)?].map(|it| it.sum(.., false)?.item::<f32>());
        let (found, expected) = (found?, expected?);
        assert!(
            (found - expected).abs() < 1e-3 * (1.0 + expected.abs()),
            "{options:?} on {size}: {found} is not {expected}"
        );
    }
    Ok(())
}
