//! Writes and compiles one variant of one kernel.

use singlet_ir::Result;
use singlet_plan::{Backend, Kernel, Profiler};

use crate::Patch;
use crate::device::context::Context;
use crate::device::disk_cache::DiskCache;
use crate::launch::compiled::Compiled;
use crate::pipeline::gate::{Author, Gate, ShaderSource};
use crate::queue::bind_groups::MAX_UNIFORM_BYTES;
use crate::select::variants::Variant;
use crate::shader::Shader;

/// The parts of an open device that it takes to compile a variant and try it out.
pub struct Compiler<'a> {
    /// The device itself, on which trials and timings run.
    pub backend: &'a dyn Backend,
    pub context: &'a Context,
    pub gate: &'a Gate,
    pub disk: &'a DiskCache,
    pub patches: &'a [Patch],
    pub profiler: &'a Profiler,
}

impl Compiler<'_> {
    pub fn write(&self, variant: &Variant, kernel: &Kernel) -> Shader {
        let shader = variant.write(kernel, &self.context.target);
        self.patches_of(variant).fold(shader, |shader, patch| Shader { text: patch(&shader.text), ..shader })
    }

    /// The inner error says why the variant cannot be compiled for this kernel.
    pub fn compile(&self, variant: &Variant, kernel: &Kernel) -> Result<Result<Compiled, String>> {
        let shader = self.write(variant, kernel);
        if shader.uniforms.bytes() > MAX_UNIFORM_BYTES {
            return Ok(Err("its operands have too many axes".into()));
        }
        if shader.grid[1] > self.context.adapter.limits.workgroups_per_axis {
            return Ok(Err("it needs more workgroups than one dispatch has".into()));
        }
        let writable: Vec<bool> = kernel.bindings.iter().map(|binding| binding.writable).collect();
        let source = ShaderSource {
            name: variant.name,
            text: &shader.text,
            writable: &writable,
            may_use_f64: variant.declares_f64 && kernel.has_f64(),
            requires: variant.requires(),
            author: self.patches_of(variant).next().map_or(Author::Singlet, |_| Author::Test),
        };
        let pipeline = self.gate.compile(self.context, &source, self.profiler)?;
        Ok(pipeline.map(|pipeline| Compiled::new(variant.name, kernel, shader, pipeline)))
    }

    fn patches_of(&self, variant: &Variant) -> impl Iterator<Item = fn(&str) -> String> {
        let applies = |name: &str| name == variant.name || name == variant.family();
        self.patches.iter().filter(move |(name, _)| applies(name)).map(|&(_, patch)| patch)
    }
}
