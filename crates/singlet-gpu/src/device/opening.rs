//! Gets adapters and devices from wgpu, which panics where a driver does not have what it claims to.

use std::panic::{self, AssertUnwindSafe};

use singlet_ir::Feature;

use crate::device::target::is_expressible;

/// The side of the smallest cooperative matrix.
const LEAST_MATRIX_SIDE: u32 = 8;
/// The percentage of the driver's budget from which an allocation fails. Past the budget the driver would page to host
/// memory, and training would crawl instead of saying that it does not fit.
const MEMORY_BUDGET: u8 = 97;

/// The adapters of each backend that can be searched.
pub fn find_adapters() -> Vec<wgpu::Adapter> {
    let descriptor = || {
        let defaults = wgpu::InstanceDescriptor::new_without_display_handle();
        let memory_budget_thresholds =
            wgpu::MemoryBudgetThresholds { for_resource_creation: Some(MEMORY_BUDGET), for_device_loss: None };
        wgpu::InstanceDescriptor { flags: wgpu::InstanceFlags::empty(), memory_budget_thresholds, ..defaults }
            .with_env()
    };
    let mut found = Vec::new();
    // An instance for each backend, so that one broken driver hides no other's adapters.
    for backends in descriptor().backends.iter() {
        let instance = || wgpu::Instance::new(wgpu::InstanceDescriptor { backends, ..descriptor() });
        match catching_panics(|| Ok(pollster::block_on(instance().enumerate_adapters(backends)))) {
            Ok(adapters) => found.extend(adapters),
            Err(reason) => tracing::warn!("the search for adapters failed on {backends:?}: {reason}"),
        }
    }
    found
}

/// wgpu's name for `feature`.
pub fn flag_of(feature: Feature) -> wgpu::Features {
    match feature {
        Feature::F64 => wgpu::Features::SHADER_F64,
        Feature::F16 => wgpu::Features::SHADER_F16,
        Feature::Subgroups => wgpu::Features::SUBGROUP,
        Feature::Matrix => wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX,
        _ => unreachable!("every feature has its flag"),
    }
}

/// The features of `adapter` that are worth asking for.
pub fn offered_features(adapter: &wgpu::Adapter) -> wgpu::Features {
    // With vectors of 128 bits, lavapipe still lists its matrices, but refuses a device that asks for them.
    let has_narrow_subgroups = adapter.get_info().subgroup_max_size < LEAST_MATRIX_SIDE;
    let has_no_use = has_narrow_subgroups || !adapter.cooperative_matrix_properties().iter().any(is_expressible);
    if has_no_use { adapter.features() - flag_of(Feature::Matrix) } else { adapter.features() }
}

/// Calls `open` with the `wanted` features. If that fails, it tries without matrices, and then with no feature at all.
pub fn with_features_that_work<T>(
    name: &str,
    wanted: wgpu::Features,
    open: impl Fn(wgpu::Features) -> Result<T, String>,
) -> Result<T, String> {
    let reason = match catching_panics(|| open(wanted)) {
        Ok(device) => return Ok(device),
        Err(reason) => reason,
    };
    let mut attempts = vec![wanted, wanted - flag_of(Feature::Matrix), wgpu::Features::empty()];
    attempts.dedup();
    for &features in &attempts[1..] {
        if let Ok(device) = catching_panics(|| open(features)) {
            tracing::warn!("\"{name}\" is opened without {}: {reason}", wanted - features);
            return Ok(device);
        }
    }
    Err(reason)
}

/// Runs `work`, and turns a panic into an error with its message. What `work` was making is never used afterwards.
fn catching_panics<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
        Err(message.unwrap_or("wgpu panicked").into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_that_panics_on_a_feature_is_opened_without_it() {
        let [f64, matrix] = [Feature::F64, Feature::Matrix].map(flag_of);
        let refusing = |broken: wgpu::Features| {
            with_features_that_work("GPU", f64 | matrix, |features| {
                assert!(!features.intersects(broken), "it is not available");
                Ok(features)
            })
        };
        assert_eq!(refusing(wgpu::Features::empty()), Ok(f64 | matrix));
        assert_eq!(refusing(matrix), Ok(f64));
        assert_eq!(refusing(f64), Ok(wgpu::Features::empty()));
        assert_eq!(with_features_that_work::<()>("GPU", f64, |_| panic!("it is dead")), Err("it is dead".into()));
    }
}
