//! What laziness, fusion, reuse and caching must deliver, as counts.

use singlet::nn::{Linear, Module};
use singlet::optim::{AdamW, Optimizer};
use singlet::{AttentionOptions, ByteSize, DType, Device, Error, Fallback, Result, Selection, Tensor, Variable};
use singlet_tests::{assert_near, device, options, sample, skips_cpu};

fn dispatches(device: &Device, work: impl FnOnce() -> Result<Tensor>) -> u64 {
    let before = device.report().dispatches;
    Tensor::materialize(&[&work().unwrap()]).unwrap();
    device.report().dispatches - before
}

#[test]
fn errors_come_at_the_call_and_work_at_the_read() -> Result<()> {
    let device = options().open()?;
    let (a, b) = (sample(&[2, 3], 1, &device), sample(&[4], 2, &device));
    assert_eq!(a.add(&b).unwrap_err().to_string(), "`add` of f32[2, 3] and f32[4]: the shapes do not broadcast");
    assert!(a.matmul(&a).unwrap_err().to_string().contains("the inner sizes 3 and 2 differ"));
    assert!(a.add(sample(&[3], 3, &singlet_tests::device())).unwrap_err().to_string().contains("two devices"));

    let (wanted, _unwanted) = (a.exp()?, b.tanh()?);
    assert_eq!(device.report().dispatches, 0);
    wanted.to_vec::<f32>()?;
    wanted.to_vec::<f32>()?;
    assert_eq!(device.report().dispatches, 1);
    Ok(())
}

#[test]
fn chains_rows_and_epilogues_are_one_kernel_each() -> Result<()> {
    let device = options().open()?;
    let (x, weight, bias) = (sample(&[4, 6, 8], 1, &device), sample(&[8, 8], 2, &device), sample(&[8], 3, &device));
    assert_eq!(dispatches(&device, || x.transpose(0, 2)?.gelu_tanh()?.mul(2.0)?.dropout(0.1)), 1);
    assert_eq!(dispatches(&device, || x.add(&bias)?.softmax(-1)), 1);
    assert_eq!(dispatches(&device, || x.layer_norm(&[8], Some(&bias), None, 1e-5)), 1);
    assert_eq!(dispatches(&device, || x.linear(&weight, Some(&bias))?.relu()), 1);
    assert_eq!(dispatches(&device, || x.argmax(1, false)), 1);
    assert_eq!(dispatches(&device, || x.transpose(0, 1)?.narrow(2, 1, 3)?.unsqueeze(0)?.expand([5, -1, -1, -1])), 0);
    Ok(())
}

#[test]
fn a_map_shares_the_pass_of_a_row_kernel_over_the_same_array() -> Result<()> {
    let results = |device: &Device| {
        let x = sample(&[6, 40], 1, device);
        let results = [x.square()?.sum(1, false)?.amin(0, false)?, x.tanh()?, x.amax(0, false)?];
        Tensor::materialize(&results.each_ref())?;
        Ok::<_, Error>((results, device.report().dispatches))
    };
    let (fused, dispatches) = results(&options().open()?)?;
    assert_eq!(dispatches, 3, "the minimum needs all the sums, and the maximum walks the array another way");
    for (fused, plain) in fused.iter().zip(results(&options().device(Selection::Cpu).fusion(false).open()?)?.0) {
        assert_near(fused, &plain, 1e-6, "a shared pass");
    }
    Ok(())
}

#[test]
fn autocast_keeps_no_copy_of_a_weight_for_the_backward_pass() -> Result<()> {
    let device = options().open()?;
    let (layer, x) = (Linear::without_bias(64, 64, &device)?, Variable::new(sample(&[1, 64], 1, &device)));
    singlet::autocast(DType::BF16, || layer.forward(&x.value())?.sum(.., false))?.backward()?;
    assert_eq!(device.report().peak_activation_bytes, 64 * 2, "only the input, in bf16");
    Ok(())
}

