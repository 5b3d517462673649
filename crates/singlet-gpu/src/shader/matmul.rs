//! Matrix products. Every template reads and writes through the hooks that `tile.wgsl` describes, so each serves every
//! dtype, transposition, convolution and epilogue.

use std::ops::Range;

use singlet_ir::{Arithmetic, DType, Target};
use singlet_plan::{Family, Kernel};

use super::hooks::{Coordinate, Point};
use super::template::fill;
use super::{Needs, Shader, Writer};

/// The depth of a cooperative product's shared tiles.
const COOPERATIVE_DEPTH: usize = 32;
/// The invocations that a software adapter runs as one SIMD register, at the most.
const SIMD_LANES: usize = 8;

/// A template and its parameters, which the WGSL explains.
#[derive(Clone, Copy)]
pub enum Matmul {
    Naive { side: usize },
    Register { rows: usize, columns: usize, steps: usize, shares: bool },
    Workgroup { side: usize, span: usize, depth: usize },
    Thin { rows: usize, columns: usize, slices: usize },
    Cooperative { size: usize, tile: usize },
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
    pub fn needs(self, kernel: &Kernel, target: &Target) -> Needs {
        let product = Product::of(kernel);
        let number = product.number().dtype().bytes();
        let (invocations, workgroup_bytes, iterations) = match self {
            Self::Naive { side } => (side * side, 0, product.depth),
            Self::Register { steps, .. } => (SIMD_LANES, 0, product.depth / steps),
            Self::Workgroup { side, span, depth } => {
                (side * side, 4 * depth * (side * span + 4) * number, product.depth)
            }
            Self::Thin { rows, columns, slices } => (columns * slices, rows * columns * slices * number, product.depth),
            Self::Cooperative { size, tile } => {
                let (shared_tile, strip) = (tile * (COOPERATIVE_DEPTH + 8) * 2, 2 * size * tile * 4);
                (4 * target.subgroup_widths[1], 2 * shared_tile + strip, product.depth)
            }
        };
        Needs { invocations, workgroup_bytes, iterations }
    }

    /// A guess at the registers of one invocation: its sums, as many again for the operands that are in flight, and its
    /// addresses. Intel's and Apple's compilers spill a span of 8, and no smaller one.
    pub fn registers(self) -> usize {
        match self {
            Self::Workgroup { span, .. } => 2 * span * span + 16,
            _ => 16,
        }
    }

    pub fn write(self, mut writer: Writer<'_>) -> Shader {
        let product = Product::of(writer.kernel);
        let along_k = self.declare_hooks(&mut writer, &product);
        let (template, tile) = self.instantiate(&mut writer, &product, along_k);
        let [row_tiles, column_tiles] = [product.rows.div_ceil(tile[0]), product.columns.div_ceil(tile[1])];
        let sizes = [("m", product.rows), ("n", product.columns), ("k", product.depth), ("batches", product.batches)];
        for (name, value) in sizes.into_iter().chain([("row_tiles", row_tiles), ("column_tiles", column_tiles)]) {
            writer.fixed(name, value);
        }
        writer.finish(&template, product.batches * row_tiles * column_tiles)
    }

