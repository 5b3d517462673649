//! Work that has no kernel runs on the CPU, and never silently.

use singlet::{DType, Device, Error, Fallback, Feature, Result, Tensor, Variable};
use singlet_tests::{assert_near, device, options, sample, skips_cpu};

fn gradients(device: &Device) -> Result<[Tensor; 2]> {
    let [first, second] = [(1, [6, 5]), (2, [3, 6])].map(|(seed, shape)| Variable::new(sample(&shape, seed, device)));
    let hidden = sample(&[4, 5], 3, device).linear(&first.value(), None)?.gelu_tanh()?;
    let gradients = hidden.linear(&second.value(), None)?.softmax(-1)?.square()?.mean(.., false)?.backward()?;
    let gradients = [first, second].map(|variable| gradients.get(&variable).unwrap());
    Tensor::materialize(&gradients.each_ref())?;
    Ok(gradients)
}

#[test]
fn an_op_without_a_kernel_runs_on_the_cpu_and_is_counted() {
    if skips_cpu("a kernel taken out of the registry") {
        return;
    }
    let expected = gradients(&device()).unwrap();
    for op in ["tanh", "matmul"] {
        let lacking = options().without_kernel(op).open().unwrap();
        for (got, want) in gradients(&lacking).unwrap().iter().zip(&expected) {
            assert_near(got, want, 1e-5, op);
        }
        let report = lacking.report();
        assert_eq!(report.fallbacks.iter().map(|fallback| fallback.op).collect::<Vec<_>>(), [op]);
        assert!(
            report
                .fallbacks
                .iter()
                .all(|fallback| fallback.count > 0 && fallback.bytes > 0 && fallback.reason.contains("registry"))
        );
        assert!(report.dispatches > 0, "the other ops stay on the device");
    }
}

#[test]
fn deny_makes_it_an_error_that_changes_nothing() {
    if skips_cpu("the `deny` policy") {
        return;
    }
    let strict = options().without_kernel("tanh").fallback(Fallback::Deny).open().unwrap();
    let error = gradients(&strict).unwrap_err();
    assert!(matches!(error, Error::FallbackDenied { op: "tanh", dtype: DType::F32, .. }), "{error}");
    assert!(error.to_string().contains(strict.name()) && error.to_string().contains("--fallback warn"), "{error}");
    assert_eq!((strict.report().dispatches, strict.report().fallbacks.len()), (0, 0));

    let doubled = Tensor::from_slice(&[1.0_f32], &[], &strict).unwrap().mul(2.0).unwrap();
    assert!(doubled.tanh().unwrap().item::<f32>().is_err());
    assert_eq!(doubled.item::<f32>(), Ok(2.0));
}

#[test]
fn f64_without_fp64_stays_on_the_host_in_true_f64() -> Result<()> {
    if skips_cpu("f64 on an adapter without FP64") {
        return Ok(());
    }
    let device = options().disable(Feature::F64).open()?;
    let x = Tensor::from_slice(&[1e-9_f64, 0.5], &[1, 2], &device)?;
    let y = x.add(1.0)?.matmul(&x.tanh()?.transpose(0, 1)?)?;
    assert!((y.item::<f64>()? - ((1.0 + 1e-9) * 1e-9_f64.tanh() + 1.5 * 0.5_f64.tanh())).abs() < 1e-15);

    let report = device.report();
    assert_eq!((report.dispatches, report.fp64_pipelines), (0, 0));
    assert!(report.fallbacks.iter().any(|fallback| fallback.op == "tanh"));
    assert!(
        report.fallbacks.iter().all(|fallback| fallback.reason == "the adapter has no FP64" && fallback.bytes == 0)
    );
    Ok(())
}

#[test]
fn f64_arithmetic_is_native_where_the_adapter_has_fp64() -> Result<()> {
    if !device().adapter().is_some_and(|adapter| adapter.features.f64) {
        singlet_tests::skip("native f64, which needs an adapter with FP64");
        return Ok(());
    }
    let device = options().fallback(Fallback::Deny).open()?;
    let x = Tensor::from_slice(&[1.0, 2.0_f64.powi(-40)], &[2], &device)?;
    assert_eq!(x.add(&x)?.sum(.., false)?.item::<f64>()?, 2.0 + 2.0_f64.powi(-39));
    assert_eq!(x.matmul(&Tensor::from_slice(&[1.0, 1.0_f64], &[2], &device)?)?.item::<f64>()?, 1.0 + 2.0_f64.powi(-40));
    assert!(device.report().fp64_pipelines > 0);
    assert!(matches!(x.tanh()?.to_vec::<f64>(), Err(Error::FallbackDenied { op: "tanh", dtype: DType::F64, .. })));
    Ok(())
}

#[test]
fn an_unknown_kernel_name_is_refused() {
    if !skips_cpu("names in the registry") {
        assert!(matches!(options().without_kernel("tahn").open(), Err(Error::Setting { .. })));
        assert!(matches!(options().only_kernel("matmul").open(), Err(Error::Setting { .. })));
    }
}