#[test]
fn a_repeated_step_plans_compiles_and_allocates_nothing() -> Result<()> {
    let device = options().open()?;
    let model = Linear::new(200, 100, &device)?;
    let mut optimizer = AdamW::new(model.parameters());
    let mut reports = Vec::new();
    for step in 0..8 {
        optimizer.set_learning_rate(1e-3 / f64::from(step + 1));
        let batch = sample(&[64, 200], step, &device).narrow(0, 4 * step as usize, 8)?;
        let loss = model.forward(&batch)?.dropout(0.1)?.square()?.mean(.., false)?;
        optimizer.step(&loss.backward()?)?;
        assert!(loss.item::<f32>()?.is_finite());
        let report = device.report();
        reports.push((report.plans, report.pipelines, report.peak_bytes));
    }
    assert!(reports[3..].iter().all(|report| *report == reports[2]), "{reports:?}");
    Ok(())
}

#[test]
fn a_table_that_is_used_several_times_has_one_array_for_its_gradient() -> Result<()> {
    let device = options().open()?;
    let table = Variable::new(sample(&[4096, 64], 1, &device));
    let look_up = |ids: [i32; 2]| table.value().embedding(&Tensor::from_slice(&ids, &[2], &device)?, None);
    let loss = look_up([0, 1])?.add(look_up([1, 2])?)?.add(look_up([1, 1])?)?.sum(.., false)?;
    let gradient = loss.backward()?.get(&table).unwrap().to_vec::<f32>()?;
    assert_eq!([0, 1, 2, 3].map(|row| gradient[64 * row]), [1.0, 4.0, 1.0, 0.0]);
    assert!(device.report().peak_bytes < 5 << 19, "{}", device.report());
    Ok(())
}

#[test]
fn a_guarded_and_clipped_update_takes_no_memory_of_its_own() -> Result<()> {
    const BYTES: u64 = 4 << 20;
    let device = options().open()?;
    if device.adapter().is_some_and(|adapter| adapter.limits.bindings < 16) {
        singlet_tests::skip("an update in one kernel, which is stated for 16 storage buffers");
        return Ok(());
    }
    let weights = Variable::new(sample(&[1024, 1024], 1, &device));
    let (x, mut optimizer) = (sample(&[8, 1024], 2, &device), AdamW::new([weights.clone()]));
    for _ in 0..2 {
        let loss = x.linear(&weights.value(), None)?.square()?.mean(.., false)?;
        let mut gradients = loss.backward()?;
        let vitals = gradients.require_finite(&loss)?;
        gradients.clip_norm(1.0)?;
        optimizer.step(&gradients)?;
        assert!(vitals.are_finite()?);
    }
    // The weights, their gradient and two moments.
    assert!(device.report().peak_bytes < 4 * BYTES + BYTES / 2, "{}", device.report());
    Ok(())
}

#[test]
fn new_lengths_need_few_new_pipelines() -> Result<()> {
    // Shaders do not depend on the driver, and sixty of them take long to compile.
    if !singlet_tests::has_every_feature() {
        singlet_tests::skip("the number of pipelines, which is counted on an adapter with every feature");
        return Ok(());
    }
    let device = options().open()?;
    let table = Variable::new(sample(&[50, 16], 1, &device));
    let projection = Linear::new(16, 16, &device)?;
    let mut optimizer = AdamW::new(projection.parameters().into_iter().chain([table.clone()]));
    let mut pipelines_after = |lengths: std::ops::RangeInclusive<usize>| -> Result<u64> {
        for length in lengths {
            let tokens = Tensor::from_slice(&(0..length).map(|i| i % 50).collect::<Vec<_>>(), &[length], &device)?;
            let x = table.value().embedding(&tokens, None)?.rms_norm(&[16], None, 1e-6)?;
            let heads = projection.forward(&x)?.gelu_tanh()?.reshape([length, 2, 8])?.transpose(0, 1)?;
            let mixed = heads
                .attention(&heads, &heads, AttentionOptions::new().causal(true))?
                .transpose(0, 1)?
                .reshape([length, 16])?;
            optimizer.step(&mixed.linear(&table.value(), None)?.cross_entropy(&tokens)?.backward()?)?;
        }
        device.synchronize()?;
        Ok(device.report().pipelines)
    };
    let (short, long) = (pipelines_after(1..=64)?, pipelines_after(65..=128)?);
    assert!(long - short <= 5, "{short} pipelines became {long}");
    assert_eq!(pipelines_after(1..=128)?, long);
    Ok(())
}

