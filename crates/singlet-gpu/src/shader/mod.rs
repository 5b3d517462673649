//! Joins a template, its constants and a kernel's generated hooks into a shader.
//!
//! A shader's text depends on dtypes, on the number of axes and on which strides are 0 or 1. Sizes, the other strides,
//! offsets and scalars are uniforms, so that they change without a new pipeline.

mod hooks;
mod map;
mod matmul;
mod program;
mod rows;
mod template;
mod uniforms;

use std::fmt::Display;

pub use map::{indexed, map};
pub use matmul::{Matmul, Product};
pub use rows::Rows;
use singlet_ir::Target;
use singlet_plan::Kernel;
pub use template::instantiate;
pub use uniforms::{Form, Uniforms};

pub struct Shader {
    pub text: String,
    pub uniforms: Uniforms,
    /// Workgroups along x and y.
    pub grid: [u32; 2],
}

/// What a variant asks of a device for one kernel.
pub struct Needs {
    pub invocations: usize,
    pub workgroup_bytes: usize,
    /// Loop iterations in one invocation.
    pub iterations: usize,
}

/// A shader in the making.
pub struct Writer<'a> {
    kernel: &'a Kernel,
    target: &'a Target,
    /// The shader may use WGSL's own f16.
    has_f16: bool,
    uniforms: Uniforms,
    constants: Vec<(&'static str, usize)>,
    /// Declarations that go before the template.
    hooks: Vec<String>,
}

impl<'a> Writer<'a> {
    pub fn new(kernel: &'a Kernel, target: &'a Target) -> Self {
        Self { kernel, target, has_f16: false, uniforms: Uniforms::default(), constants: Vec::new(), hooks: Vec::new() }
    }

    fn constant(&mut self, name: &'static str, value: usize) {
        self.constants.push((name, value));
    }

    fn flag(&mut self, name: &str, value: bool) {
        self.hooks.push(format!("const {name} = {value};"));
    }

    /// Declares a uniform whose value is the same at every launch, and returns how to read it.
    fn fixed(&mut self, name: impl Display, value: usize) -> String {
        self.uniforms.add(name.to_string(), uniforms::Uniform::Fixed(value as u32))
    }

    fn function(&mut self, signature: impl Display, body: &[String]) {
        let body: String = body.iter().map(|line| format!("    {line}\n")).collect();
        self.hooks.push(format!("fn {signature} {{\n{body}}}"));
    }

    fn finish(mut self, template: &str, workgroups: usize) -> Shader {
        let height = workgroups.div_ceil(self.target.limits.workgroups_per_axis);
        let width = workgroups.div_ceil(height);
        self.fixed("grid_width", width);
        let main = instantiate(template, &self.constants);
        let text = [&self.uniforms.declaration(), &self.hooks.join("\n\n"), singlet_shaders::GRID, &main].join("\n\n");
        Shader { text, uniforms: self.uniforms, grid: [width as u32, height as u32] }
    }
}
