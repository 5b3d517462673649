//! Matrix products. Every template reads and writes through the hooks that `tile.wgsl` describes, so each serves every
//! dtype, transposition, convolution and epilogue.

use std::ops::Range;

use singlet_ir::{Arithmetic, DType, Target};
use singlet_plan::{Family, Kernel};

use super::factor::{Factor, Reading};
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
    Workgroup { side: usize, spans: [usize; 2], depth: usize },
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
            Self::Workgroup { side, spans: [down, across], depth } => {
                (side * side, 2 * depth * (side * (down + across) + 8) * number, product.depth / 3)
            }
            Self::Thin { rows, columns, slices } => (columns * slices, rows * columns * slices * number, product.depth),
            Self::Cooperative { size, tile } => {
                let (shared_tile, strip) = (tile * (COOPERATIVE_DEPTH + 8) * 2, 2 * size * tile * 4);
                (4 * target.subgroup_widths[1], 2 * shared_tile + strip, product.depth)
            }
        };
        Needs { invocations, workgroup_bytes, iterations }
    }

    /// A guess at the registers that one invocation needs, fitted to where Intel's, AMD's and Asahi's compilers spill: its
    /// sums and the operands that are read ahead of them, its loads in flight with any coordinates, and its addresses.
    pub fn registers(self, kernel: &Kernel) -> usize {
        let Self::Workgroup { side, spans, depth } = self else { return 0 };
        let factors = spans.into_iter().zip(Reading::of_factors(kernel));
        let loads: usize = factors.map(|(span, it)| span * depth / 4 / side * if it.is_masked { 13 } else { 5 }).sum();
        let words = Product::of(kernel).number().dtype().bytes() / 4;
        (5 * spans[0] * spans[1] / 2 + loads) * words + 52
    }

    pub fn write(self, mut writer: Writer<'_>) -> Shader {
        let product = Product::of(writer.kernel);
        let (along_k, fetches) = self.declare_hooks(&mut writer, &product);
        let (template, tile) = self.instantiate(&mut writer, &product, along_k);
        let [row_tiles, column_tiles] = [product.rows.div_ceil(tile[0]), product.columns.div_ceil(tile[1])];
        let sizes = [("m", product.rows), ("n", product.columns), ("k", product.depth), ("batches", product.batches)];
        for (name, value) in sizes.into_iter().chain([("row_tiles", row_tiles), ("column_tiles", column_tiles)]) {
            writer.fixed(name, value);
        }
        writer.finish(&(template + &fetches), product.batches * row_tiles * column_tiles)
    }

    /// Declares the template's constants, and returns its text and the rows and columns of a workgroup's tile.
    fn instantiate(self, writer: &mut Writer<'_>, product: &Product, along_k: [bool; 2]) -> (String, [usize; 2]) {
        let [narrowest, widest] = writer.target.subgroup_widths;
        let constants = &mut writer.constants;
        let shared_tiles = |threads: usize, [rows, columns]: [usize; 2], depth: usize| {
            let [left, right] = [rows, columns].map(|lines| lines * depth / 4 / threads);
            [
                ("THREADS", threads),
                ("BM", rows),
                ("BN", columns),
                ("BK", depth),
                ("LEFT_FETCHES", left),
                ("RIGHT_FETCHES", right),
            ]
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
            Self::Workgroup { side, spans: [down, across], depth } => {
                let tile = [side * down, side * across];
                constants.extend(shared_tiles(side * side, tile, depth));
                constants.extend([("SIDE", side), ("TM", down), ("TN", across)]);
                constants.extend([("ROW_GROUPS", down / 4), ("COLUMN_GROUPS", across / 4)]);
                // As a uniform, so that no compiler writes out the program once for each strip.
                writer.fixed("strips", down);
                (singlet_shaders::MATMUL_WORKGROUP.into(), tile)
            }
            Self::Thin { rows, columns, slices } => {
                constants.extend([("ROWS", rows), ("COLUMNS", columns), ("SLICES", slices)]);
                (singlet_shaders::MATMUL_THIN.into(), [rows, columns])
            }
            Self::Cooperative { size, tile } => {
                constants.extend(shared_tiles(4 * widest, [tile; 2], COOPERATIVE_DEPTH));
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

    /// Returns, for each factor, whether it is read along k, and the templates that fetch the factors.
    fn declare_hooks(self, writer: &mut Writer<'_>, product: &Product) -> ([bool; 2], String) {
        let kernel = writer.kernel;
        let [batch, rows, columns, depth] = product.sides.clone();
        let [row, column, k] =
            [(rows, "row"), (columns, "column"), (depth, "k")].map(|(axes, index)| Coordinate { axes, index });
        writer.constant("PARTS", product.parts);
        writer.hooks.push(format!("alias Number = {};", product.number()));
        let multiply_add =
            if product.number() == Arithmetic::F32 { "return fma(a, b, c);" } else { "return a * b + c;" };
        writer.function("multiply_add(a: Number, b: Number, c: Number) -> Number", &[multiply_add.into()]);
        if matches!(self, Self::Workgroup { .. }) {
            writer.function("multiply_add4(a: Vec4, b: Vec4, c: Vec4) -> Vec4", &[multiply_add.into()]);
        }

        if let Self::Cooperative { tile, .. } = self {
            // With the widest subgroups, an invocation's share of a small tile is less than an octet.
            writer.loads_octets = tile * COOPERATIVE_DEPTH >= 8 * 4 * writer.target.subgroup_widths[1];
        }
        let factors = [
            Factor::new(writer, true, vec![product.lhs], [&row, &k]),
            Factor::new(writer, false, kernel.right_factors().collect(), [&column, &k]),
        ];
        let (mut vectorized, mut fetches) = (Vec::new(), String::new());
        for factor in &factors {
            factor.declare(writer);
            if matches!(self, Self::Workgroup { .. } | Self::Cooperative { .. }) {
                vectorized.extend(factor.declare_vec4(writer));
                fetches += &factor.fetch(writer);
            }
        }
        let along_k = factors.map(|factor| factor.reading.is_along_k);
        let is_paired = writer.declare_bindings(self.owns_pairs(product).then_some(column.axes.end - 1), &vectorized);
        writer.constant("WIDTH", if is_paired { 2 } else { 1 });
        writer.declare_locate(batch);
        let mut epilogue = vec!["let column = first / PARTS;".to_owned()];
        epilogue.extend(writer.whole_program(Point::at(&[row, column])));
        writer.function("finish(row: u32, first: u32, products: Products)", &epilogue);
        (along_k, fetches)
    }
}