#[test]
fn the_gradients_of_slices_add_up_without_a_whole_tensor_each() -> Result<()> {
    let device = options().open()?;
    let x = Variable::new(sample(&[4, 6], 1, &device));
    let slices = [(1, 0, 2), (1, 2, 4), (1, 1, 2), (0, 3, 1), (1, 5, 0), (1, 1, 2)];
    let total = |(dim, start, length)| x.value().narrow(dim, start, length)?.sum(.., false);
    let loss = slices.into_iter().try_fold(x.value().sum(.., false)?, |loss, slice| loss.add(total(slice)?))?;
    let row = [2.0, 4.0, 4.0, 2.0, 2.0, 2.0];
    assert_eq!(loss.backward()?.get(&x).unwrap().to_vec::<f32>()?, [row, row, row, row.map(|g| g + 1.0)].concat());

    let steps = Variable::new(sample(&[100, 64], 2, &device));
    let squares: Vec<_> = steps.value().split(1, 0)?.iter().map(Tensor::square).collect::<Result<_>>()?;
    let before = device.report().bytes_moved;
    Tensor::cat(&squares, 0)?.sum(.., false)?.backward()?.get(&steps).unwrap().to_vec::<f32>()?;
    assert!(device.report().bytes_moved - before < 10 * 100 * 64 * 4);
    Ok(())
}

#[test]
fn a_running_sum_of_products_holds_one_at_a_time() -> Result<()> {
    const BYTES: u64 = 256 * 256 * 4;
    let device = options().open()?;
    let columns = (0..12).map(|seed| sample(&[256, 1], seed, &device));
    let products = columns.map(|column| column.matmul(&column.transpose(0, 1)?));
    let total = products.reduce(|total, product| total?.add(product?)).unwrap()?;
    Tensor::materialize(&[&total])?;
    assert!(device.report().peak_bytes < 3 * BYTES, "{}", device.report());
    Ok(())
}

#[test]
fn an_update_is_in_place_only_when_nothing_can_see_it() -> Result<()> {
    let device = options().open()?;
    let mut cache = Tensor::zeros(&[1024, 256], DType::F32, &device)?.contiguous();
    for position in 0..4 {
        cache = cache.slice_update(0, position, &sample(&[1, 256], 1, &device))?;
        Tensor::materialize(&[&cache])?;
    }
    assert!(device.report().peak_bytes < 3 << 19, "one cache takes 1 MiB: {}", device.report());

    let later = cache.slice_update(0, 0, &cache.narrow(0, 9, 1)?)?;
    assert_eq!(later.narrow(0, 0, 1)?.to_vec::<f32>()?, [0.0; 256]);
    assert_near(&cache.narrow(0, 0, 1)?, &sample(&[1, 256], 1, &device), 0.0, "the tensor that was kept");
    Ok(())
}

#[test]
fn earlier_readers_of_a_variable_keep_the_old_value() -> Result<()> {
    let variable = Variable::new(Tensor::from_slice(&[1.0_f32, 2.0], &[2], &device())?);
    let unread = variable.value().mul(10.0)?;
    variable.assign(&variable.value().add(1.0)?)?;
    assert_eq!(variable.value().to_vec::<f32>()?, [2.0, 3.0]);
    assert_eq!(unread.to_vec::<f32>()?, [10.0, 20.0]);
    Ok(())
}

#[test]
fn a_bad_index_is_reported_and_never_reaches_the_weights() -> Result<()> {
    let device = device();
    let table = Variable::new(sample(&[4, 3], 1, &device));
    let from_host = Tensor::from_slice(&[1, 4], &[2], &device)?;
    assert!(table.value().embedding(&from_host, None).unwrap_err().to_string().contains("the index 4 is out of range"));

    let loss = table.value().embedding(&from_host.add(0)?, None)?.sum(.., false)?;
    AdamW::new([table.clone()]).step(&loss.backward()?)?;
    assert!(matches!(loss.item::<f32>(), Err(Error::Value { op: "embedding", .. })));
    assert_near(&table.value(), &sample(&[4, 3], 1, &device), 0.0, "the weights");
    Ok(())
}

