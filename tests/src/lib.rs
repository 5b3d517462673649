//! What the end-to-end tests share. `cargo xtask test` runs them once for each device, which it names in the environment.

use std::sync::LazyLock;

use singlet::{Device, DeviceOptions, Fallback, Tensor};

/// The options of the device under test, for a test that counts or changes something and so needs its own.
pub fn options() -> DeviceOptions {
    DeviceOptions::from_env().expect("the environment names a device").fallback(Fallback::Allow)
}

/// The device under test. Tests share it, and with it their compiled shaders.
pub fn device() -> Device {
    static DEVICE: LazyLock<Device> = LazyLock::new(|| options().open().expect("the device under test opens"));
    DEVICE.clone()
}

/// Whether the device under test is the CPU, in which case `test` is printed as skipped.
pub fn skips_cpu(test: &str) -> bool {
    let is_cpu = device().is_cpu();
    if is_cpu {
        // Straight to the stream, since the test harness hides what a passing test prints.
        _ = std::io::Write::write_all(&mut std::io::stderr(), format!("skipped on the CPU: {test}\n").as_bytes());
    }
    is_cpu
}

/// Values from -1 to 1 that are the same on every device. They are uploaded, so no shader is compiled for them.
pub fn sample(shape: &[usize], seed: u32, device: &Device) -> Tensor {
    let mut state = seed.wrapping_mul(0x9e37_79b9) | 1;
    let values = (0..shape.iter().product()).map(|_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 8) as f32 / (1 << 23) as f32 - 1.0
    });
    Tensor::from_slice(&values.collect::<Vec<_>>(), shape, device).expect("the shape fits the values")
}
