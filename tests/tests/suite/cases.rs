//! Every operator against what PyTorch gave for it. These tests need `../shared`.
//!
//! Nearly all their time goes on compiling, which a driver does on one thread, so each dtype has a device of its own.

use std::path::Path;

use singlet::{DType, Fallback, Report};
use singlet_diagnostics::check::Check;
use singlet_tests::{device, options, skip};

/// Runs the cases of `op`, or all of them, on a device of their own.
fn passing(dtypes: &[DType], op: Option<&str>, fallback: Fallback) -> Report {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/cases");
    let check = Check::new(&[folder], dtypes, op).unwrap();
    let outcome = check.run(&options().fallback(fallback).open().unwrap(), |_| ());
    assert!(
        outcome.failures.is_empty(),
        "{} of {} runs failed: {:#?}",
        outcome.failed,
        check.runs(&device()),
        outcome.failures
    );
    outcome.report
}

fn has_fp64() -> bool {
    device().adapter().is_some_and(|adapter| adapter.features.f64)
}

#[test]
#[ignore = "needs ../shared"]
fn f32_passes_without_fallback_or_fp64() {
    assert_eq!(passing(&[DType::F32], None, Fallback::Deny).fp64_pipelines, 0);
}

#[test]
#[ignore = "needs ../shared"]
fn f16_passes_without_fallback_or_fp64() {
    assert_eq!(passing(&[DType::F16], None, Fallback::Deny).fp64_pipelines, 0);
}

#[test]
#[ignore = "needs ../shared"]
fn bf16_passes_without_fallback_or_fp64() {
    assert_eq!(passing(&[DType::BF16], None, Fallback::Deny).fp64_pipelines, 0);
}

#[test]
#[ignore = "needs ../shared"]
fn f64_passes_and_its_fallbacks_are_listed() {
    let report = passing(&[DType::F64], None, Fallback::Allow);
    assert_eq!(report.fp64_pipelines > 0, has_fp64());
    assert_eq!(report.fallbacks.iter().any(|fallback| fallback.op == "tanh"), !device().is_cpu());
}

#[test]
#[ignore = "needs ../shared"]
fn f64_arithmetic_needs_no_fallback_with_fp64() {
    if !has_fp64() {
        return skip("native f64, which needs an adapter with FP64");
    }
    for op in ["add", "sum", "matmul"] {
        assert!(passing(&[DType::F64], Some(op), Fallback::Deny).fp64_pipelines > 0, "{op}");
    }
}
