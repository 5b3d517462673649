//! The one way from WGSL to a pipeline, and so the one place that keeps FP64 out.
//!
//! A [`Pipeline`] has private fields and is made only by [`Gate::compile`]. Singlet does not turn on wgpu's WGSL front end,
//! so none of its other code could hand it source text either.

use std::borrow::Cow;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use lru::LruCache;
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use singlet_ir::Result;
use singlet_plan::Profiler;

use crate::device::context::Context;
use crate::device::disk_cache::DiskCache;
use crate::pipeline::driver_cache::PipelineCache;
use crate::pipeline::emit::Emitter;
use singlet_ir::Feature;

/// Plans keep their own pipelines alive, so this bounds only those that no plan uses.
const MAX_CACHED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// What lets a shader use a feature: a directive in its text, and a capability of the validator.
fn permit(feature: Feature) -> (&'static str, Capabilities) {
    match feature {
        Feature::F64 => ("enable wgpu_f64;\n", Capabilities::FLOAT64),
        Feature::F16 => ("enable f16;\n", Capabilities::SHADER_FLOAT16),
        Feature::Subgroups => ("", Capabilities::SUBGROUP),
        Feature::Matrix => ("enable wgpu_cooperative_matrix;\n", Capabilities::COOPERATIVE_MATRIX),
        _ => ("", Capabilities::empty()),
    }
}

/// `text` with the directives for what it declares, and the math library.
pub fn completed(text: &str, declared: &[Feature]) -> String {
    let directives = declared.iter().map(|&feature| permit(feature).0);
    let wide_math = declared.contains(&Feature::F64).then_some(singlet_shaders::MATH_F64);
    directives.chain([text, "\n", singlet_shaders::MATH]).chain(wide_math).collect()
}

/// A shader that asks to pass.
pub struct ShaderSource<'a> {
    pub name: &'a str,
    /// WGSL.
    pub text: &'a str,
    /// For each storage buffer, whether it is written. They follow the uniforms, which have binding 0.
    pub writable: &'a [bool],
    /// The shader's entry declares FP64, and one of the kernel's values is f64.
    pub may_use_f64: bool,
    /// The other optional features that its entry declares.
    pub requires: &'a [Feature],
    pub author: Author,
}

/// Who wrote a shader, which says what can be assumed of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Author {
    /// The directives for its features, and the math library, are added to it.
    Singlet,
    /// The same, but a test has changed it, so nothing is known of its loops.
    Test,
    /// It is a whole shader, so that errors have its own line numbers. It has no uniforms, and counts its buffers from 0.
    User,
}

pub struct Pipeline {
    pipeline: wgpu::ComputePipeline,
    layout: Layout,
}

/// What the pipelines that write the same of their buffers share.
#[derive(Clone)]
pub struct Layout {
    /// Tells it from the device's others.
    pub number: usize,
    pub group: wgpu::BindGroupLayout,
    pipeline: wgpu::PipelineLayout,
}

impl Pipeline {
    pub fn raw(&self) -> &wgpu::ComputePipeline {
        &self.pipeline
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }
}

/// A pipeline, or why the gate or the driver refused the shader.
type Outcome = Result<Arc<Pipeline>, String>;

/// Each shader has a lock of its own, so that threads compile side by side, and nothing twice.
type Slot = Arc<Mutex<Option<Outcome>>>;

pub struct Gate {
    /// By the shader's text.
    outcomes: Mutex<LruCache<String, Slot, FxBuildHasher>>,
    layouts: Mutex<FxHashMap<Vec<bool>, Layout>>,
    driver_cache: Option<PipelineCache>,
    emitter: Option<Emitter>,
    counts: Mutex<(u64, u64)>,
}

impl Gate {
    pub fn new(emit_to: Option<PathBuf>, driver_cache: Option<PipelineCache>) -> Result<Self> {
        let emitter = emit_to.map(Emitter::new).transpose()?;
        let outcomes = Mutex::new(LruCache::with_hasher(MAX_CACHED, FxBuildHasher));
        Ok(Self { outcomes, layouts: Mutex::default(), driver_cache, emitter, counts: Mutex::default() })
    }

