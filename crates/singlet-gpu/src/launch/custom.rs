//! Users' own shaders: what they declare, whether that fits a call, and their way through the gate.

use std::sync::Arc;

use naga::{AddressSpace, ArraySize, Scalar, ShaderStage, StorageAccess, TypeInner};
use singlet_ir::{DType, Result};
use singlet_plan::{Prepared, Profiler, Stopwatch};

use crate::device::context::Context;
use crate::pipeline::gate::{self, Author, Gate, Pipeline, ShaderSource};
use crate::queue::bind_groups::{Bound, Dispatch};
use crate::queue::memory::Memory;
use crate::queue::recorder::Recorder;
use singlet_ir::Feature;

/// Nothing is known of a user's work, so each element counts as one of a map does.
const EFFORT_PER_ELEMENT: usize = 64;

/// A valid compute shader with one entry point, whose buffers are arrays.
#[derive(Debug)]
pub struct CustomShader {
    name: &'static str,
    text: String,
    requires: Vec<Feature>,
    buffers: Vec<Declaration>,
    workgroup_size: [u32; 3],
}

#[derive(Debug)]
struct Declaration {
    line: u32,
    binding: usize,
    is_writable: bool,
    element: Scalar,
}

/// One call of a user's shader, ready to run.
pub struct Launch {
    pub name: &'static str,
    pipeline: Arc<Pipeline>,
    /// Of each binding. The last is the result.
    bytes: Vec<u64>,
    grid: [u32; 3],
    effort: usize,
}

impl CustomShader {
    /// Checks `text` as for an adapter that has what it `requires` and no more. The error points at a line of it.
    pub fn new(name: &'static str, text: String, requires: &[Feature]) -> Result<Self, String> {
        let (module, _) = gate::inspect(&text, requires)?;
        let [entry] = &module.entry_points[..] else { return Err("it needs exactly one entry point".into()) };
        if entry.stage != ShaderStage::Compute || entry.workgroup_size_overrides.is_some() {
            return Err("its entry point must be `@compute`, with a constant workgroup size".into());
        }
        let mut buffers = Vec::new();
        for (handle, variable) in module.global_variables.iter() {
            let Some(binding) = &variable.binding else { continue };
            let line = module.global_variables.get_span(handle).location(&text).line_number;
            let (0, AddressSpace::Storage { access }, Some(element)) =
                (binding.group, variable.space, element_of(&module, variable.ty))
            else {
                return Err(format!("line {line}: a binding must be a `var<storage>` array of numbers in group 0"));
            };
            let is_writable = access.contains(StorageAccess::STORE);
            buffers.push(Declaration { line, binding: binding.binding as usize, is_writable, element });
        }
        Ok(Self { name, workgroup_size: entry.workgroup_size, text, requires: requires.into(), buffers })
    }

    /// What it was named.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Checks its declarations against the dtypes of a call's inputs, which are followed by that of the result.
    pub fn accepts(&self, dtypes: &[DType]) -> Result<(), String> {
        let result = dtypes.len() - 1;
        for &Declaration { line, binding, is_writable, element } in &self.buffers {
            let Some(&dtype) = dtypes.get(binding) else {
                return Err(format!("line {line}: there is no binding {binding}, as the result is binding {result}"));
            };
            if is_writable != (binding == result) {
                let (what, access) = if is_writable { ("an input", "read") } else { ("the result", "read_write") };
                return Err(format!("line {line}: binding {binding} is {what}, and must be `var<storage, {access}>`"));
            }
            let (own, words) = match dtype {
                DType::F32 => (Scalar::F32, "`f32`"),
                DType::F64 => (Scalar::F64, "`f64`"),
                DType::F16 => (Scalar::F16, "`f16`"),
                DType::BF16 => (Scalar::U32, "pairs"),
                _ => (Scalar::I32, "`i32`"),
            };
            if element != own && element != Scalar::U32 {
                return Err(format!(
                    "line {line}: binding {binding} holds {dtype}, so it must be declared as {words} or as the bits in `u32`"
                ));
            }
        }
        if self.buffers.iter().all(|buffer| buffer.binding != result) {
            return Err(format!("it never uses binding {result}, which is the result"));
        }
        if self.requires.contains(&Feature::F64) && !dtypes.contains(&DType::F64) {
            return Err("it requires f64, which only a call with an f64 tensor may use".into());
        }
        Ok(())
    }

