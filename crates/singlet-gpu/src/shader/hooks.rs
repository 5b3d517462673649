//! The generated functions through which a template reaches memory. They carry the dtypes and the strides.

use std::ops::Range;

use singlet_ir::Arithmetic;

use super::Writer;
use super::template::fill;
use super::uniforms::Source;

impl Writer<'_> {
    /// Declares each binding `n` with its `load_n` and `store_n`.
    ///
    /// If the template has one invocation store points `2j` and `2j + 1` of `pair_axis` in turn, half-precision outputs
    /// that line up with that are written as whole words. Returns whether any is.
    pub(super) fn declare_bindings(&mut self, pair_axis: Option<usize>) -> bool {
        let mut any_paired = false;
        for (n, binding) in self.kernel.bindings.iter().enumerate() {
            let is_half = binding.dtype.is_half();
            let is_paired =
                is_half && binding.writable && pair_axis.is_some_and(|axis| self.lines_up_in_pairs(n, axis));
            let is_atomic = is_half && binding.writable && !is_paired;
            any_paired |= is_paired;

            let number = Arithmetic::of(binding.dtype).dtype().name();
            let element = if is_atomic {
                "atomic<u32>"
            } else if is_half {
                "u32"
            } else {
                number
            };
            let access = if binding.writable { "read_write" } else { "read" };
            self.hooks
                .push(format!("@group(0) @binding({}) var<storage, {access}> buffer_{n}: array<{element}>;", n + 1));
            if is_half {
                let word = if is_atomic {
                    format!("atomicLoad(&buffer_{n}[at >> 1u])")
                } else {
                    format!("buffer_{n}[at >> 1u]")
                };
                let pieces = [("N", &*n.to_string()), ("DTYPE", binding.dtype.name()), ("WORD", &word)];
                self.hooks.push(fill(singlet_shaders::LOAD_HALF, &pieces));
                let store = if is_paired { singlet_shaders::STORE_PAIR } else { singlet_shaders::STORE_HALF };
                self.hooks.extend(binding.writable.then(|| fill(store, &pieces)));
            } else {
                self.function(format!("load_{n}(at: u32) -> {number}"), &[format!("return buffer_{n}[at];")]);
                if binding.writable {
                    self.function(
                        format!("store_{n}(at: u32, value: {number})"),
                        &[format!("buffer_{n}[at] = value;")],
                    );
                }
            }
        }
        any_paired
    }

    fn lines_up_in_pairs(&self, binding: usize, pair_axis: usize) -> bool {
        let mut operands = self.kernel.operands.iter().filter(|operand| operand.binding == Some(binding));
        self.kernel.shape[pair_axis].is_multiple_of(2)
            && operands.all(|operand| {
                let mut strides = operand.strides.iter().enumerate();
                operand.alignment >= 2
                    && strides.all(|(axis, stride)| if axis == pair_axis { *stride == 1 } else { stride % 2 == 0 })
            })
    }

    /// Declares `locate(index)`, which sets `base_n` to each operand's address at that row-major index of `axes`.
    pub(super) fn declare_locate(&mut self, axes: Range<usize>) {
        self.declare_locator("locate", "base", axes, |writer, n| {
            writer.uniforms.add(format!("offset_{n}"), Source::Offset(n))
        });
    }

    /// Declares `name(index)`, which sets `{target}_n` to the address that far along `axes` from `origin(n)`.
    pub(super) fn declare_locator(
        &mut self,
        name: &str,
        target: &str,
        axes: Range<usize>,
        origin: impl Fn(&mut Self, usize) -> String,
    ) {
        let mut body = Vec::new();
        let mut rest = "index".to_owned();
        for axis in axes.clone().skip(1).rev() {
            let size = self.fixed(format!("size_{axis}"), self.kernel.shape[axis]);
            body.push(format!("let above_{axis} = {rest} / {size};"));
            body.push(format!("let along_{axis} = {rest} - above_{axis} * {size};"));
            rest = format!("above_{axis}");
        }
        body.push(format!("let along_{} = {rest};", axes.start));

        let names: Vec<_> = axes.map(|axis| (axis, format!("along_{axis}"))).collect();
        let coordinates: Vec<_> = names.iter().map(|(axis, name)| (*axis, name.as_str())).collect();
        let mut variables = Vec::new();
        for n in 0..self.kernel.operands.len() {
            variables.push(format!("var<private> {target}_{n}: u32;"));
            let origin = origin(self, n);
            body.push(format!("{target}_{n} = {origin}{};", self.steps(n, &coordinates)));
        }
        self.hooks.push(variables.join("\n"));
        self.function(format!("{name}(index: u32)"), &body);
    }

    /// An operand's address at these coordinates, counted from `{origin}_n`.
    pub(super) fn address(&mut self, operand: usize, point: Point<'_>) -> String {
        format!("{}_{operand}{}", point.origin, self.steps(operand, point.coordinates))
    }

    /// A negative stride wraps, and so still lands on the right address.
    fn steps(&mut self, operand: usize, coordinates: &[(usize, &str)]) -> String {
        let step = |&(axis, coordinate): &(usize, &str)| match self.kernel.operands[operand].strides[axis] {
            0 => String::new(),
            1 => format!(" + {coordinate}"),
            stride => format!(" + {coordinate} * {}", self.fixed(format!("stride_{operand}_{axis}"), stride as usize)),
        };
        coordinates.iter().map(step).collect()
    }

    /// The name of the hook that does `verb`, "load" or "store", for an operand.
    pub(super) fn hook(&self, verb: &str, operand: usize) -> String {
        // An operand without a buffer is its own address.
        self.kernel.operands[operand].binding.map_or("i32".into(), |binding| format!("{verb}_{binding}"))
    }
}

/// A point of the space, as a shader names it.
#[derive(Clone, Copy)]
pub struct Point<'a> {
    /// The prefix of the variables that a locator has set.
    pub origin: &'a str,
    /// The axes that it left out, each with the variable that holds its coordinate.
    pub coordinates: &'a [(usize, &'a str)],
}

impl<'a> Point<'a> {
    /// A point relative to what `locate` has set.
    pub fn at(coordinates: &'a [(usize, &'a str)]) -> Self {
        Self { origin: "base", coordinates }
    }
}
