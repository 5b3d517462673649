//! The hooks through which a product reads one of its factors. `tile.wgsl` describes them.

use singlet_ir::DType;
use singlet_plan::{Family, Kernel, Mask};

use super::Writer;
use super::hooks::Coordinate;
use super::template::fill;

/// How a product with shared tiles loads a factor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reading {
    /// Whether neighbouring invocations should take neighbours along k.
    pub is_along_k: bool,
    /// Whether those come in aligned runs of [`Reading::run`].
    pub is_aligned: bool,
    pub is_masked: bool,
}

impl Reading {
    /// The elements of the widest load that any variant makes of a factor.
    pub fn run(dtype: DType) -> usize {
        if dtype == DType::F16 { 8 } else { 4 }
    }

    pub fn of_factors(kernel: &Kernel) -> [Self; 2] {
        let Family::Matmul { lhs, axes, .. } = kernel.family else { unreachable!("only a product has factors") };
        let [_, row, column, k] = axes.ranges(kernel.shape.len()).map(|axes| axes.end - 1);
        [(vec![lhs], row), (kernel.right_factors().collect(), column)].map(|(operands, line)| {
            // A convolution's taps and its windows can both be contiguous, and the windows are then the longer run.
            let run =
                |axis: usize| if kernel.operands[operands[0]].strides[axis] == 1 { kernel.shape[axis] } else { 0 };
            let (is_along_k, masks) = (run(k) > run(line), || kernel.masks_of(operands[0]));
            let axis = if is_along_k { k } else { line };
            let is_aligned = (operands.len() == 1 || is_along_k)
                && operands.iter().all(|&operand| kernel.lines_up(operand, axis, Self::run(kernel.dtype_of(lhs))))
                && masks().all(|mask| kernel.operands[mask.coordinate].strides[axis] == 0);
            Self { is_along_k, is_aligned, is_masked: masks().next().is_some() }
        })
    }
}

/// The left or the right factor of a product.
pub struct Factor<'a> {
    is_left: bool,
    /// One for each part.
    operands: Vec<usize>,
    masks: Vec<Mask>,
    line: &'a Coordinate<'a>,
    k: &'a Coordinate<'a>,
    pub reading: Reading,
    /// Two vec4s come in one load.
    loads_octets: bool,
}

impl<'a> Factor<'a> {
    pub fn new(writer: &Writer<'_>, is_left: bool, operands: Vec<usize>, [line, k]: [&'a Coordinate<'a>; 2]) -> Self {
        let masks = writer.kernel.masks_of(operands[0]).collect();
        let reading = Reading::of_factors(writer.kernel)[usize::from(!is_left)];
        Self { is_left, operands, masks, line, k, reading, loads_octets: writer.loads_octets && reading.is_aligned }
    }

    /// Its name in functions, in constants, and that of its addresses' type.
    fn names(&self) -> [&'static str; 3] {
        if self.is_left { ["lhs", "LHS_ALONG_K", "LhsAddress"] } else { ["rhs", "RHS_ALONG_K", "RhsAddress"] }
    }

    /// How many loads a vec4 takes.
    fn loads(&self) -> usize {
        if self.reading.is_aligned { 1 } else { 4 }
    }

    /// A wide load brings 2 to this power elements.
    fn run_bits(&self) -> u32 {
        if self.loads_octets { 3 } else { 2 }
    }

    /// Declares the hooks that load one element.
    pub fn declare(&self, writer: &mut Writer<'_>) {
        let ([name, flag, address], operand) = (self.names(), self.operands[0]);
        let (size, parts) = if self.is_left { ("p.m", "1u") } else { ("p.n", "PARTS") };
        let base =
            self.operands.iter().enumerate().skip(1).fold(format!("base_{operand}"), |others, (part, operand)| {
                format!("select({others}, base_{operand}, line % PARTS == {part}u)")
            });
        let mut line = vec![format!("let {} = min(line, {size} - 1u) / {parts};", self.line.index)];
        let mut depth = vec!["let k = min(depth, p.k - 1u);".to_owned()];
        let load = writer.hook("load", operand);
        if self.masks.is_empty() {
            line.push(format!("return {base}{};", writer.steps(operand, std::slice::from_ref(self.line))));
            depth.push(format!("return 0u{};", writer.steps(operand, std::slice::from_ref(self.k))));
            writer.function(format!("{name}(at: u32) -> Number"), &[format!("return {load}(at);")]);
        } else {
            line.extend(self.masked_address(writer, self.line, |operand| format!("base_{operand}")));
            depth.extend(self.masked_address(writer, self.k, |_| "0u".into()));
            let tests = self.masks.iter().zip(["y", "z"]).map(|(mask, component)| {
                format!("(at.{component} < {})", writer.fixed(format!("limit_{}", mask.coordinate), mask.size))
            });
            let inside = tests.collect::<Vec<_>>().join(" & ");
            writer
                .hooks
                .push(fill(singlet_shaders::LOAD_MASKED, &[("FACTOR", name), ("INSIDE", &inside), ("LOAD", &load)]));
        }
        writer.hooks.push(format!("alias {address} = {};", if self.masks.is_empty() { "u32" } else { "vec3u" }));
        writer.function(format!("{name}_line(line: u32) -> {address}"), &line);
        writer.function(format!("{name}_depth(depth: u32) -> {address}"), &depth);
        writer.flag(flag, self.reading.is_along_k);
    }

