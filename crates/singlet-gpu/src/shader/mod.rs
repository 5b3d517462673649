//! Joins a template, its constants and a kernel's generated hooks into a shader.
//!
//! A shader's text depends on dtypes, on the number of axes and on which strides are 0 or 1. Sizes, the other strides,
//! offsets and scalars are uniforms, so that they change without a new pipeline.

mod attention;
mod factor;
mod hooks;
mod lines;
mod map;
mod matmul;
mod program;
mod rows;
mod template;
mod uniforms;

use std::fmt::Display;

pub use attention::Attention;
pub use factor::Reading;
pub use lines::{Lines, Sizes, lines_lie_across};
pub use map::{indexed, map};
pub use matmul::{Matmul, Product};
pub use rows::Rows;
use singlet_ir::Target;
use singlet_plan::{Instruction, Kernel};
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

/// Whether a map, or rows that so many lanes share, should load and store vectors. That writes the program out four times,
/// which pays only where memory is the limit.
pub fn gains_from_vectors(kernel: &Kernel, lanes: usize) -> bool {
    const MAX_OPS: usize = 16;
    const MIN_POINTS: usize = 1 << 11;
    let functions = || {
        kernel.program.iter().filter_map(|value| match value.instruction {
            Instruction::Map(function, _) => Some(function),
            _ => None,
        })
    };
    let is_cheap = functions().count() <= MAX_OPS && !functions().any(|function| function.is_transcendental());
    let is_long = kernel.work() >= MIN_POINTS && kernel.shape[kernel.shape.len() - 1] >= 4 * lanes;
    is_cheap && is_long && !kernel.has_f64() && vector_bindings(kernel).next().is_some()
}

/// The bindings whose elements all come in vectors along the last axis. A vector is stored through one operand only.
fn vector_bindings(kernel: &Kernel) -> impl Iterator<Item = usize> + '_ {
    (0..kernel.bindings.len()).filter(|&binding| {
        let lines_up = kernel
            .operands_of(binding)
            .all(|operand| kernel.lines_up(operand, kernel.shape.len() - 1, 4) && !kernel.clamped.contains(&operand));
        lines_up && (!kernel.bindings[binding].writable || kernel.operands_of(binding).count() == 1)
    })
}

/// A shader in the making.
pub struct Writer<'a> {
    kernel: &'a Kernel,
    target: &'a Target,
    /// A product's aligned factors, which are f16, are loaded eight elements at a time.
    loads_octets: bool,
    /// The bindings that a map or rows load and store four elements at a time.
    vectors: Vec<usize>,
    uniforms: Uniforms,
    constants: Vec<(&'static str, usize)>,
    /// Declarations that go before the template.
    hooks: Vec<String>,
}

impl<'a> Writer<'a> {
    /// `walks_vectors` has a map or rows take four points at a time. See [`gains_from_vectors`].
    pub fn new(kernel: &'a Kernel, target: &'a Target, walks_vectors: bool) -> Self {
        let vectors = if walks_vectors { vector_bindings(kernel).collect() } else { Vec::new() };
        let (uniforms, constants, hooks) = Default::default();
        Self { kernel, target, loads_octets: false, vectors, uniforms, constants, hooks }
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
        self.fixed("zero", 0);
        let main = instantiate(template, &self.constants);
        let text = [&self.uniforms.declaration(), &self.hooks.join("\n\n"), singlet_shaders::GRID, &main].join("\n\n");
        Shader { text, uniforms: self.uniforms, grid: [width as u32, height as u32] }
    }
}
