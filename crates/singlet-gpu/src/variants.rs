//! The table of kernel variants: what each requires, where it is at its best, and its template's parameters.

use singlet_plan::Kernel;

use crate::capabilities::Capabilities;
use crate::registry::has_f64;
use crate::shader::{self, Matmul, Needs, Rows, Shader};

/// llvmpipe silently ends all loops once an invocation has made 65,535 iterations in total.
const MAX_ITERATIONS: usize = 60_000;

pub struct Variant {
    pub name: &'static str,
    template: Template,
    tuned_for: Class,
    /// Shape classes are few and wide, so that a new length seldom needs a new pipeline.
    shapes: Shapes,
    /// It can be instantiated in f64, for a kernel that has f64 values.
    pub declares_f64: bool,
}

enum Template {
    Map { threads: usize, run: usize },
    Rows(Rows),
    Matmul(Matmul),
    Gather { threads: usize, run: usize },
    ScatterAdd { threads: usize },
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Hardware,
    Software,
    Any,
}

enum Shapes {
    Any,
    /// The output has at least this many rows and columns.
    Outputs(usize, usize),
    /// The last axis of a row has at least this many elements.
    RowsFrom(usize),
    /// A row has at most this many elements.
    RowsUpTo(usize),
    /// Neighbouring rows, and not the elements of one, are neighbours in memory.
    Columns,
}

const fn variant(name: &'static str, tuned_for: Class, shapes: Shapes, template: Template) -> Variant {
    Variant { name, template, tuned_for, shapes, declares_f64: true }
}

const fn register(name: &'static str, shapes: Shapes, rows: usize, columns: usize) -> Variant {
    variant(name, Class::Software, shapes, Template::Matmul(Matmul::Register { rows, columns, lanes: 8 }))
}

const fn workgroup(name: &'static str, shapes: Shapes, side: usize, span: usize, depth: usize) -> Variant {
    variant(name, Class::Hardware, shapes, Template::Matmul(Matmul::Workgroup { side, span, depth }))
}

const fn rows(name: &'static str, tuned_for: Class, shapes: Shapes, rows: usize, lanes: usize) -> Variant {
    let across = matches!(shapes, Shapes::Columns);
    variant(name, tuned_for, shapes, Template::Rows(Rows { rows, lanes, across }))
}

/// Within a family, the first variant that suits the device and the shape is picked; failing that, the first that can run.
pub static VARIANTS: &[Variant] = &[
    variant("map-short-runs", Class::Hardware, Shapes::Any, Template::Map { threads: 128, run: 4 }),
    variant("map-long-runs", Class::Software, Shapes::Any, Template::Map { threads: 8, run: 64 }),
    rows("rows-columns", Class::Hardware, Shapes::Columns, 16, 16),
    rows("rows-256-lanes", Class::Hardware, Shapes::RowsFrom(1024), 1, 256),
    rows("rows-32-lanes", Class::Hardware, Shapes::RowsFrom(32), 4, 32),
    rows("rows-serial", Class::Any, Shapes::RowsUpTo(2048), 32, 1),
    rows("rows-8-lanes", Class::Any, Shapes::Any, 1, 8),
    workgroup("matmul-workgroup-128", Shapes::Outputs(1024, 1024), 16, 8, 8),
    workgroup("matmul-workgroup-64", Shapes::Outputs(48, 48), 16, 4, 16),
    workgroup("matmul-workgroup-32", Shapes::Outputs(12, 12), 8, 4, 16),
    variant(
        "matmul-thin",
        Class::Hardware,
        Shapes::Any,
        Template::Matmul(Matmul::Thin { rows: 4, columns: 8, slices: 16 }),
    ),
    register("matmul-register-32x8", Shapes::Outputs(48, 48), 32, 8),
    register("matmul-register-16x4", Shapes::Outputs(12, 20), 16, 4),
    register("matmul-register-8x4", Shapes::Outputs(3, 20), 8, 4),
    register("matmul-register-8x1", Shapes::Outputs(3, 1), 8, 1),
    register("matmul-register-1x4", Shapes::Any, 1, 4),
    variant("matmul-naive", Class::Any, Shapes::Any, Template::Matmul(Matmul::Naive { side: 8 })),
    variant("gather-short-runs", Class::Hardware, Shapes::Any, Template::Gather { threads: 128, run: 4 }),
    variant("gather-long-runs", Class::Software, Shapes::Any, Template::Gather { threads: 8, run: 64 }),
    variant("scatter-add-lines", Class::Any, Shapes::Any, Template::ScatterAdd { threads: 32 }),
];

