//! Kernels that reduce along rows.

use std::collections::BTreeSet;

use singlet_ir::{Arithmetic, Reduction};
use singlet_plan::{Instruction, Kernel, Pass};

use super::hooks::{Coordinate, Point};
use super::program::rounded;
use super::template::fill;
use super::{Needs, Shader, Writer};

/// The parameters of `rows.wgsl`.
#[derive(Clone, Copy)]
pub struct Rows {
    pub rows: usize,
    pub lanes: usize,
    pub across: bool,
    /// Lanes are combined with subgroup shuffles. Never together with `across`.
    pub shuffles: bool,
}

/// The inputs of `main` that tell invocations apart, and what it makes of them. Shuffles need lanes to be numbered along
/// subgroups, which nothing promises of the usual index.
const BY_INDEX: [&str; 2] = ["@builtin(local_invocation_index) index: u32", "thread_number = index;"];
const BY_SUBGROUP: [&str; 2] = [
    "@builtin(subgroup_id) subgroup: u32, @builtin(subgroup_invocation_id) index: u32, @builtin(subgroup_size) subgroup_width: u32",
    "thread_number = subgroup * subgroup_width + index;",
];

impl Rows {
    pub fn needs(self, kernel: &Kernel) -> Needs {
        let length = kernel.shape[kernel.shape.len() - 1];
        let lines = kernel.inner_len() / length;
        let invocations = self.rows * self.lanes;
        // One array of partial results for each arithmetic type at the most.
        let workgroup_bytes = if self.lanes > 1 { invocations * (4 + 4 + 8) } else { 0 };
        Needs {
            invocations,
            workgroup_bytes,
            iterations: kernel.passes().loops.len() * lines * (length.div_ceil(self.lanes) + 2),
        }
    }

    pub fn write(self, mut writer: Writer<'_>) -> Shader {
        let kernel = writer.kernel;
        let (outer, last) = (kernel.outer_axes(), kernel.shape.len() - 1);
        let width = writer.declare_walked_bindings();
        writer.declare_locate(0..outer);
        writer.declare_locator("locate_line", "line", outer..last, |_, operand| format!("base_{operand}"));
        writer.constant("ROWS", self.rows);
        writer.constant("LANES", self.lanes);
        writer.constant("WIDTH", width);
        writer.flag("ACROSS", self.across);
        writer.fixed("rows", kernel.outer_len());
        writer.fixed("length", kernel.shape[last]);

        let passes = kernel.passes();
        let mut declarations = BTreeSet::new();
        let mut code: Vec<String> =
            passes.loops.iter().map(|pass| self.pass(&mut writer, pass, &mut declarations)).collect();
        code.extend(writer.values(&passes.closing, Point::at(&[])));
        let row_stores = writer.stores(&passes.row_stores, Point::at(&[]));
        writer.hooks.extend(declarations);
        let [builtins, numbering] = if self.shuffles { BY_SUBGROUP } else { BY_INDEX };
        let main = fill(
            singlet_shaders::ROWS,
            &[
                ("BUILTINS", builtins),
                ("NUMBERING", numbering),
                ("PASSES", &code.join("\n")),
                ("ROW_STORES", &row_stores.join("\n")),
            ],
        );
        writer.finish(&main, kernel.outer_len().div_ceil(self.rows))
    }

    fn pass(self, writer: &mut Writer<'_>, pass: &Pass, declarations: &mut BTreeSet<String>) -> String {
        let kernel = writer.kernel;
        let last = kernel.shape.len() - 1;
        let element = Point { origin: "line", coordinates: &[Coordinate::of(last, "i")] };
        let mut opening = writer.values(&pass.opening, Point::at(&[]));
        let mut body = writer.values(&pass.body, element);
        let mut closing = Vec::new();
        for &register in &pass.reductions {
            let Instruction::Reduce(reduction, argument) = kernel.program[register].instruction else { continue };
            let number = kernel.arithmetic_of(register);
            let function = format!("{}_{number}", reduction.combiner().name());
            opening.push(format!("var partial{register} = {};", identity(reduction, number)));
            body.push(format!("partial{register} = {function}(partial{register}, v{argument});"));
            let mut total = format!("partial{register}");
            if self.lanes > 1 {
                declarations.insert(format!("var<workgroup> partials_{number}: array<{number}, ROWS * LANES>;"));
                declarations.insert(fill(
                    if self.shuffles { singlet_shaders::ROWS_COMBINE_SUBGROUP } else { singlet_shaders::ROWS_COMBINE },
                    &[("FUNCTION", &function), ("TYPE", &number.to_string())],
                ));
                let place = if self.shuffles { "lane, subgroup_width" } else { "lane" };
                total = format!("combine_{function}({place}, {total})");
            }
            closing.push(format!("let v{register} = {};", rounded(total, kernel.program[register].dtype)));
        }
        body.extend(writer.stores(&pass.stores, element));

        let lines = if kernel.inner_axes() > 1 {
            writer.fixed("lines", kernel.inner_len() / kernel.shape[last])
        } else {
            "1u".into()
        };
        let [opening, body, closing] = [opening, body, closing].map(|lines| lines.join("\n"));
        fill(
            singlet_shaders::ROWS_PASS,
            &[("OPENING", &opening), ("LINES", &lines), ("BODY", &body), ("CLOSING", &closing)],
        )
    }
}

fn identity(reduction: Reduction, number: Arithmetic) -> String {
    match (reduction, number) {
        (Reduction::Sum, _) => format!("{number}()"),
        (Reduction::Max, Arithmetic::I32) => format!("i32({})", i32::MIN),
        (Reduction::Min, Arithmetic::I32) => format!("i32({})", i32::MAX),
        (Reduction::Max, _) => format!("{number}(neg_inf_f32())"),
        (Reduction::Min, _) => format!("{number}(inf_f32())"),
    }
}
