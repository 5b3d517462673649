//! Asks the registry about each op, by recording it on sample tensors and planning it without running it.

use std::iter::repeat;

use rustc_hash::FxHashSet;
use serde::Serialize;
use singlet_gpu::Trial;
use singlet_plan::Kernel;

use super::samples::{SAMPLES, SIDE};
use crate::{DType, Device, PassedOver, Result, Tensor};

/// How one op runs in one dtype on a device.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KernelChoice {
    /// The op.
    pub op: &'static str,
    /// The dtype of its operands.
    pub dtype: DType,
    /// The variants picked for operands of 64 by 64, joined by ` + `, or `"none"` if there is nothing to compute, as for
    /// a view. `None` if the op needs the CPU.
    pub kernel: Option<String>,
    /// Why it needs the CPU.
    pub reason: Option<String>,
    /// The variants that were not picked.
    pub passed_over: Vec<PassedOver>,
}

impl Device {
    /// For each op and each dtype that it accepts, the kernels that the registry picks, or why the op needs the CPU.
    pub fn kernels(&self) -> Result<Vec<KernelChoice>> {
        let survey = self.survey()?.into_iter().map(|(op, dtype, kernels)| {
            let mut choice = KernelChoice { op, dtype, kernel: None, reason: None, passed_over: Vec::new() };
            let Some(gpu) = &self.0.gpu else {
                return KernelChoice { reason: Some("the device is the CPU".into()), ..choice };
            };
            let mut picked = Vec::new();
            for explained in kernels.iter().map(|kernel| gpu.explain(kernel)) {
                match explained.variant {
                    Ok(name) if picked.contains(&name) => continue,
                    Ok(name) => picked.push(name),
                    Err(unsupported) if unsupported.op == op => choice.reason = Some(unsupported.reason),
                    Err(unsupported) => {
                        _ = choice.reason.get_or_insert(format!("`{}`: {}", unsupported.op, unsupported.reason))
                    }
                }
                choice.passed_over.retain(|known| explained.passed_over.iter().all(|new| new.kernel != known.kernel));
                choice.passed_over.extend(explained.passed_over);
            }
            choice.passed_over.retain(|other| !picked.contains(&other.kernel));
            let kernel = if kernels.is_empty() { "none".into() } else { picked.join(" + ") };
            KernelChoice { kernel: choice.reason.is_none().then_some(kernel), ..choice }
        });
        Ok(survey.collect())
    }

    /// Compiles, for each primitive op and dtype, every variant that the device can run. Together
    /// with [`emit_shaders`](crate::DeviceOptions::emit_shaders), that writes them all out.
    #[doc(hidden)]
    pub fn compile_all_kernels(&self) -> Result<()> {
        let Some(gpu) = &self.0.gpu else { return Ok(()) };
        let mut seen = FxHashSet::default();
        let kernels = self.survey()?.into_iter().flat_map(|(_, dtype, kernels)| kernels.into_iter().zip(repeat(dtype)));
        kernels
            .filter(|(kernel, dtype)| seen.insert((kernel.family.name(), kernel.headline().0, *dtype)))
            .try_for_each(|(kernel, _)| gpu.compile_variants(&kernel))
    }

    /// Trials that between them take each path of each kernel variant that the device may use.
    #[doc(hidden)]
    pub fn trials(&self) -> Vec<Trial> {
        self.0.gpu.iter().filter(|_| !self.is_dry_run()).flat_map(|gpu| gpu.trials()).collect()
    }

    /// Runs one of those, and returns what is wrong with its variant.
    #[doc(hidden)]
    pub fn run_trial(&self, trial: Trial) -> Result<Option<String>> {
        self.0.gpu.as_ref().map_or(Ok(None), |gpu| gpu.run_trial(trial))
    }

    fn survey(&self) -> Result<Vec<(&'static str, DType, Vec<Kernel>)>> {
        let index = Tensor::from_slice(&[0; SIDE], &[SIDE], self)?;
        let zeros =
            |&dtype: &DType| Tensor::from_bytes(&vec![0; SIDE * SIDE * dtype.bytes()], dtype, &[SIDE, SIDE], self);
        let matrices = DType::ALL.iter().map(zeros).collect::<Result<Vec<_>>>()?;
        let mut survey = Vec::new();
        for (op, sample) in SAMPLES {
            for matrix in &matrices {
                // An op that refuses a dtype gets no row.
                let Ok(result) = crate::random::preserving_state(|| sample(matrix, &index)) else { continue };
                let kernels = self.executor().kernels(std::slice::from_ref(&result.view().node))?;
                survey.push((*op, matrix.dtype(), kernels));
            }
        }
        Ok(survey)
    }
}
