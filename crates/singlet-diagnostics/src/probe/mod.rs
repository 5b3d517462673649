//! What a bug report needs to know about a machine.

mod host;
pub(crate) mod self_test;

use std::panic::{self, AssertUnwindSafe};

use serde::{Serialize, Serializer};
use singlet::{Adapter, AdapterKind, DType, DeviceOptions, Fallback, Feature, Selection, Support};

pub use self::host::Host;
pub(crate) use self::self_test::gelu;
use crate::Error;

/// A machine, its adapters, and the device that Singlet picks on it.
#[derive(Clone, Debug, Serialize)]
pub struct Probe {
    /// Singlet's version.
    pub version: &'static str,
    /// The machine.
    pub host: Host,
    /// `cpu` or `gpu:N`; nothing if the device that was asked for cannot be opened.
    pub selected: Option<String>,
    /// Why it is selected, or why it cannot be opened.
    pub reason: String,
    /// What `auto` selects, whatever was asked for.
    pub auto: Option<String>,
    /// Every adapter, the best first.
    pub adapters: Vec<TestedAdapter>,
    /// What to try in order to reach a GPU.
    pub remedies: Vec<String>,
}

/// An adapter as the options open it, and how it did.
#[derive(Clone, Debug, Serialize)]
pub struct TestedAdapter {
    /// Its description.
    #[serde(flatten)]
    pub adapter: Adapter,
    /// How each dtype runs on it.
    #[serde(serialize_with = "as_map")]
    pub dtypes: Vec<(DType, Support)>,
    /// `pass`, `fail` and the cause, or `skipped` in a dry run.
    pub self_test: String,
}

/// Looks at the machine, and tests each adapter under `options`.
pub fn run(options: &DeviceOptions) -> Probe {
    let host = Host::detect();
    let adapters = singlet::adapters();
    let has_hardware = adapters.iter().any(|adapter| adapter.kind != AdapterKind::Software);
    let (selected, reason) = select(options);
    Probe {
        version: env!("CARGO_PKG_VERSION"),
        selected,
        reason,
        auto: select(&options.clone().device(Selection::Auto)).0,
        remedies: host.remedies(has_hardware, !adapters.is_empty()),
        adapters: adapters.into_iter().map(|adapter| test(adapter, options)).collect(),
        host,
    }
}

impl Probe {
    /// Why the selected device is not an adapter with all of `features`, if it is not.
    pub fn shortfall(&self, features: &[Feature]) -> Option<String> {
        let mut adapters = self.adapters.iter().map(|tested| &tested.adapter);
        let Some(adapter) =
            adapters.find(|adapter| self.selected == Some(Selection::Adapter(adapter.index).to_string()))
        else {
            return Some(format!("no adapter is selected: {}", self.reason));
        };
        let missing: Vec<String> =
            features.iter().filter(|&&feature| !adapter.features.has(feature)).map(Feature::to_string).collect();
        (!missing.is_empty()).then(|| format!("\"{}\" lacks {}", adapter.name, missing.join(" and ")))
    }
}

fn select(options: &DeviceOptions) -> (Option<String>, String) {
    match options.open() {
        Ok(device) => {
            let selection = device.adapter().map_or(Selection::Cpu, |adapter| Selection::Adapter(adapter.index));
            (Some(selection.to_string()), device.choice().into())
        }
        // Its own help is to run `probe`.
        Err(singlet::Error::NoDevice { reason }) => (None, reason),
        Err(error) => (None, error.to_string()),
    }
}

fn test(found: Adapter, options: &DeviceOptions) -> TestedAdapter {
    let device = options.clone().device(Selection::Adapter(found.index)).fallback(Fallback::Deny).open();
    let adapter = device.as_ref().ok().and_then(|device| device.adapter().cloned()).unwrap_or(found);
    let verdict = device.map_err(Into::into).and_then(|device| {
        if device.is_dry_run() {
            return Ok("skipped");
        }
        // A driver that makes wgpu panic must not cost the report on the others.
        let outcome = panic::catch_unwind(AssertUnwindSafe(move || self_test::run(&device)));
        outcome.unwrap_or_else(|_| Err(Error::WrongResult("its driver caused a panic".into()))).map(|()| "pass")
    });
    TestedAdapter {
        dtypes: DType::ALL.iter().map(|&dtype| (dtype, adapter.support(dtype))).collect(),
        self_test: verdict.map_or_else(|error| format!("fail: {error}"), String::from),
        adapter,
    }
}

fn as_map<S: Serializer>(pairs: &[(DType, Support)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().copied())
}