    /// The workgroups that give each of `len` elements an invocation along x.
    pub fn workgroups_for(&self, len: usize) -> [u32; 3] {
        [len.div_ceil(self.workgroup_size[0] as usize) as u32, 1, 1]
    }

    /// See [`Gpu::prepare_custom`](crate::Gpu::prepare_custom).
    pub(crate) fn prepare(
        &self,
        context: &Context,
        gate: &Gate,
        profiler: &Profiler,
        arrays: &[(DType, usize)],
        grid: [u32; 3],
    ) -> Result<Result<Prepared, String>> {
        let adapter = &context.adapter;
        let bytes: Vec<u64> =
            arrays.iter().map(|(dtype, len)| (len * dtype.bytes()).next_multiple_of(4) as u64).collect();
        let (largest, limits) = (1 << adapter.limits.binding_bytes.min(1 << 30).ilog2(), adapter.limits);
        if let Some(missing) = self.requires.iter().find(|&&feature| !adapter.features.has(feature)) {
            return Ok(Err(format!("it needs the feature `{missing}`")));
        }
        if arrays.len() > limits.bindings as usize || bytes.iter().any(|&bytes| bytes > largest) {
            return Ok(Err(format!("the device binds at most {} tensors of {largest} bytes", limits.bindings)));
        }
        if grid.iter().any(|&count| count > limits.workgroups_per_axis) {
            return Ok(Err(format!("the device runs at most {} workgroups along an axis", limits.workgroups_per_axis)));
        }

        let writable: Vec<bool> = (1..=arrays.len()).map(|count| count == arrays.len()).collect();
        let requires: Vec<Feature> = self.requires.iter().copied().filter(|&it| it != Feature::F64).collect();
        let source = ShaderSource {
            name: self.name,
            text: &self.text,
            writable: &writable,
            may_use_f64: requires.len() < self.requires.len() && arrays.iter().any(|array| array.0 == DType::F64),
            requires: &requires,
            author: Author::User,
        };
        let effort = arrays.iter().map(|(_, len)| len * EFFORT_PER_ELEMENT).max().unwrap_or(0);
        let pipeline = gate.compile(context, &source, profiler)?;
        Ok(pipeline.map(|pipeline| Arc::new(Launch { name: self.name, pipeline, bytes, grid, effort }) as Prepared))
    }
}

fn element_of(module: &naga::Module, ty: naga::Handle<naga::Type>) -> Option<Scalar> {
    let TypeInner::Array { base, size: ArraySize::Dynamic, .. } = module.types[ty].inner else { return None };
    match module.types[base].inner {
        TypeInner::Scalar(scalar) | TypeInner::Atomic(scalar) => Some(scalar),
        _ => None,
    }
}

impl Launch {
    /// Zeroes the result, so that what the shader leaves alone is the same on every run, and dispatches.
    pub fn run(
        &self,
        recorder: &mut Recorder,
        context: &Context,
        memories: &[&Memory],
        stopwatch: Option<Stopwatch>,
    ) -> Result<()> {
        let bindings: Vec<_> =
            memories.iter().zip(&self.bytes).map(|(&memory, &bytes)| Bound { memory, bytes: 0..bytes }).collect();
        let result = &bindings[bindings.len() - 1];
        recorder.clear(context, result.memory, result.bytes.end);
        let Self { ref pipeline, grid, effort, .. } = *self;
        recorder.dispatch(
            context,
            &Dispatch { pipeline, bindings: &bindings, uniforms: &[0; 4], grid, effort },
            stopwatch,
        )
    }
}
