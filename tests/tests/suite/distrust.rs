//! Kernels that a driver miscompiles are set aside, tuning changes no bits, and the cache of both can do no harm.

use std::fs;
use std::path::{Path, PathBuf};

use singlet::{DType, Device, DeviceOptions, Error, Fallback, Result};
use singlet_tests::{assert_near, options, sample, skips_cpu};

const TILED: &str = "matmul-register-8x1";
const PLAIN: &str = "matmul-naive";

fn negating(text: &str) -> String {
    text.replace("[at] = value;", "[at] = -value;")
}

/// A device that has two matmul variants and prefers the tiled one.
fn with_two_variants(cache: &Path) -> DeviceOptions {
    options().only_kernel(TILED).only_kernel(PLAIN).cache(cache)
}

/// Checks a product, and returns the variant that computed it.
fn multiplies_rightly(device: &Device) -> Result<&'static str> {
    let product = |device: &Device| sample(&[20, 9], 1, device).matmul(&sample(&[9, 30], 2, device));
    let (got, expected) = (product(device)?, product(&Device::cpu())?);
    let ((), kernels) = device.time_kernels(|| assert_near(&got, &expected, 1e-5, "the product"))?;
    Ok(kernels[0].variant)
}

fn why_not(variant: &str, device: &Device) -> Result<String> {
    let choice = device.kernels()?.into_iter().find(|choice| (choice.op, choice.dtype) == ("matmul", DType::F32));
    Ok(choice.unwrap().passed_over.into_iter().find(|other| other.kernel == variant).unwrap().reason)
}

fn entries(cache: &Path, prefix: &str) -> Vec<PathBuf> {
    let list = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let is_wanted = |path: &PathBuf| path.file_name().unwrap().to_string_lossy().starts_with(prefix);
    list(cache).flat_map(|adapter| list(&adapter)).filter(is_wanted).collect()
}

#[test]
fn a_variant_that_is_wrong_or_does_not_compile_gives_way_to_the_next() -> Result<()> {
    if skips_cpu("miscompiled kernels") {
        return Ok(());
    }
    let cache = tempfile::tempdir().unwrap();
    let working = multiplies_rightly(&with_two_variants(cache.path()).open()?)?;
    let other = if working == TILED { PLAIN } else { TILED };
    let broken = |text: &str| format!("{text} fn");
    for (patch, reason) in [(negating as fn(&str) -> String, "differ from the CPU's"), (broken, "does not compile")] {
        // The second device finds the verdicts in the cache.
        for _ in 0..2 {
            let device =
                with_two_variants(cache.path()).patch_kernel(working, patch).fallback(Fallback::Deny).open()?;
            assert_eq!(multiplies_rightly(&device)?, other);
            assert!(why_not(working, &device)?.contains(reason), "{}", why_not(working, &device)?);
        }
    }
    Ok(())
}

#[test]
fn a_wrong_kernel_of_any_family_is_caught_and_the_cpu_takes_over() -> Result<()> {
    if skips_cpu("miscompiled kernels") {
        return Ok(());
    }
    let cache = tempfile::tempdir().unwrap();
    let few = with_two_variants(cache.path()).only_kernel("rows-serial");
    let families = ["map", "rows", "matmul", "gather", "scatter_add"];
    let wrong = families.into_iter().fold(few, |options, family| options.patch_kernel(family, negating));
    let losses = |device: &Device| {
        let mut training = crate::steps::Training::new(device)?;
        (0..2).map(|batch| training.step(batch)).collect::<Result<Vec<_>>>()
    };
    let device = wrong.open()?;
    for (got, want) in losses(&device)?.into_iter().zip(losses(&Device::cpu())?) {
        assert!((got - want).abs() < 1e-5, "{got} is not {want}");
    }
    assert!(device.report().dispatches == 0 && !device.report().fallbacks.is_empty(), "{}", device.report());

    let denied = sample(&[4], 1, &wrong.fallback(Fallback::Deny).open()?).neg()?.to_vec::<f32>();
    assert!(matches!(denied, Err(Error::FallbackDenied { .. })), "{denied:?}");
    Ok(())
}

#[test]
fn a_cache_saves_the_trials_and_is_harmless_when_damaged_unwritable_or_shared() -> Result<()> {
    if skips_cpu("the cache") {
        return Ok(());
    }
    let pipelines = |cache: &Path| -> Result<u64> {
        let device = options().only_kernel(PLAIN).cache(cache).open()?;
        assert_eq!(multiplies_rightly(&device)?, PLAIN);
        Ok(device.report().pipelines)
    };
    let folder = tempfile::tempdir().unwrap();
    let cache = folder.path().join("cache");
    std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(|| pipelines(&cache)))
            .into_iter()
            .try_for_each(|run| run.join().unwrap().map(drop))
    })?;
    assert_eq!((pipelines(&cache)?, entries(&cache, ".")), (1, Vec::new()));
    let is_vulkan = singlet_tests::device().adapter().is_some_and(|adapter| adapter.backend == "vulkan");
    assert_eq!(entries(&cache, "pipelines").len(), usize::from(is_vulkan));

    let damages: [fn(&mut Vec<u8>); 2] = [|bytes| bytes.truncate(5), |bytes| *bytes.last_mut().unwrap() ^= 1];
    for damage in damages {
        for entry in entries(&cache, "") {
            let mut bytes = fs::read(&entry).unwrap();
            damage(&mut bytes);
            fs::write(&entry, bytes).unwrap();
        }
        assert_eq!([pipelines(&cache)?, pipelines(&cache)?], [2, 1], "the trial is made again, once");
    }
    // Nothing can be written under a file, even by root.
    assert_eq!(pipelines(&entries(&cache, "verdict")[0])?, 2);
    Ok(())
}

#[test]
fn tuning_is_done_once_changes_no_bits_and_can_be_switched_off() -> Result<()> {
    if skips_cpu("tuning") {
        return Ok(());
    }
    let cache = tempfile::tempdir().unwrap();
    let product = |autotune: bool| -> Result<(Vec<f32>, u64)> {
        let rivals = [TILED, "matmul-workgroup-32", PLAIN].into_iter().fold(options(), DeviceOptions::only_kernel);
        let device = rivals.cache(cache.path()).autotune(autotune).open()?;
        let values = sample(&[250, 130], 1, &device).matmul(&sample(&[130, 200], 2, &device))?.to_vec()?;
        Ok((values, device.report().submissions))
    };
    let (untuned, _) = product(false)?;
    assert_eq!(entries(cache.path(), "fastest"), Vec::<PathBuf>::new());
    let (tuned, submissions) = product(true)?;
    assert!(tuned == untuned && submissions > 8 && entries(cache.path(), "fastest").len() == 1, "{submissions}");
    assert!(product(true)? == (untuned, 1), "the cached choice takes only the product's own submission");
    Ok(())
}