#[test]
fn running_out_of_memory_changes_nothing() -> Result<()> {
    let device = options().memory_limit(ByteSize(3 << 20)).open()?;
    let (x, ballast) = (sample(&[1 << 18], 1, &device), sample(&[1 << 18], 2, &device));
    let (negated, other) = (x.neg()?, sample(&[1 << 18], 3, &device));
    assert!(matches!(negated.to_vec::<f32>(), Err(Error::OutOfMemory { .. })));
    drop((ballast, other));
    assert_eq!(negated.to_vec::<f32>()?[7], -x.to_vec::<f32>()?[7]);
    Ok(())
}

#[test]
fn tensors_larger_than_a_binding_or_a_buffer_are_split() -> Result<()> {
    if skips_cpu("split kernels") {
        return Ok(());
    }
    let train = |device: &Device| -> Result<Vec<Tensor>> {
        let table = Variable::new(sample(&[700, 22], 1, device));
        let tokens = Tensor::from_slice(&[699, 0, 350, 351, 0, 17], &[6], device)?;
        let mut optimizer = AdamW::new([table.clone()]).eps(1e-3);
        let loss = table.value().embedding(&tokens, None)?.linear(&table.value(), None)?.cross_entropy(&tokens)?;
        optimizer.step(&loss.backward()?)?;
        let table = table.value().detach();
        let halves = table.transpose(0, 1)?.contiguous().cast(DType::F16).flip(1)?.cast(DType::F32).lt(2.0)?;
        Ok(vec![loss, table.sum(0, false)?, table.amax(.., false)?, table.softmax(1)?, halves, table])
    };
    let small = options().size_limits(ByteSize(8 << 10), ByteSize(16 << 10)).fallback(Fallback::Deny).open()?;
    for (case, (got, want)) in train(&small)?.iter().zip(&train(&Device::cpu())?).enumerate() {
        assert_near(got, want, 2e-5, &format!("result {case}"));
    }
    Ok(())
}

#[test]
fn a_long_chain_runs_differentiates_and_drops_without_recursion() -> Result<()> {
    let device = device();
    let start = Variable::new(Tensor::from_slice(&[0.0_f32], &[], &device)?);
    let chain = || (0..100_000).try_fold(start.value(), |x, _| x.add(1.0));
    drop(chain()?);
    let end = chain()?;
    assert_eq!(end.backward()?.get(&start).unwrap().item::<f32>()?, 1.0);
    assert_eq!(end.item::<f32>()?, 100_000.0);
    Ok(())
}

#[test]
fn backward_releases_the_tape_unless_asked_to_keep_it() -> Result<()> {
    let x = Variable::new(Tensor::from_slice(&[3.0_f32], &[], &device())?);
    let loss = x.value().square()?;
    assert_eq!(loss.backward_keeping_tape()?.get(&x).unwrap().item::<f32>()?, 6.0);
    assert!(!loss.backward()?.get(&x).unwrap().is_tracked());
    assert!(loss.backward().unwrap_err().to_string().contains("released its tape"));
    assert!(singlet::no_grad(|| x.value().square())?.backward().is_err());
    Ok(())
}

#[test]
fn random_bits_depend_on_the_seed_alone() -> Result<()> {
    let draw = |seed: u64, device: &Device| -> Result<Vec<f32>> {
        singlet::manual_seed(seed);
        let mask = sample(&[40, 25], 1, device).transpose(0, 1)?.dropout(0.5)?.ne(0.0)?;
        Tensor::uniform(&[25, 40], 0.0, 1.0, device)?.mul(mask)?.to_vec()
    };
    let values = draw(7, &device())?;
    assert_eq!(values, draw(7, &Device::cpu())?);
    assert_ne!(values, draw(8, &device())?);
    assert!((values.iter().sum::<f32>() / 1000.0 - 0.25).abs() < 0.04);
    Ok(())
}
