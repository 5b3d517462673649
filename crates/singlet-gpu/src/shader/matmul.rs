//! Matrix products. Every template reads and writes through the hooks that `tile.wgsl` describes, so each serves every
//! dtype, transposition, convolution and epilogue.

use std::ops::Range;

use singlet_ir::{Arithmetic, DType};
use singlet_plan::{Family, Kernel};

use super::hooks::{Coordinate, Point};
use super::template::fill;
use super::{Needs, Shader, Writer};
use crate::capabilities::Capabilities;

/// The side of a cooperative tile, and the depth of its slabs.
const COOPERATIVE_TILE: usize = 64;
const COOPERATIVE_DEPTH: usize = 32;
/// The invocations that a software adapter runs as one SIMD register, at the most.
const SIMD_LANES: usize = 8;

/// A template and its parameters, which the WGSL explains.
#[derive(Clone, Copy)]
pub enum Matmul {
    Naive { side: usize },
    Register { rows: usize, columns: usize, steps: usize, shares: bool },
    Workgroup { side: usize, span: usize },
    Thin { rows: usize, columns: usize, slices: usize },
    Cooperative { size: usize },
}

/// A matmul kernel as the templates see it.
pub struct Product {
    lhs: usize,
    /// The axes of the batch, the rows, the columns and the depth.
    sides: [Range<usize>; 4],
    /// The number of products, rounded up so that they divide a tile.
    parts: usize,
    pub dtype: DType,
    pub batches: usize,
    pub rows: usize,
    /// Of all the parts together.
    pub columns: usize,
    pub depth: usize,
}

impl Product {
    pub fn of(kernel: &Kernel) -> Self {
        let Family::Matmul { lhs, axes, .. } = kernel.family else {
            unreachable!("the registry matches variants to families")
        };
        let [batches, rows, columns, depth] = axes.sizes(&kernel.shape);
        let (sides, parts) = (axes.ranges(kernel.shape.len()), kernel.right_factors().count().next_power_of_two());
        Self { lhs, sides, parts, dtype: kernel.dtype_of(lhs), batches, rows, columns: columns * parts, depth }
    }

    fn number(&self) -> Arithmetic {
        Arithmetic::of(self.dtype)
    }
}

impl Matmul {
    pub fn needs(self, kernel: &Kernel, capabilities: &Capabilities) -> Needs {
        let product = Product::of(kernel);
        let number = product.number().dtype().bytes();
        let (invocations, workgroup_bytes, iterations) = match self {
            Self::Naive { side } => (side * side, 0, product.depth),
            Self::Register { steps, .. } => (SIMD_LANES, 0, product.depth / steps),
            Self::Workgroup { side, .. } => (side * side, 16 * side * side * number, product.depth),
            Self::Thin { rows, columns, slices } => (columns * slices, rows * columns * slices * number, product.depth),
            Self::Cooperative { size } => {
                let (threads, slab) = (4 * capabilities.subgroup_sizes[1], COOPERATIVE_TILE * COOPERATIVE_DEPTH);
                let each_turn = slab / threads + COOPERATIVE_DEPTH / size + 1;
                (threads, 4 * slab + COOPERATIVE_TILE.pow(2) * 4, product.depth.div_ceil(COOPERATIVE_DEPTH) * each_turn)
            }
        };
        Needs { invocations, workgroup_bytes, iterations }
    }

    pub fn write(self, mut writer: Writer<'_>) -> Shader {
        let product = Product::of(writer.kernel);
        let [narrowest, widest] = writer.capabilities.subgroup_sizes;
        let (template, constants, tile): (String, Vec<_>, _) = match self {
            Self::Naive { side } => {
                (singlet_shaders::MATMUL_NAIVE.into(), vec![("SIDE", side)], [side, side * product.parts])
            }
            Self::Register { rows, columns, steps, shares } => {
                let (columns, lanes) =
                    (columns.max(product.parts), if shares { SIMD_LANES.min(narrowest) } else { SIMD_LANES });
                let (sharers, left) =
                    if shares { (lanes, "subgroupBroadcast(fetched[k], sharer)") } else { (1, "fetched[k]") };
                let tile = [("ROWS", rows), ("COLUMNS", columns), ("RESULTS", rows * columns), ("LANES", lanes)];
                let turn = [("STEPS", steps), ("SHARERS", sharers), ("FETCHES", rows / sharers)];
                (
                    fill(singlet_shaders::MATMUL_REGISTER, &[("FETCHED_BY_SHARER", left)]),
                    [&tile[..], &turn].concat(),
                    [rows, columns * lanes],
                )
            }
            Self::Workgroup { side, span } => {
                // A slab has one quad for each invocation.
                let blocks = side / span;
                let constants = vec![
                    ("SIDE", side),
                    ("SPAN", span),
                    ("RESULTS", span * span),
                    ("BLOCKS", blocks),
                    ("DEPTH", 4 * blocks),
                ];
                (singlet_shaders::MATMUL_WORKGROUP.into(), constants, [side * span; 2])
            }
            Self::Thin { rows, columns, slices } => (
                singlet_shaders::MATMUL_THIN.into(),
                vec![("ROWS", rows), ("COLUMNS", columns), ("SLICES", slices)],
                [rows, columns],
            ),
            Self::Cooperative { size } => {
                let span = COOPERATIVE_TILE / 2 / size;
                let constants = vec![
                    ("SIZE", size),
                    ("SPAN", span),
                    ("DEPTH", COOPERATIVE_DEPTH),
                    ("THREADS", 4 * widest),
                    ("RESULTS", 4),
                ];
                (
                    fill(singlet_shaders::MATMUL_COOPERATIVE, &[("MATRIX", &format!("coop_mat{size}x{size}"))]),
                    constants,
                    [COOPERATIVE_TILE; 2],
                )
            }
        };
        writer.constants.extend(constants);
        self.declare_hooks(&mut writer, &product);

        let [row_tiles, column_tiles] = [product.rows.div_ceil(tile[0]), product.columns.div_ceil(tile[1])];
        let sizes = [("m", product.rows), ("n", product.columns), ("k", product.depth), ("batches", product.batches)];
        for (name, value) in sizes.into_iter().chain([("row_tiles", row_tiles), ("column_tiles", column_tiles)]) {
            writer.fixed(name, value);
        }
        writer.finish(&template, product.batches * row_tiles * column_tiles)
    }