    /// How many pipelines have been made, and how many of them use f64.
    pub fn counts(&self) -> (u64, u64) {
        *self.counts.lock()
    }

    /// Keeps what the driver has compiled for the next run.
    pub fn save(&self, disk: &DiskCache) {
        self.driver_cache.iter().for_each(|cache| cache.save_if_worthwhile(disk));
    }

    pub fn compile(&self, context: &Context, source: &ShaderSource<'_>, profiler: &Profiler) -> Result<Outcome> {
        // Singlet's own text implies the rest of its source, and a user's does not.
        let key = match source.author {
            Author::User => {
                format!("{:?}{}", (source.writable, source.may_use_f64, source.requires), source.text).into()
            }
            Author::Singlet | Author::Test => Cow::from(source.text),
        };
        let known = self.outcomes.lock().get_or_insert_ref(&*key, Arc::default).clone();
        let mut known = known.lock();
        if let Some(outcome) = &*known {
            return Ok(outcome.clone());
        }
        let outcome = profiler.span("compile", || source.name.into(), || self.admit(context, source))?;
        Ok(known.insert(outcome).clone())
    }

    fn admit(&self, context: &Context, source: &ShaderSource<'_>) -> Result<Outcome> {
        let declared: Vec<Feature> =
            source.requires.iter().copied().chain(source.may_use_f64.then_some(Feature::F64)).collect();
        let is_users = source.author == Author::User;
        let whole = if is_users { source.text.into() } else { completed(source.text, &declared) };
        let allowed: Vec<Feature> =
            declared.into_iter().filter(|&feature| context.adapter.features.has(feature)).collect();
        let (mut module, info) = match inspect(&whole, &allowed) {
            Ok(inspected) => inspected,
            Err(reason) => return Ok(Err(reason)),
        };
        if let Some(emitter) = &self.emitter {
            emitter.emit(source.name, &whole, &module, &info, source.author != Author::Singlet)?;
        }

        if is_users {
            let bindings = module.global_variables.iter_mut().filter_map(|(_, variable)| variable.binding.as_mut());
            bindings.for_each(|binding| binding.binding += 1);
        }

        let _entered = context.enter();
        let (start, layout) = (Instant::now(), self.layout_for(context, source.writable));
        let cache = self.driver_cache.as_ref();
        let created = context.attempt(|device| create(device, source, module, &layout.pipeline, cache));
        context.check()?;
        cache.inspect(|cache| cache.note_compiled(start.elapsed()));
        Ok(created.map_err(|error| format!("the driver refused it: {error}")).map(|pipeline| {
            let (all, with_f64) = &mut *self.counts.lock();
            *all += 1;
            *with_f64 += u64::from(source.may_use_f64);
            Arc::new(Pipeline { pipeline, layout })
        }))
    }

    fn layout_for(&self, context: &Context, writable: &[bool]) -> Layout {
        let mut layouts = self.layouts.lock();
        let number = layouts.len();
        layouts.entry(writable.into()).or_insert_with(|| layout(context, number, writable)).clone()
    }
}

/// Parses `text` and validates it as for an adapter that has only what is allowed, which never includes 64-bit
/// integers. What the entry point does not use is then dropped.
pub fn inspect(text: &str, allowed: &[Feature]) -> Result<(naga::Module, ModuleInfo), String> {
    let allowed = allowed.iter().map(|&feature| permit(feature).1).collect();
    let validate = |module: &naga::Module| {
        Validator::new(ValidationFlags::all(), allowed).validate(module).map_err(|error| error.emit_to_string(text))
    };
    let mut module = naga::front::wgsl::parse_str(text).map_err(|error| error.emit_to_string(text))?;
    validate(&module)?;
    naga::compact::compact(&mut module, naga::compact::KeepUnused::No);
    let info = validate(&module)?;
    Ok((module, info))
}