impl Variant {
    /// The [`Family::name`](singlet_plan::Family::name) of the kernels that it runs.
    pub fn family(&self) -> &'static str {
        match self.template {
            Template::Map { .. } => "map",
            Template::Rows(_) => "rows",
            Template::Matmul(_) => "matmul",
            Template::Gather { .. } => "gather",
            Template::ScatterAdd { .. } => "scatter_add",
        }
    }

    /// Why it cannot run `kernel` on this device.
    pub fn obstacle(&self, kernel: &Kernel, capabilities: &Capabilities) -> Option<String> {
        let Needs { invocations, workgroup_bytes, iterations } = match self.template {
            Template::Map { threads, .. } | Template::Gather { threads, .. } | Template::ScatterAdd { threads } => {
                Needs { invocations: threads, workgroup_bytes: 0, iterations: 0 }
            }
            Template::Rows(rows) => rows.needs(kernel),
            Template::Matmul(matmul) => matmul.needs(kernel),
        };
        let limits = capabilities.limits;
        let exceeds = |what: &str, needed: usize, limit: u32| {
            (needed > limit as usize).then(|| format!("it needs {needed} {what}, and the device has {limit}"))
        };
        exceeds("invocations in a workgroup", invocations, limits.workgroup_invocations)
            .or_else(|| exceeds("bytes of workgroup memory", workgroup_bytes, limits.workgroup_bytes))
            .or_else(|| exceeds("storage buffers", kernel.bindings.len(), limits.bindings))
            .or_else(|| (iterations > MAX_ITERATIONS).then(|| "its loops would be longer than some drivers run".into()))
            .or_else(|| (has_f64(kernel) && !self.declares_f64).then(|| "it has no f64 form".into()))
    }

    /// Why it is a poor choice for `kernel` on this device.
    pub fn misfit(&self, kernel: &Kernel, capabilities: &Capabilities) -> Option<&'static str> {
        let from_end = |axis: usize| kernel.shape[kernel.shape.len() - axis];
        match (self.tuned_for, capabilities.is_software, &self.shapes) {
            (Class::Hardware, true, _) => Some("it is tuned for hardware"),
            (Class::Software, false, _) => Some("it is tuned for software adapters"),
            (.., &Shapes::Outputs(m, n)) if from_end(3) < m || from_end(2) < n => {
                Some("its tile is too large for the output")
            }
            (.., &Shapes::RowsFrom(length)) if from_end(1) < length => Some("the rows are too short for it"),
            (.., &Shapes::RowsUpTo(length)) if kernel.inner_len() > length => Some("the rows are too long for it"),
            (.., Shapes::Columns) if !reduces_columns(kernel) => Some("the rows are not columns in memory"),
            _ => None,
        }
    }

    pub fn write(&self, kernel: &Kernel, capabilities: &Capabilities) -> Shader {
        let writer = shader::Writer::new(kernel, capabilities);
        match self.template {
            Template::Map { threads, run } => shader::map(writer, threads, run),
            Template::Rows(rows) => rows.write(writer),
            Template::Matmul(matmul) => matmul.write(writer),
            Template::Gather { threads, run } => shader::indexed(writer, threads, run),
            Template::ScatterAdd { threads } => shader::indexed(writer, threads, 1),
        }
    }
}

fn reduces_columns(kernel: &Kernel) -> bool {
    let mut moving = (0..kernel.operands.len()).filter(|&operand| kernel.moves_in_row(operand));
    kernel.inner_len() >= 16 && moving.any(|operand| kernel.operands[operand].strides[kernel.outer_axes() - 1] == 1)
}