    /// How many neighbouring columns one invocation finishes in turn.
    fn run_of_columns(self) -> usize {
        match self {
            Self::Naive { .. } | Self::Thin { .. } => 1,
            Self::Register { columns, .. } => columns,
            Self::Workgroup { .. } | Self::Cooperative { .. } => 4,
        }
    }

    fn declare_hooks(self, writer: &mut Writer<'_>, product: &Product) {
        let kernel = writer.kernel;
        let [batch, rows, columns, depth] = product.sides.clone();
        let [row, column, k] =
            [(rows, "row"), (columns, "column"), (depth, "k")].map(|(axes, index)| Coordinate { axes, index });
        writer.constant("PARTS", product.parts);
        writer.hooks.push(format!("alias Number = {};", product.number()));
        let multiply_add =
            if product.number() == Arithmetic::F32 { "return fma(a, b, c);" } else { "return a * b + c;" };
        writer.function("multiply_add(a: Number, b: Number, c: Number) -> Number", &[multiply_add.into()]);

        let mut quads = Vec::new();
        let (left, right) = ([product.lhs], kernel.right_factors().collect::<Vec<_>>());
        for (name, operands, line) in [("lhs", &left[..], &row), ("rhs", &right[..], &column)] {
            let along_k = declare_factor(writer, name, operands, line, &k);
            if matches!(self, Self::Workgroup { .. }) {
                quads.extend(declare_quad(writer, name, operands, if along_k { &k } else { line }));
            }
        }
        let owns_pairs = self.run_of_columns() >= 2 * product.parts;
        writer.declare_bindings(owns_pairs.then_some(column.axes.end - 1), &quads);
        writer.declare_locate(batch);
        let mut epilogue = vec!["let column = first / PARTS;".to_owned()];
        epilogue.extend(writer.whole_program(Point::at(&[row, column])));
        writer.function("finish(row: u32, first: u32, products: Products)", &epilogue);
    }
}

/// Declares `{name}`, `{name}_line` and `{name}_depth` for a factor that has one operand for each part. Returns whether
/// neighbouring invocations should take neighbours along k.
fn declare_factor(
    writer: &mut Writer<'_>,
    name: &str,
    operands: &[usize],
    line: &Coordinate<'_>,
    k: &Coordinate<'_>,
) -> bool {
    let operand = operands[0];
    let (size, parts) = if name == "lhs" { ("p.m", "1u") } else { ("p.n", "PARTS") };
    let base = operands.iter().enumerate().skip(1).fold(format!("base_{operand}"), |others, (part, operand)| {
        format!("select({others}, base_{operand}, line % PARTS == {part}u)")
    });
    let [along_line, along_k] = [line, k].map(|coordinate| writer.steps(operand, std::slice::from_ref(coordinate)));
    let clamped = format!("let {} = min(line, {size} - 1u) / {parts};", line.index);
    writer.function(format!("{name}_line(line: u32) -> u32"), &[clamped, format!("return {base}{along_line};")]);
    writer.function(
        format!("{name}_depth(depth: u32) -> u32"),
        &["let k = min(depth, p.k - 1u);".into(), format!("return 0u{along_k};")],
    );
    writer.function(format!("{name}(at: u32) -> Number"), &[format!("return {}(at);", writer.hook("load", operand))]);

    // A convolution's taps and its windows can both be contiguous, and the windows are then the longer run.
    let run = |side: &Coordinate<'_>| {
        let last = side.axes.end - 1;
        if writer.kernel.operands[operand].strides[last] == 1 { writer.kernel.shape[last] } else { 0 }
    };
    let is_along_k = run(k) > run(line);
    writer.flag(&format!("{}_ALONG_K", name.to_uppercase()), is_along_k);
    is_along_k
}

/// Declares `{name}_quad`, which loads four neighbours along a side. Returns the binding if that takes one wide load.
fn declare_quad(writer: &mut Writer<'_>, name: &str, operands: &[usize], along: &Coordinate<'_>) -> Option<usize> {
    let has_own_lines = operands.len() == 1 || along.index == "k";
    let lines_up = has_own_lines && operands.iter().all(|&operand| writer.lines_up(operand, along.axes.end - 1, 4));
    let binding = writer.kernel.operands[operands[0]].binding.filter(|_| lines_up);
    let quad = binding.map_or_else(
        || format!("vec4({name}(at.x), {name}(at.y), {name}(at.z), {name}(at.w))"),
        |binding| format!("load_quad_{binding}(at.x)"),
    );
    writer.function(format!("{name}_quad(at: vec4u) -> vec4<Number>"), &[format!("return {quad};")]);
    binding
}
