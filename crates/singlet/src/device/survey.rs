//! Asks the registry about each op, by recording it on sample tensors and planning it without running it.

use serde::Serialize;
use singlet_plan::Kernel;

use crate::{AttentionOptions, DType, Device, PassedOver, Result, Tensor};

/// How one op runs in one dtype on a device.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KernelChoice {
    /// The op.
    pub op: &'static str,
    /// The dtype of its operands.
    pub dtype: DType,
    /// The variants picked for operands of 64 by 64, joined by ` + `. `None` if the op needs the CPU.
    pub kernel: Option<String>,
    /// Why it needs the CPU.
    pub reason: Option<String>,
    /// The variants that were not picked.
    pub passed_over: Vec<PassedOver>,
}

/// An op applied to a square matrix, and to a vector of indices into it.
type Sample = (&'static str, fn(&Tensor, &Tensor) -> Result<Tensor>);

macro_rules! samples {
    (unary: $($unary:ident)*; binary: $($binary:ident)*; $($name:literal => $sample:expr,)*) => {
        &[
            $((stringify!($unary), |x, _| x.$unary()),)*
            $((stringify!($binary), |x, _| x.$binary(x)),)*
            $(($name, $sample),)*
        ]
    };
}

const SAMPLES: &[Sample] = samples! {
    unary: neg abs sign floor exp expm1 log log1p sqrt rsqrt reciprocal sin cos tanh sigmoid erf relu gelu gelu_tanh silu;
    binary: add sub mul div pow maximum minimum eq ne lt le gt ge matmul;
    "cast" => |x, _| Ok(x.cast(if x.dtype() == DType::F32 { DType::F16 } else { DType::F32 })),
    "where" => |x, index| index.gt(0)?.select(x, x),
    "dropout" => |x, _| x.dropout(0.5),
    "sum" => |x, _| x.sum(-1, false),
    "mean" => |x, _| x.mean(-1, false),
    "amax" => |x, _| x.amax(-1, false),
    "amin" => |x, _| x.amin(-1, false),
    "argmax" => |x, _| x.argmax(-1, false),
    "softmax" => |x, _| x.softmax(-1),
    "log_softmax" => |x, _| x.log_softmax(-1),
    "layer_norm" => |x, _| x.layer_norm(&[SIDE], None, None, 1e-5),
    "rms_norm" => |x, _| x.rms_norm(&[SIDE], None, 1e-5),
    "linear" => |x, _| x.linear(x, None),
    "scaled_dot_product_attention" => |x, _| x.attention(x, x, AttentionOptions::new()),
    "cat" => |x, _| Tensor::cat(&[x, x], 0),
    "embedding" => |x, index| x.embedding(index, None),
    "index_select" => |x, index| x.index_select(1, index),
    "gather" => |x, index| x.gather(0, &index.expand(x.shape())?),
    "scatter_add" => |x, index| x.scatter_add(0, &index.expand(x.shape())?, x),
    "cross_entropy" => |x, index| x.cross_entropy(index),
};

const SIDE: usize = 64;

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
            KernelChoice { kernel: choice.reason.is_none().then(|| picked.join(" + ")), ..choice }
        });
        Ok(survey.collect())
    }

    /// Compiles, for each op and dtype of [`kernels`](Self::kernels), every variant that the device can run. Together
    /// with [`emit_shaders`](crate::DeviceOptions::emit_shaders), that writes them all out.
    pub fn compile_all_kernels(&self) -> Result<()> {
        let Some(gpu) = &self.0.gpu else { return Ok(()) };
        self.survey()?.iter().flat_map(|(.., kernels)| kernels).try_for_each(|kernel| gpu.compile_variants(kernel))
    }

    fn survey(&self) -> Result<Vec<(&'static str, DType, Vec<Kernel>)>> {
        let index = Tensor::from_slice(&[0; SIDE], &[SIDE], self)?;
        let zeros =
            |&dtype: &DType| Tensor::from_bytes(&vec![0; SIDE * SIDE * dtype.bytes()], dtype, &[SIDE, SIDE], self);
        let matrices = DType::ALL.iter().map(zeros).collect::<Result<Vec<_>>>()?;
        let mut survey = Vec::new();
        for (op, sample) in SAMPLES {
            for matrix in &matrices {
                // An op that refuses a dtype, or has nothing to do in it, gets no row.
                let Ok(result) = crate::random::preserving_state(|| sample(matrix, &index)) else { continue };
                let kernels = self.executor().kernels(std::slice::from_ref(&result.view().node))?;
                survey.extend((!kernels.is_empty()).then(|| (*op, matrix.dtype(), kernels)));
            }
        }
        Ok(survey)
    }
}
