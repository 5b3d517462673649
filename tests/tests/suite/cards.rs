//! Planning for a card that is not there, and running nothing.

use singlet::nn::{Linear, Module};
use singlet::optim::{AdamW, Optimizer};
use singlet::{Card, Device, Error, Fallback, Result, Selection, Tensor, manual_seed, safetensors};
use singlet_tests::{assert_near, device, has_every_feature, options, sample, skip, skips_cpu};

/// The weights after a step of a network with three branches, whose kernels a GPU can run side by side.
fn trained(device: &Device) -> Result<Vec<Tensor>> {
    manual_seed(1);
    let layers: Vec<Linear> = (0..12).map(|_| Linear::new(16, 16, device)).collect::<Result<_>>()?;
    let mut optimizer = AdamW::new(layers.parameters()).eps(1.0).learning_rate(0.5);
    let mut x = sample(&[16, 16], 1, device);
    for [queries, keys, values] in layers.as_chunks().0 {
        x = queries.forward(&x)?.attention(&keys.forward(&x)?, &values.forward(&x)?, Default::default())?;
    }
    optimizer.step(&x.sum(.., false)?.backward()?)?;
    Ok(layers.parameters().iter().map(|parameter| parameter.value()).collect())
}

#[test]
fn a_cards_schedule_gives_the_same_results_with_few_barriers() -> Result<()> {
    if !device().is_cpu() && !has_every_feature() {
        skip("a step planned for a card, which one driver is enough for");
        return Ok(());
    }
    let planned = options().plan_for(Card::A770).fallback(Fallback::Deny).open()?;
    trained(&planned)?;
    let before = planned.report();
    let weights = trained(&planned)?;
    let after = planned.report();
    for (found, expected) in weights.iter().zip(trained(&Device::cpu())?) {
        assert_near(found, &expected, 1e-5, "a weight");
    }
    let (dispatches, barriers) = (after.dispatches - before.dispatches, after.barriers - before.barriers);
    assert!(barriers > 0 && 10 * barriers < 7 * dispatches, "{barriers} barriers in {dispatches} dispatches");
    Ok(())
}

#[test]
fn a_long_plan_is_submitted_in_parts_on_hardware() -> Result<()> {
    if skips_cpu("submissions") {
        return Ok(());
    }
    let planned = options().plan_for(Card::H100).open()?;
    let submissions = |products: usize| {
        let (matrix, before) = (sample(&[4, 4], 1, &planned), planned.report().submissions);
        Tensor::materialize(&[&(0..products).try_fold(matrix.clone(), |power, _| power.matmul(&matrix))?])?;
        Ok::<_, Error>(planned.report().submissions - before)
    };
    // The first has the kernel's trial too.
    submissions(1)?;
    assert_eq!([submissions(31)?, submissions(32)?, submissions(128)?], [1, 2, 3]);
    Ok(())
}

#[test]
fn tiles_follow_a_cards_size_and_registers() -> Result<()> {
    if !has_every_feature() {
        skip("the cards' tiles, which one driver is enough for");
        return Ok(());
    }
    let variant = |card: Card, side: usize| {
        let device = options().plan_for(card).dry_run(true).open()?;
        let (left, right) = (sample(&[side, 8], 1, &device), sample(&[8, side], 2, &device));
        let (outcome, kernels) = device.time_kernels(|| Tensor::materialize(&[&left.matmul(&right)?]))?;
        outcome.map(|()| kernels[0].variant)
    };
    assert_eq!(variant(Card::H100, 2048)?, "matmul-workgroup-128");
    assert_eq!(variant(Card::A770, 2048)?, "matmul-workgroup-64", "the larger tile would spill");
    assert_eq!(variant(Card::Rdna2, 1024)?, "matmul-workgroup-128x64", "the larger tile would leave some units idle");
    assert_eq!(variant(Card::H100, 512)?, "matmul-workgroup-32-deep", "larger tiles would not fill the card");
    assert_eq!(variant(Card::M1, 200)?, "matmul-workgroup-64");
    let features = options().plan_for(Card::A770).open()?.adapter().map(|adapter| adapter.features.f64);
    assert_eq!(features, Some(false));
    Ok(())
}

#[test]
fn a_deep_product_is_split_for_the_size_of_the_card() -> Result<()> {
    let dispatches = |card: Card| {
        let device = options().device(Selection::Cpu).plan_for(card).dry_run(true).open()?;
        let factor = sample(&[256, 4096], 1, &device);
        Tensor::materialize(&[&factor.matmul(&factor.transpose(0, 1)?)?])?;
        Ok::<_, Error>(device.report().dispatches)
    };
    assert_eq!([dispatches(Card::M1)?, dispatches(Card::H100)?], [1, 2]);
    Ok(())
}

#[test]
fn a_dry_run_compiles_and_counts_but_runs_and_saves_nothing() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let device = options().dry_run(true).cache(folder.path()).open()?;
    let sum = sample(&[5], 1, &device).exp()?.sum(.., false)?;
    assert_eq!(sum.item::<f32>()?, 0.0);
    let report = device.report();
    assert_eq!((report.dispatches, report.pipelines, report.submissions), (1, u64::from(!device.is_cpu()), 0));

    let file = folder.path().join("sum.safetensors");
    let error = safetensors::save(&file, [("sum".to_owned(), sum)]).unwrap_err();
    assert!(error.to_string().contains("dry run") && !file.exists(), "{error}");
    let folders = std::fs::read_dir(folder.path()).unwrap().flatten().filter_map(|entry| entry.path().read_dir().ok());
    assert!(folders.flatten().flatten().all(|entry| !entry.file_name().to_string_lossy().starts_with("verdict")));
    Ok(())
}
