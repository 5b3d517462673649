//! Every kernel variant, forced, against the CPU, writing into the middle of a field of guard values.

use singlet::{ConvOptions, DType, Device, Fallback, LstmState, LstmWeights, Result, Tensor};
use singlet_tests::{assert_near, device, has_every_feature, options, sample, skip, skip_part, skips_cpu};

const GUARD: f64 = -77.0;

/// The variants of the family that runs `op`, whether or not the device can run them.
fn variants(op: &str, family: &str) -> Vec<String> {
    let choice =
        device().kernels().unwrap().into_iter().find(|choice| (choice.op, choice.dtype) == (op, DType::F32)).unwrap();
    let picked = choice.kernel.unwrap();
    let names = picked.split(" + ").chain(choice.passed_over.iter().map(|other| other.kernel));
    names.filter(|name| name.starts_with(family)).map(String::from).collect()
}

/// Whether `device` runs `op` with this variant in some dtype.
fn picks(device: &Device, op: &str, variant: &str) -> bool {
    let choices = device.kernels().unwrap().into_iter().filter(|choice| choice.op == op);
    choices.filter_map(|choice| choice.kernel).any(|picked| picked.split(" + ").any(|name| name == variant))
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
    let mut tested = Vec::new();
    for name in variants(op, family) {
        // Cooperative matrices take only the cases in f16.
        let policy = if name.contains("cooperative") { Fallback::Allow } else { Fallback::Deny };
        let forced = options().only_kernel(&name).fallback(policy).open().unwrap();
        if !picks(&forced, op, &name) {
            skip_part(&format!("{name}, which this device cannot run"));
            continue;
        }
        for (case, (got, want)) in run(&forced).iter().zip(&expected).enumerate() {
            assert_near(got, want, if got.dtype().is_half() { 1e-2 } else { 2e-5 }, &format!("{name}, case {case}"));
        }
        assert!(forced.report().fallbacks.iter().all(|fallback| fallback.dtype != DType::F16), "{name}");
        tested.push(name);
    }
    assert!(tested.len() >= at_least, "{tested:?}");
}

#[test]
fn matmul_variants() {
    agree_with_cpu("matmul", "matmul", 6, |device| {
        let [left, right] =
            [(3, [19, 131]), (4, [19, 66])].map(|(seed, shape)| sample(&shape, seed, device).cast(DType::BF16));
        let with_epilogue =
            left.transpose(0, 1)?.linear(&right.transpose(0, 1)?, Some(&sample(&[66], 5, device)))?.relu()?;
        let aligned =
            sample(&[72, 40], 6, device).cast(DType::F16).matmul(&sample(&[40, 68], 7, device).cast(DType::F16))?;
        Ok(vec![with_epilogue, aligned])
    });
}

#[test]
fn matmul_variants_with_other_layouts() {
    // Each case is a dozen large shaders. These differ from those above only in their hooks, so one adapter is enough.
    if !has_every_feature() {
        return skip("the matmul variants with other layouts, which are run on an adapter with every feature");
    }
    agree_with_cpu("matmul", "matmul", 6, |device| {
        let ragged = sample(&[2, 37, 45], 1, device).matmul(&sample(&[2, 70, 45], 2, device).transpose(1, 2)?)?;
        let windows =
            sample(&[2, 3, 9, 8], 8, device).conv2d(&sample(&[5, 3, 3, 2], 9, device), None, ConvOptions::new())?;
        let (input, hidden) = (sample(&[4 * 11, 3], 10, device), sample(&[4 * 11, 11], 11, device));
        let state = LstmState { hidden: sample(&[7, 11], 12, device), cell: sample(&[7, 11], 13, device) };
        let weights = LstmWeights { input, hidden, input_bias: None, hidden_bias: None };
        let four_products = sample(&[7, 3], 14, device).lstm_cell(&weights, Some(&state))?.hidden;
        // Both factors lie the other way round from those of `aligned` above.
        let [left, right] =
            [(15, [40, 72]), (16, [68, 40])].map(|(seed, shape)| sample(&shape, seed, device).cast(DType::F16));
        let turned = left.transpose(0, 1)?.matmul(&right.transpose(0, 1)?)?;
        Ok(vec![ragged, windows, four_products, turned])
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
