use std::path::PathBuf;

use crate::DType;

/// The result of anything in Singlet that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What was asked, what stood in the way and, where there is a remedy, what to do.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An op was given shapes, dtypes, devices or attributes that it does not accept.
    #[error("`{op}`{}: {reason}", if operands.is_empty() { String::new() } else { format!(" of {operands}") })]
    Argument {
        /// The op that refused.
        op: &'static str,
        /// Its tensors, as in `f32[2, 3] and f32[4]`.
        operands: String,
        /// What is wrong with them.
        reason: String,
    },

    /// An op met a value that it cannot use, such as an index out of range. Reported when a result is read.
    #[error("`{op}`: {reason}")]
    Value {
        /// The op that met it.
        op: &'static str,
        /// What was wrong.
        reason: String,
    },

    /// An op needs the CPU, and the fallback policy forbids that.
    #[error(
        "`{op}` on {dtype} cannot run on \"{device}\": {reason}, and the fallback policy is `deny`\nhelp: {}pass `--fallback warn`",
        if *dtype == DType::F64 { "convert the tensor to f32, or " } else { "" }
    )]
    FallbackDenied {
        /// The op that has no kernel.
        op: &'static str,
        /// The dtype in which it has none.
        dtype: DType,
        /// The device's name.
        device: String,
        /// Why it has none.
        reason: String,
    },

    /// The device cannot hold another buffer.
    #[error(
        "out of memory on \"{device}\": {} were asked for while {} were in use{}\nhelp: use a smaller batch, shorter rows or a smaller model",
        size(*requested),
        size(*held),
        limit.map_or(String::new(), |limit| format!(", and the limit is {}", size(limit)))
    )]
    OutOfMemory {
        /// The device's name.
        device: String,
        /// The size of the buffer that could not be had.
        requested: usize,
        /// The bytes that tensors already took.
        held: usize,
        /// The memory limit that the device was opened with.
        limit: Option<usize>,
    },

    /// The requested device does not exist or cannot be opened.
    #[error("{reason}\nhelp: `singlet probe` lists the adapters and says how to get one")]
    NoDevice {
        /// What was asked, and what was found.
        reason: String,
    },

    /// The device is gone, with every tensor on it: the driver reset it, or cut its work short. A new one can be opened.
    #[error("\"{device}\" was lost: {reason}\nhelp: open the device again, and go on from the last checkpoint")]
    DeviceLost {
        /// The device's name.
        device: String,
        /// What is known of the cause.
        reason: String,
    },

    /// The driver refused a command. Nothing that the device computes afterwards is trusted.
    #[error("\"{device}\" failed: {reason}")]
    Driver {
        /// The device's name.
        device: String,
        /// The driver's message.
        reason: String,
    },

    /// An option or environment variable has a value that means nothing.
    #[error("`{value}` is not a valid {name}: expected {expected}")]
    Setting {
        /// The option.
        name: &'static str,
        /// What it was given.
        value: String,
        /// What it takes.
        expected: String,
    },

    /// A file cannot be read, written or understood.
    #[error("{}: {reason}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
}

/// A size in MiB, unless that would round it away.
fn size(bytes: usize) -> String {
    let mib = bytes as f64 / f64::from(1 << 20);
    if mib < 0.005 { format!("{bytes} bytes") } else { format!("{mib:.2} MiB") }
}

/// An empty vector with room for `len` elements. Where `Vec::with_capacity` would abort, this is an error.
pub fn host_vec<T>(len: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(len).map(|()| vector).map_err(|_| Error::OutOfMemory {
        device: "the host".into(),
        requested: len.saturating_mul(size_of::<T>()),
        held: 0,
        limit: None,
    })
}
