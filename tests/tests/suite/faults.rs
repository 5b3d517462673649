//! What goes wrong with a device becomes a typed error, and never a panic or a hang.

use singlet::{ByteSize, Device, Error, Result, Tensor};
use singlet_tests::{assert_near, is_in_own_process, options, sample, skips_cpu};

use crate::steps::Training;

#[track_caller]
fn assert_lost<T>(outcome: Result<T>) {
    assert!(matches!(outcome, Err(Error::DeviceLost { .. })), "{:?}", outcome.err());
}

#[test]
fn a_destroyed_device_fails_every_call_and_another_can_be_opened() -> Result<()> {
    if skips_cpu("a lost device") {
        return Ok(());
    }
    let device = options().open()?;
    let mut training = Training::new(&device)?;
    let first_loss = training.step(0)?;
    let (stored, unread) = (sample(&[64], 1, &device), sample(&[64], 2, &device).neg()?);
    let under_way = stored.neg()?.start_read()?;
    device.destroy();

    assert_lost(unread.to_vec::<f32>());
    assert_lost(stored.to_vec::<f32>());
    assert_lost(stored.exp()?.to_vec::<f32>());
    assert_lost(Tensor::from_slice(&[1.0_f32; 999], &[999], &device));
    assert_lost(device.synchronize());
    // A read that was started either arrived whole or is lost too.
    match under_way.to_vec::<f32>() {
        Ok(values) => assert_eq!(values, sample(&[64], 1, &Device::cpu()).neg()?.to_vec::<f32>()?),
        lost => assert_lost(lost),
    }
    assert!(device.report().dispatches > 0);
    drop((training, device));

    assert_eq!(Training::new(&options().open()?)?.step(0)?, first_loss);
    Ok(())
}

#[test]
fn a_loss_is_noticed_whichever_call_comes_first() -> Result<()> {
    if skips_cpu("a lost device") {
        return Ok(());
    }
    let calls: [fn(&Tensor) -> Result<()>; 4] = [
        |x| x.to_vec::<f32>().map(drop),
        |x| x.neg()?.to_vec::<f32>().map(drop),
        |x| Tensor::from_slice(&[1.0_f32], &[], x.device())?.item::<f32>().map(drop),
        |x| x.device().synchronize(),
    ];
    for call in calls {
        let x = sample(&[64], 1, &options().open()?);
        x.device().destroy();
        assert_lost(call(&x));
    }
    Ok(())
}

#[test]
fn threads_that_are_training_when_the_device_is_lost_all_hear_of_it() -> Result<()> {
    if skips_cpu("a lost device") {
        return Ok(());
    }
    let device = options().open()?;
    let (started, starts) = std::sync::mpsc::channel();
    let train = |started: std::sync::mpsc::Sender<()>| -> Result<()> {
        let mut training = Training::new(&device)?;
        training.step(0)?;
        drop(started);
        std::iter::repeat(1).try_for_each(|batch| training.step(batch).map(drop))
    };
    std::thread::scope(|scope| {
        let threads = [started.clone(), started.clone(), started].map(|started| scope.spawn(move || train(started)));
        _ = starts.recv();
        device.destroy();
        threads.into_iter().for_each(|thread| assert_lost(thread.join().unwrap()));
    });
    Ok(())
}

#[test]
fn a_command_that_wgpu_refuses_is_an_error() -> Result<()> {
    if skips_cpu("validation errors") {
        return Ok(());
    }
    // This compiles, and only the dispatch shows that its uniforms are larger than their binding.
    let oversized = |text: &str| text.replace("struct Uniforms {", "struct Uniforms { padding: array<vec4u, 256>,");
    let device = options().patch_kernel("map", oversized).open()?;
    let error = sample(&[4], 1, &device).neg()?.to_vec::<f32>().unwrap_err();
    assert!(matches!(error, Error::Driver { .. }) && error.to_string().contains(device.name()), "{error}");
    Ok(())
}

#[test]
fn idle_buffers_are_freed_before_memory_is_said_to_have_run_out() -> Result<()> {
    let device = options().memory_limit(ByteSize(1 << 20)).open()?;
    // Each is of another size, so none can reuse the buffer of the one before, and no two fit together.
    for kibibytes in [600, 700, 800, 650] {
        assert_eq!(sample(&[kibibytes << 8], 1, &device).narrow(0, 0, 1)?.to_vec::<f32>()?.len(), 1);
    }
    let _held = sample(&[1 << 17], 1, &device);
    let error = Tensor::from_slice(&vec![0.0_f32; 3 << 16], &[3 << 16], &device).unwrap_err();
    let Error::OutOfMemory { requested, held, limit, .. } = error else { panic!("{error}") };
    assert_eq!((requested, held, limit), (3 << 18, 1 << 19, Some(1 << 20)));
    assert!(error.to_string().contains("smaller batch") && device.report().peak_bytes <= 1 << 20, "{error}");
    Ok(())
}

#[test]
fn long_work_is_cut_into_bounded_dispatches_and_submissions() -> Result<()> {
    if skips_cpu("the bound on a submission") {
        return Ok(());
    }
    const BOUND: usize = 1 << 17;
    let product = |device: &Device| sample(&[96, 64], 1, device).matmul(&sample(&[64, 128], 2, device));
    let bounded = options().only_kernel("matmul-naive").submission_limit(BOUND).open()?;
    product(&bounded)?.to_vec::<f32>()?;

    let before = bounded.report();
    assert_near(&product(&bounded)?, &product(&Device::cpu())?, 1e-5, "the product");
    let (after, least) = (bounded.report(), (96 * 64 * 128 / BOUND) as u64);
    assert!(after.dispatches - before.dispatches >= least, "{after}");
    assert!(after.submissions - before.submissions >= least, "{}", after.submissions - before.submissions);
    Ok(())
}

/// Mesa then has subgroups of four, and lavapipe 26.2 claims cooperative matrices that it does not have.
#[test]
fn a_driver_with_narrow_vectors_opens_without_matrices() -> Result<()> {
    if skips_cpu("a driver's vectors") || !is_in_own_process(&[("LP_NATIVE_VECTOR_WIDTH", "128")]) {
        return Ok(());
    }
    let device = options().open()?;
    let adapter = device.adapter().unwrap();
    assert!(!(adapter.name.contains("llvmpipe") && adapter.features.matrix), "{adapter:?}");
    let square = |device: &Device| sample(&[16, 16], 1, device).matmul(&sample(&[16, 16], 2, device))?.softmax(-1);
    assert_near(&square(&device)?, &square(&Device::cpu())?, 1e-5, "the product");
    let probe = singlet_diagnostics::probe::run(&options());
    assert!(probe.adapters.iter().all(|tested| tested.self_test == "pass"), "{probe:?}");
    Ok(())
}
