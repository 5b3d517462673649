//! Matrix products. Every template reads through `lhs(row, k)` and `rhs(k, column)` and hands each result to
//! `finish(row, column, product)`, so each serves every dtype, transposition and epilogue.

use singlet_ir::Arithmetic;
use singlet_plan::{Family, Kernel};

use super::hooks::Point;
use super::{Needs, Shader, Writer};

/// A template and its parameters, which the WGSL explains.
#[derive(Clone, Copy)]
pub enum Matmul {
    Naive { side: usize },
    Register { rows: usize, columns: usize, lanes: usize },
    Workgroup { side: usize, span: usize, depth: usize },
    Thin { rows: usize, columns: usize, slices: usize },
}

fn factors(kernel: &Kernel) -> (usize, usize, Arithmetic) {
    let Family::Matmul { lhs, rhs } = kernel.family else { unreachable!("the registry matches variants to families") };
    (lhs, rhs, Arithmetic::of(kernel.dtype_of(lhs)))
}

impl Matmul {
    pub fn needs(self, kernel: &Kernel) -> Needs {
        let (invocations, shared_numbers) = match self {
            Self::Naive { side } => (side * side, 0),
            Self::Register { lanes, .. } => (lanes, 0),
            Self::Workgroup { side, span, depth } => (side * side, 2 * depth * (side * span + 4)),
            Self::Thin { rows, columns, slices } => (columns * slices, rows * columns * slices),
        };
        Needs {
            invocations,
            workgroup_bytes: shared_numbers * factors(kernel).2.dtype().bytes(),
            iterations: kernel.inner_len(),
        }
    }

    pub fn write(self, mut writer: Writer<'_>) -> Shader {
        let (template, constants, tile, owns_pairs): (_, &[_], _, _) = match self {
            Self::Naive { side } => (singlet_shaders::MATMUL_NAIVE, &[("SIDE", side)], [side, side], false),
            Self::Register { rows, columns, lanes } => (
                singlet_shaders::MATMUL_REGISTER,
                &[("ROWS", rows), ("COLUMNS", columns), ("LANES", lanes)],
                [rows, columns * lanes],
                columns % 2 == 0,
            ),
            Self::Workgroup { side, span, depth } => (
                singlet_shaders::MATMUL_WORKGROUP,
                &[("SIDE", side), ("SPAN", span), ("DEPTH", depth), ("FETCHES", span * depth / side)],
                [side * span; 2],
                true,
            ),
            Self::Thin { rows, columns, slices } => (
                singlet_shaders::MATMUL_THIN,
                &[("ROWS", rows), ("COLUMNS", columns), ("SLICES", slices)],
                [rows, columns],
                false,
            ),
        };
        writer.constants.extend_from_slice(constants);
        let workgroups = declare_hooks(&mut writer, tile, owns_pairs);
        writer.finish(template, workgroups)
    }
}

/// Declares what all the templates rely on, and returns the number of tiles.
fn declare_hooks(writer: &mut Writer<'_>, [tile_rows, tile_columns]: [usize; 2], owns_pairs: bool) -> usize {
    let kernel = writer.kernel;
    let (lhs, rhs, number) = factors(kernel);
    let [m, n, k] = [3, 2, 1].map(|from_end| kernel.shape.len() - from_end);
    writer.declare_bindings(owns_pairs.then_some(n));
    writer.declare_locate(0..m);
    writer.hooks.push(format!("alias Number = {number};"));
    let multiply_add = if number == Arithmetic::F32 { "return fma(a, b, c);" } else { "return a * b + c;" };
    writer.function("multiply_add(a: Number, b: Number, c: Number) -> Number", &[multiply_add.into()]);

    for (signature, flag, operand, coordinates) in [
        ("lhs(row: u32, k: u32)", "LHS_ALONG_K", lhs, [(m, "row"), (k, "k")]),
        ("rhs(k: u32, column: u32)", "RHS_ALONG_K", rhs, [(n, "column"), (k, "k")]),
    ] {
        let load =
            format!("return {}({});", writer.hook("load", operand), writer.address(operand, Point::at(&coordinates)));
        writer.function(format!("{signature} -> Number"), &[load]);
        writer.flag(flag, kernel.operands[operand].strides[k] == 1);
    }
    let epilogue = writer.whole_program(Point::at(&[(m, "row"), (n, "column")]));
    writer.function("finish(row: u32, column: u32, product: Number)", &epilogue);

    let batches: usize = kernel.shape[..m].iter().product();
    let (row_tiles, column_tiles) = (kernel.shape[m].div_ceil(tile_rows), kernel.shape[n].div_ceil(tile_columns));
    let sizes = [("m", kernel.shape[m]), ("n", kernel.shape[n]), ("k", kernel.shape[k]), ("batches", batches)];
    for (name, value) in sizes.into_iter().chain([("row_tiles", row_tiles), ("column_tiles", column_tiles)]) {
        writer.fixed(name, value);
    }
    batches * row_tiles * column_tiles
}
