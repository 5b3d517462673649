//! The generated functions through which a template reaches memory. They carry the dtypes and the strides.

use std::ops::Range;

use singlet_ir::Arithmetic;
use singlet_plan::Binding;

use super::Writer;
use super::template::fill;
use super::uniforms::Uniform;

/// Below 2 to this power, a quotient is exactly a product with a rounded-up inverse, shifted, and fits in 32 bits.
const SMALL_BITS: u32 = 15;

impl Writer<'_> {
    /// Declares each binding `n` with its `load_n` and `store_n`.
    ///
    /// If the template has one invocation store points `2j` and `2j + 1` of `pair_axis` in turn, half-precision outputs
    /// that line up with that are written as whole words. Returns whether any is. The bindings in `vectorized` get a
    /// `load_vec4_n` too and, if they are writable, a `store_vec4_n` in place of `store_n`.
    pub(super) fn declare_bindings(&mut self, pair_axis: Option<usize>, vectorized: &[usize]) -> bool {
        let mut any_paired = false;
        for (n, binding) in self.kernel.bindings.iter().enumerate() {
            let can_pair = binding.dtype.is_half() && !vectorized.contains(&n);
            let is_paired = can_pair && pair_axis.is_some_and(|axis| self.lines_up_in_pairs(n, axis));
            any_paired |= is_paired;
            if self.loads_octets && vectorized.contains(&n) {
                self.declare_buffer(n, "vec4u");
                self.hooks.push(fill(singlet_shaders::LOAD_OCTET, &[("N", &n.to_string())]));
            } else if binding.dtype.is_half() {
                self.declare_half_binding(n, is_paired, vectorized.contains(&n));
            } else {
                self.declare_whole_binding(n, vectorized.contains(&n));
            }
        }
        any_paired
    }

    /// The same for a map or rows. Returns how many neighbours along the last axis one invocation takes in turn.
    pub(super) fn declare_walked_bindings(&mut self) -> usize {
        let vectors = self.vectors.clone();
        let is_paired = self.declare_bindings(Some(self.kernel.shape.len() - 1), &vectors);
        if vectors.is_empty() { 1 + usize::from(is_paired) } else { 4 }
    }

    fn declare_buffer(&mut self, n: usize, element: &str) {
        let access = if self.kernel.bindings[n].writable { "read_write" } else { "read" };
        self.hooks.push(format!("@group(0) @binding({}) var<storage, {access}> buffer_{n}: array<{element}>;", n + 1));
    }

    fn declare_whole_binding(&mut self, n: usize, has_vec4: bool) {
        let Binding { dtype, writable } = self.kernel.bindings[n];
        let number = Arithmetic::of(dtype).dtype().name();
        self.declare_buffer(n, &if has_vec4 { format!("vec4<{number}>") } else { number.into() });
        let place = if has_vec4 { "[at >> 2u][at & 3u]" } else { "[at]" };
        self.function(format!("load_{n}(at: u32) -> {number}"), &[format!("return buffer_{n}{place};")]);
        if writable && !has_vec4 {
            self.function(format!("store_{n}(at: u32, value: {number})"), &[format!("buffer_{n}[at] = value;")]);
        }
        let pieces = [("N", &*n.to_string()), ("NUMBER", number), ("UNPACKED", "packed"), ("PACKED", "all")];
        self.hooks.extend(has_vec4.then(|| fill(singlet_shaders::LOAD_VEC4, &pieces)));
        self.hooks.extend((has_vec4 && writable).then(|| fill(singlet_shaders::STORE_VEC4, &pieces)));
    }

    fn declare_half_binding(&mut self, n: usize, is_paired: bool, has_vec4: bool) {
        let Binding { dtype, writable } = self.kernel.bindings[n];
        let (element, word) = match (writable && !is_paired, has_vec4) {
            (true, false) => ("atomic<u32>", format!("atomicLoad(&buffer_{n}[at >> 1u])")),
            (_, true) => ("vec2u", format!("buffer_{n}[at >> 2u][(at >> 1u) & 1u]")),
            (false, false) => ("u32", format!("buffer_{n}[at >> 1u]")),
        };
        self.declare_buffer(n, element);
        let halves = ["x & 0xffffu", "x >> 16u", "y & 0xffffu", "y >> 16u"];
        let unpacked = format!("vec4({})", halves.map(|half| format!("from_{dtype}_bits(packed.{half})")).join(", "));
        let words = [("x", "y"), ("z", "w")]
            .map(|(even, odd)| format!("{dtype}_bits(all.{even}) | ({dtype}_bits(all.{odd}) << 16u)"));
        let pieces = [
            ("N", &*n.to_string()),
            ("DTYPE", dtype.name()),
            ("WORD", &word),
            ("NUMBER", "f32"),
            ("UNPACKED", &unpacked),
            ("PACKED", &format!("vec2({})", words.join(", "))),
        ];
        let store = match (has_vec4, is_paired) {
            (true, _) => singlet_shaders::STORE_VEC4,
            (false, true) => singlet_shaders::STORE_PAIR,
            (false, false) => singlet_shaders::STORE_HALF,
        };
        let templates = [
            Some(singlet_shaders::LOAD_HALF),
            writable.then_some(store),
            has_vec4.then_some(singlet_shaders::LOAD_VEC4),
        ];
        self.hooks.extend(templates.into_iter().flatten().map(|template| fill(template, &pieces)));
    }

    /// Whether the binding is written through one operand, in whole words along `axis`.
    fn lines_up_in_pairs(&self, binding: usize, axis: usize) -> bool {
        let mut operands = self.kernel.operands_of(binding);
        let is_sole =
            operands.next().is_some_and(|operand| self.kernel.lines_up(operand, axis, 2)) && operands.next().is_none();
        is_sole && self.kernel.bindings[binding].writable
    }

    /// Declares `locate(index)`, which sets `base_n` to each operand's address at that row-major index of `axes`.
    pub(super) fn declare_locate(&mut self, axes: Range<usize>) {
        self.declare_locator("locate", "base", axes, |writer, n| {
            writer.uniforms.add(format!("offset_{n}"), Uniform::Offset(n))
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
        let coordinates: Vec<_> = names.iter().map(|(axis, name)| Coordinate::of(*axis, name)).collect();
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

    /// The same for a load, which for a clamped operand must not leave the buffer. A negative address has wrapped.
    pub(super) fn load_address(&mut self, operand: usize, point: Point<'_>) -> String {
        let (kernel, address) = (self.kernel, self.address(operand, point));
        let Some(n) = kernel.operands[operand].binding.filter(|_| kernel.clamped.contains(&operand)) else {
            return address;
        };
        let per_item = if kernel.bindings[n].dtype.is_half() { 2 } else { 1 };
        format!("min({address}, arrayLength(&buffer_{n}) * {per_item}u - 1u)")
    }

    /// How far the coordinates take an operand, as terms that each begin with a plus.
    pub(super) fn steps(&mut self, operand: usize, coordinates: &[Coordinate<'_>]) -> String {
        let mut terms = String::new();
        for Coordinate { axes, index } in coordinates {
            let runs = self.kernel.layout_of(operand, 0).along(axes.clone()).runs();
            let mut rest = index.to_string();
            for (run, &(size, stride)) in runs.iter().enumerate().rev() {
                let name = format!("{operand}_{}", axes.start + run);
                let mut along = rest.clone();
                if run > 0 {
                    let span = self.fixed(format!("span_{name}"), size);
                    rest = self.quotient(&rest, &name, size, axes.clone());
                    along = format!("({along} - {rest} * {span})");
                }
                // A negative stride wraps, and so still lands on the right address.
                terms += &match stride {
                    0 => String::new(),
                    1 => format!(" + {along}"),
                    _ => format!(" + {along} * {}", self.fixed(format!("stride_{name}"), stride as usize)),
                };
            }
        }
        terms
    }

    /// `dividend / p.span_{name}`. Along inner axes the division would run in a loop, so where the dividend is small
    /// enough it is replaced by a multiplication and a shift.
    pub(super) fn quotient(&mut self, dividend: &str, name: &str, divisor: usize, axes: Range<usize>) -> String {
        if axes.start < self.kernel.outer_axes() || self.kernel.inner_len() > 1 << SMALL_BITS {
            return format!("({dividend} / p.span_{name})");
        }
        let shift = SMALL_BITS + divisor.next_power_of_two().ilog2();
        let inverse = self.fixed(format!("inverse_{name}"), (1_usize << shift).div_ceil(divisor));
        format!("(({dividend} * {inverse}) >> {})", self.fixed(format!("shift_{name}"), shift as usize))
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
    /// Where it is along the axes that the locator left out.
    pub coordinates: &'a [Coordinate<'a>],
}

/// A variable that counts along one axis, or along several in row-major order.
#[derive(Clone)]
pub struct Coordinate<'a> {
    pub axes: Range<usize>,
    pub index: &'a str,
}

impl<'a> Point<'a> {
    /// A point relative to what `locate` has set.
    pub fn at(coordinates: &'a [Coordinate<'a>]) -> Self {
        Self { origin: "base", coordinates }
    }
}

impl<'a> Coordinate<'a> {
    pub fn of(axis: usize, index: &'a str) -> Self {
        Self { axes: axis..axis + 1, index }
    }
}
