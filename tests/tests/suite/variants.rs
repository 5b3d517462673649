//! Every kernel variant, forced, against the CPU, writing into the middle of a field of guard values.

use singlet::{ConvOptions, DType, Device, Fallback, LstmState, LstmWeights, Result, Tensor};
use singlet_tests::{assert_near, device, options, sample, skip, skips_cpu};

const GUARD: f64 = -77.0;

/// The variants of the family that runs `op`.
fn variants(op: &str, family: &str) -> Vec<String> {
    let choice =
        device().kernels().unwrap().into_iter().find(|choice| (choice.op, choice.dtype) == (op, DType::F32)).unwrap();
    let picked = choice.kernel.unwrap();
    let (unable, others): (Vec<_>, Vec<_>) = choice
        .passed_over
        .iter()
        .partition(|other| ["it needs", "the device has no"].iter().any(|obstacle| other.reason.starts_with(obstacle)));
    unable.iter().for_each(|other| skip(&format!("{}, since {}", other.kernel, other.reason)));
    let names = picked.split(" + ").chain(others.iter().map(|other| other.kernel));
    names.filter(|name| name.starts_with(family)).map(String::from).collect()
}

/// `result` with guard slices before and after it. Where the op can write into a given range, it writes straight there.
fn guarded(result: Tensor) -> Result<Tensor> {
    let mut shape = result.shape().to_vec();
    shape[0] += 3;
    Tensor::full(&shape, GUARD, result.dtype(), result.device())?.slice_update(0, 1, &result)
}

fn agree_with_cpu(op: &str, family: &str, at_least: usize, cases: impl Fn(&Device) -> Result<Vec<Tensor>>) {
    if skips_cpu(&format!("the {family} variants")) {
        return;
    }
    let run =
        |device: &Device| cases(device).unwrap().into_iter().map(|result| guarded(result).unwrap()).collect::<Vec<_>>();
    let expected = run(&Device::cpu());
    let names = variants(op, family);
    assert!(names.len() >= at_least, "{names:?}");
    for name in names {
        // Cooperative matrices take only the cases in f16.
        let policy = if name.contains("cooperative") { Fallback::Allow } else { Fallback::Deny };
        let forced = options().only_kernel(&name).fallback(policy).open().unwrap();
        for (case, (got, want)) in run(&forced).iter().zip(&expected).enumerate() {
            assert_near(got, want, if got.dtype().is_half() { 1e-2 } else { 2e-5 }, &format!("{name}, case {case}"));
        }
        assert!(forced.report().fallbacks.iter().all(|fallback| fallback.dtype != DType::F16), "{name}");
    }
}

#[test]
fn matmul_variants() {
    agree_with_cpu("matmul", "matmul", 6, |device| {
        let ragged = sample(&[2, 37, 45], 1, device).matmul(&sample(&[2, 70, 45], 2, device).transpose(1, 2)?)?;
        let [left, right] =
            [(3, [19, 131]), (4, [19, 66])].map(|(seed, shape)| sample(&shape, seed, device).cast(DType::BF16));
        let with_epilogue =
            left.transpose(0, 1)?.linear(&right.transpose(0, 1)?, Some(&sample(&[66], 5, device)))?.relu()?;
        let aligned =
            sample(&[72, 40], 6, device).cast(DType::F16).matmul(&sample(&[40, 68], 7, device).cast(DType::F16))?;
        let windows =
            sample(&[2, 3, 9, 8], 8, device).conv2d(&sample(&[5, 3, 3, 2], 9, device), None, ConvOptions::new())?;
        let (input, hidden) = (sample(&[4 * 11, 3], 10, device), sample(&[4 * 11, 11], 11, device));
        let state = LstmState { hidden: sample(&[7, 11], 12, device), cell: sample(&[7, 11], 13, device) };
        let weights = LstmWeights { input, hidden, input_bias: None, hidden_bias: None };
        let four_products = sample(&[7, 3], 14, device).lstm_cell(&weights, Some(&state))?.hidden;
        // Both factors lie the other way round from those of `aligned`.
        let [left, right] =
            [(15, [40, 72]), (16, [68, 40])].map(|(seed, shape)| sample(&shape, seed, device).cast(DType::F16));
        let turned = left.transpose(0, 1)?.matmul(&right.transpose(0, 1)?)?;
        let mut cases = vec![with_epilogue, aligned, ragged, windows, four_products, turned];
        // Each case is a dozen large shaders. The last four differ only in their hooks, so one adapter is enough.
        cases.truncate(if singlet_tests::has_every_feature() { 6 } else { 2 });
        Ok(cases)
    });
}

#[test]
fn row_variants() {
    agree_with_cpu("sum", "rows", 4, |device| {
        let x = sample(&[37, 3, 302], 1, device);
        Ok(vec![
            x.softmax(-1)?,
            x.cast(DType::F16).softmax(-1)?,
            x.amax(0, false)?,
            x.sum([0, 2], false)?,
            x.argmin(-1, false)?,
        ])
    });
}

#[test]
fn map_variants() {
    agree_with_cpu("add", "map", 2, |device| {
        let (x, y) = (sample(&[5, 7, 1031], 1, device), sample(&[7, 1], 2, device));
        let even = sample(&[9, 6], 3, device);
        Ok(vec![
            x.flip(-1)?.mul(&y)?.tanh()?,
            x.add(&y)?.cast(DType::F16),
            even.cast(DType::BF16),
            even.narrow(1, 2, 1)?.neg()?,
        ])
    });
}

#[test]
fn gather_variants() {
    agree_with_cpu("gather", "gather", 2, |device| {
        let index = Tensor::from_slice(&[4, 0, 4, 10, 2], &[5], device)?;
        let table = sample(&[11, 777], 1, device);
        Ok(vec![table.index_select(0, &index)?, table.cast(DType::F16).index_select(1, &index)?])
    });
}

#[test]
fn scatter_variants() {
    agree_with_cpu("scatter_add", "scatter", 1, |device| {
        // The first and the last row are named by no index, and guard those that are.
        let index = Tensor::from_slice(&[4, 1, 4, 9, 4], &[5], device)?;
        Ok(vec![sample(&[11, 77], 1, device).index_add(0, &index, &sample(&[5, 77], 2, device), 1.0)?])
    });
}