    /// Declares the template's constants, and returns its text and the rows and columns of a workgroup's tile.
    fn instantiate(self, writer: &mut Writer<'_>, product: &Product, along_k: [bool; 2]) -> (String, [usize; 2]) {
        let [narrowest, widest] = writer.target.subgroup_widths;
        let constants = &mut writer.constants;
        let shared_tiles = |threads: usize, tile: usize, depth: usize| {
            [("THREADS", threads), ("TILE", tile), ("DEPTH", depth), ("FETCHES", tile * depth / 4 / threads)]
        };
        match self {
            Self::Naive { side } => {
                constants.push(("SIDE", side));
                (singlet_shaders::MATMUL_NAIVE.into(), [side, side * product.parts])
            }
            Self::Register { rows, columns, steps, shares } => {
                let (columns, lanes) =
                    (columns.max(product.parts), if shares { SIMD_LANES.min(narrowest) } else { SIMD_LANES });
                let (sharers, left) =
                    if shares { (lanes, "subgroupBroadcast(fetched[k], sharer)") } else { (1, "fetched[k]") };
                constants.extend([("ROWS", rows), ("COLUMNS", columns), ("LANES", lanes), ("STEPS", steps)]);
                constants.extend([("SHARERS", sharers), ("FETCHES", rows / sharers), ("RIGHT_LOADS", steps * columns)]);
                (fill(singlet_shaders::MATMUL_REGISTER, &[("FETCHED_BY_SHARER", left)]), [rows, columns * lanes])
            }
            Self::Workgroup { side, span, depth } => {
                constants.extend(shared_tiles(side * side, side * span, depth));
                constants.extend([("SIDE", side), ("SPAN", span), ("VECTORS", span / 4), ("K_GROUPS", depth / 4)]);
                (singlet_shaders::MATMUL_WORKGROUP.into(), [side * span; 2])
            }
            Self::Thin { rows, columns, slices } => {
                constants.extend([("ROWS", rows), ("COLUMNS", columns), ("SLICES", slices)]);
                (singlet_shaders::MATMUL_THIN.into(), [rows, columns])
            }
            Self::Cooperative { size, tile } => {
                constants.extend(shared_tiles(4 * widest, tile, COOPERATIVE_DEPTH));
                constants.extend([("SIZE", size), ("SPAN", tile / 2 / size)]);
                let load = |is_row_major: bool| if is_row_major { "coopLoadT" } else { "coopLoad" };
                let matrix = format!("coop_mat{size}x{size}");
                let pieces = [("MATRIX", &*matrix), ("LOAD_LEFT", load(along_k[0])), ("LOAD_RIGHT", load(!along_k[1]))];
                (fill(singlet_shaders::MATMUL_COOPERATIVE, &pieces), [tile; 2])
            }
        }
    }

    /// Whether one invocation can finish two neighbouring outputs in turn.
    fn owns_pairs(self, product: &Product) -> bool {
        match self {
            Self::Naive { .. } | Self::Thin { .. } => false,
            Self::Register { columns, .. } => columns >= 2 * product.parts,
            Self::Workgroup { .. } | Self::Cooperative { .. } => true,
        }
    }

    /// Returns, for each factor, whether it is read along k.
    fn declare_hooks(self, writer: &mut Writer<'_>, product: &Product) -> [bool; 2] {
        let kernel = writer.kernel;
        let [batch, rows, columns, depth] = product.sides.clone();
        let [row, column, k] =
            [(rows, "row"), (columns, "column"), (depth, "k")].map(|(axes, index)| Coordinate { axes, index });
        writer.constant("PARTS", product.parts);
        writer.hooks.push(format!("alias Number = {};", product.number()));
        let multiply_add =
            if product.number() == Arithmetic::F32 { "return fma(a, b, c);" } else { "return a * b + c;" };
        writer.function("multiply_add(a: Number, b: Number, c: Number) -> Number", &[multiply_add.into()]);

        let mut vectorized = Vec::new();
        let (left, right) = ([product.lhs], kernel.right_factors().collect::<Vec<_>>());
        let along_k = [("lhs", &left[..], &row), ("rhs", &right[..], &column)].map(|(name, operands, line)| {
            let along_k = declare_factor(writer, name, operands, line, &k);
            if matches!(self, Self::Workgroup { .. } | Self::Cooperative { .. }) {
                vectorized.extend(declare_vec4(writer, name, operands, if along_k { &k } else { line }));
            }
            along_k
        });
        writer.has_f16 = matches!(self, Self::Cooperative { .. });
        let is_paired = writer.declare_bindings(self.owns_pairs(product).then_some(column.axes.end - 1), &vectorized);
        writer.constant("WIDTH", if is_paired { 2 } else { 1 });
        writer.declare_locate(batch);
        let mut epilogue = vec!["let column = first / PARTS;".to_owned()];
        epilogue.extend(writer.whole_program(Point::at(&[row, column])));
        writer.function("finish(row: u32, first: u32, products: Products)", &epilogue);
        along_k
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

/// Declares `{name}_vec4`, which loads four neighbours along a side. Returns the binding if that takes one wide load.
fn declare_vec4(writer: &mut Writer<'_>, name: &str, operands: &[usize], along: &Coordinate<'_>) -> Option<usize> {
    let has_own_lines = operands.len() == 1 || along.index == "k";
    let lines_up = has_own_lines && operands.iter().all(|&operand| writer.lines_up(operand, along.axes.end - 1, 4));
    let binding = writer.kernel.operands[operands[0]].binding.filter(|_| lines_up);
    let load = binding.map_or_else(
        || format!("vec4({name}(at.x), {name}(at.y), {name}(at.z), {name}(at.w))"),
        |binding| format!("load_vec4_{binding}(at.x)"),
    );
    writer.function(format!("{name}_vec4(at: vec4u) -> vec4<Number>"), &[format!("return {load};")]);
    binding
}