fn create(
    device: &wgpu::Device,
    &ShaderSource { name, author, .. }: &ShaderSource<'_>,
    module: naga::Module,
    layout: &wgpu::PipelineLayout,
    cache: Option<&PipelineCache>,
) -> wgpu::ComputePipeline {
    let descriptor =
        wgpu::ShaderModuleDescriptor { label: Some(name), source: wgpu::ShaderSource::Naga(Cow::Owned(module)) };
    let is_foreign = author != Author::Singlet;
    // A guard on each index, loop and division would sit in every inner loop.
    let checks = wgpu::ShaderRuntimeChecks {
        bounds_checks: is_foreign,
        force_loop_bounding: is_foreign,
        int_div_checks: is_foreign,
        ..wgpu::ShaderRuntimeChecks::checked()
    };
    // SAFETY: a buffer's index is an operand's address at a point of the kernel's space, and a launch binds all those.
    // The templates clamp a point that is past an edge, and test an index that comes from data or that a mask covers.
    // Any other array's index follows from constants and the invocation's number.
    // Every loop counts up to a size that the host supplies, or halves down to 0. The shaders divide by those sizes,
    // which are never 0 as no kernel is empty, and in `div_i32`, which guards its divisor.
    let module = unsafe { device.create_shader_module_trusted(descriptor, checks) };
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some(name),
        layout: Some(layout),
        module: &module,
        entry_point: None,
        // Every kernel of Singlet's writes its workgroup memory before reading it.
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: is_foreign,
        },
        cache: cache.map(|cache| &cache.raw),
    })
}

fn layout(context: &Context, number: usize, writable: &[bool]) -> Layout {
    let storage = writable.iter().map(|&writable| wgpu::BufferBindingType::Storage { read_only: !writable });
    let entries = std::iter::once(wgpu::BufferBindingType::Uniform).chain(storage).zip(0..).map(|(ty, binding)| {
        let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset: binding == 0, min_binding_size: None };
        wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
    });
    let entries: Vec<_> = entries.collect();
    let group =
        context.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
    let descriptor =
        wgpu::PipelineLayoutDescriptor { label: None, bind_group_layouts: &[Some(&group)], immediate_size: 0 };
    let pipeline = context.device.create_pipeline_layout(&descriptor);
    Layout { number, group, pipeline }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shader(declarations: &str, expression: &str) -> String {
        format!(
            "@group(0) @binding(1) var<storage, read_write> x: array<f32>; {declarations}
             @compute @workgroup_size(1) fn main() {{ x[0] = {expression}; }}"
        )
    }

    #[test]
    fn f64_is_refused_however_it_is_spelt() {
        let hidden = [
            shader("", "f32(f64(x[0]) * f64(x[1]))"),
            shader("", "f32(vec2<f64>(vec2f(x[0])).y)"),
            shader("alias Wide = f64;", "f32(Wide(x[0]) * 0.044715)"),
            shader("fn unused(y: f64) -> f64 { return y; }", "1.0"),
            shader("var<private> half_of = 0.5lf;", "f32(half_of)"),
        ];
        for text in hidden {
            let declared = format!("enable wgpu_f64; {text}");
            assert!(inspect(&text, &[]).is_err(), "{text}");
            let refusal = inspect(&declared, &[]).expect_err(&declared);
            assert!(refusal.contains("64"), "{refusal}");
            assert!(inspect(&declared, &[Feature::F64]).is_ok(), "{declared}");
        }
    }

    #[test]
    fn wide_integers_are_refused_even_beside_f64() {
        for text in [shader("", "f32(i64(x[0]))"), shader("", "f32(u64(x[0]) >> 3u)")] {
            let refusal = inspect(&text, &[Feature::F64]).expect_err(&text);
            assert!(refusal.contains("64"), "{refusal}");
            assert!(inspect(&format!("enable wgpu_int64; {text}"), &[Feature::F64]).is_err(), "{text}");
        }
    }

    #[test]
    fn the_math_library_needs_no_f64() {
        assert!(inspect(&shader(singlet_shaders::MATH, "tanh_f32(x[0] * 0.044715)"), &[]).is_ok());
    }
}