    /// The statements that take a side's index apart once, and return the address and the masks' coordinates from that.
    fn masked_address(
        &self,
        writer: &mut Writer<'_>,
        side: &Coordinate<'_>,
        origin: impl Fn(usize) -> String,
    ) -> Vec<String> {
        let (mut statements, mut rest) = (Vec::new(), side.index.to_owned());
        for axis in side.axes.clone().skip(1).rev() {
            let size = writer.kernel.shape[axis];
            let span = writer.fixed(format!("span_{axis}"), size);
            let quotient = writer.quotient(&rest, &axis.to_string(), size, side.axes.clone());
            statements.push(format!("let above_{axis} = {quotient};"));
            statements.push(format!("let along_{axis} = {rest} - above_{axis} * {span};"));
            rest = format!("above_{axis}");
        }
        statements.push(format!("let along_{} = {rest};", side.axes.start));

        let names: Vec<_> = side.axes.clone().map(|axis| (axis, format!("along_{axis}"))).collect();
        let coordinates: Vec<_> = names.iter().map(|(axis, name)| Coordinate::of(*axis, name)).collect();
        let operands = [self.operands[0]].into_iter().chain(self.masks.iter().map(|mask| mask.coordinate));
        let mut components: Vec<_> =
            operands.map(|operand| origin(operand) + &writer.steps(operand, &coordinates)).collect();
        components.resize(3, "0u".into());
        statements.push(format!("return vec3u({});", components.join(", ")));
        statements
    }

    /// Declares `{name}_vec4`, which loads four neighbours along the contiguous side. Returns the binding if that takes one
    /// wide load, of which they are this `part`.
    pub fn declare_vec4(&self, writer: &mut Writer<'_>) -> Option<usize> {
        let ([name, _, address], kernel) = (self.names(), writer.kernel);
        let binding = kernel.operands[self.operands[0]].binding.filter(|_| self.reading.is_aligned);
        let wide = |binding: usize, index: &str| match self.loads_octets {
            true => format!("half_of_octet_{binding}({index}, part)"),
            false => format!("vec4_of_{binding}({index})"),
        };
        let load = match binding {
            None => format!("vec4({name}(at[0]), {name}(at[1]), {name}(at[2]), {name}(at[3]))"),
            Some(binding) if self.masks.is_empty() => wide(binding, "at[0]"),
            Some(binding) => {
                let inside = format!("{name}_is_inside(at[0])");
                let index = format!("select(0u, at[0].x, {inside}) >> {}u", self.run_bits());
                format!("select(Vec4(0), {}, {inside})", wide(binding, &index))
            }
        };
        writer.function(
            format!("{name}_vec4(at: array<{address}, {}>, part: u32) -> Vec4", self.loads()),
            &[format!("return {load};")],
        );
        binding
    }

    /// Declares the hooks of `fetch.wgsl`, and returns that for this factor.
    pub fn fetch(&self, writer: &mut Writer<'_>) -> String {
        let ([name, flag, address], operand) = (self.names(), self.operands[0]);
        let runs = writer.kernel.layout_of(operand, 0).along(self.k.axes.clone()).runs();
        let is_linear = self.masks.is_empty() && runs.len() <= 1;
        let step = if is_linear { writer.steps(operand, std::slice::from_ref(self.k)) } else { String::new() };
        writer.function(format!("{name}_step(k: u32) -> {address}"), &[format!("return {address}(0){step};")]);
        // The shift keeps the sign of a step backwards.
        let counts_vectors = self.reading.is_aligned && self.masks.is_empty();
        let units =
            if counts_vectors { &format!("bitcast<u32>(bitcast<i32>(at) >> {}u)", self.run_bits()) } else { "at" };
        writer.function(format!("{name}_units(at: {address}) -> {address}"), &[format!("return {units};")]);

        let [lines, fetches] = if self.is_left { ["BM", "LEFT_FETCHES"] } else { ["BN", "RIGHT_FETCHES"] };
        let pieces = [
            ("FACTOR", name),
            ("ALONG_K", flag),
            ("ADDRESS", address),
            ("LINES", lines),
            ("FETCHES", fetches),
            ("SHARE", if self.loads_octets { "2" } else { "1" }),
            ("IS_LINEAR", &is_linear.to_string()),
            ("ELEMENTS", &self.loads().to_string()),
        ];
        fill(singlet_shaders::MATMUL_FETCH, &pieces)
    }
}
