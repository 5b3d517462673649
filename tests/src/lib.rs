//! What the end-to-end tests share. `cargo xtask test` runs them once for each device, which it names in the environment.

mod manual;

use std::fs::File;
use std::io::Write;
use std::process::Command;
use std::sync::LazyLock;

use singlet::{Device, DeviceOptions, Fallback, Feature, Tensor};

/// The options of the device under test, for a test that counts or changes something and so needs its own.
pub fn options() -> DeviceOptions {
    DeviceOptions::from_env().expect("the environment names a device").fallback(Fallback::Allow)
}

/// The device under test. Tests share it, and with it their compiled shaders.
pub fn device() -> Device {
    static DEVICE: LazyLock<Device> = LazyLock::new(|| options().open().expect("the device under test opens"));
    DEVICE.clone()
}

/// Says that the calling test, which is of `what`, does not apply to the device under test.
pub fn skip(what: &str) {
    note_skip("whole", what);
}

/// Says that the calling test leaves out `what`, and runs the rest.
pub fn skip_part(what: &str) {
    note_skip("part", what);
}

/// The test harness knows no skips, so `cargo xtask test` learns of them from a file: a line for each, with its extent
/// and the test's name.
fn note_skip(extent: &str, what: &str) {
    // Straight to the stream, since the test harness hides what a passing test prints.
    _ = writeln!(std::io::stderr(), "skipped on {}: {what}", device().name());
    let Some(path) = std::env::var_os("SINGLET_TEST_SKIPS") else { return };
    let line = format!("{extent} {}\n", test_name());
    let mut file = File::options().append(true).open(path).expect("the file of skips opens");
    file.write_all(line.as_bytes()).expect("the skip is noted");
}

fn test_name() -> String {
    std::thread::current().name().expect("the harness names its threads").to_owned()
}

/// Whether the device under test is the CPU, in which case `test` is printed as skipped.
pub fn skips_cpu(test: &str) -> bool {
    device().is_cpu().then(|| skip(test)).is_some()
}

/// Whether the device under test is a GPU, in which case `test`, which no GPU's kernels bear on, is printed as skipped.
pub fn skips_gpus(test: &str) -> bool {
    (!device().is_cpu()).then(|| skip(test)).is_some()
}

/// Whether the device under test has every feature, and so is the one to run what does not depend on the driver.
pub fn has_every_feature() -> bool {
    device().adapter().is_some_and(|adapter| Feature::ALL.iter().all(|&feature| adapter.features.has(feature)))
}

/// Whether the calling test has this process to itself. If not, it is run again in one of its own, with these
/// variables set, and must pass there.
pub fn is_in_own_process(variables: &[(&str, &str)]) -> bool {
    const MARK: &str = "SINGLET_TEST_IS_ALONE";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let test = test_name();
    let mut command = Command::new(std::env::current_exe().expect("the tests know their own file"));
    let run = command.args(["--exact", &test]).env(MARK, "1").envs(variables.iter().copied()).output();
    let run = run.expect("the tests can be started");
    let said = String::from_utf8_lossy(&[run.stdout, run.stderr].concat()).into_owned();
    assert!(run.status.success() && said.contains("1 passed"), "{said}");
    false
}

/// Asserts that two tensors, on any devices, agree to within `tolerance`, both relative and absolute.
#[track_caller]
pub fn assert_near(got: &Tensor, want: &Tensor, tolerance: f64, what: &str) {
    assert_eq!((got.shape(), got.dtype()), (want.shape(), want.dtype()), "{what}");
    let [got, want] =
        [got, want].map(|tensor| tensor.to_vec::<f64>().unwrap_or_else(|error| panic!("{what}: {error}")));
    for (at, (got, want)) in got.into_iter().zip(want).enumerate() {
        let is_near = got == want
            || (got.is_nan() && want.is_nan())
            || (want.is_finite() && (got - want).abs() <= tolerance * (1.0 + want.abs()));
        assert!(is_near, "{what}: element {at} is {got}, not {want}");
    }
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
