//! The table of kernel variants: what each requires, where it is at its best, and its template's parameters.

use singlet_ir::{DType, Feature, Target};
use singlet_plan::Kernel;

use crate::device::target::MATRIX_FEATURES;
use crate::select::path::{Kind, Path};
use crate::shader::{self, Attention, Lines, Matmul, Needs, Product, Rows, Shader, Sizes};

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
    Attention(Attention),
    Lines(Lines),
    Gather { threads: usize, run: usize },
    ScatterAdd { threads: usize, shares: usize },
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
    /// Tiles of this many rows and columns cover the output with little to spare, and give every compute unit one.
    Fills(usize, usize),
    /// Every compute unit gets a workgroup.
    FillsWithWorkgroups,
    /// Tiles with this side cover the output with little to spare, and there is work enough to repay a long compilation.
    LargeProducts(usize),
    /// The output fills the smallest tile, and has too few elements to keep the GPU busy with larger ones.
    FewOutputs,
    /// There are too few rows to keep the GPU busy with a small workgroup each, as in a batch norm.
    FewLongRows,
    /// The last axis of a row has at least this many elements.
    RowsFrom(usize),
    /// A row has at most this many elements.
    RowsUpTo(usize),
    /// Neighbouring rows, and not the elements of one, are neighbours in memory.
    Columns,
    /// A group of a line has at least this many elements, and neighbouring lines are few or lie apart.
    GroupsFrom(usize),
}

const fn variant(name: &'static str, tuned_for: Class, shapes: Shapes, template: Template) -> Variant {
    let declares_f64 = !matches!(
        template,
        Template::Matmul(Matmul::Cooperative { .. })
            | Template::Attention(_)
            | Template::Lines(Lines::Sort { .. } | Lines::Merge { .. })
    );
    Variant { name, template, tuned_for, shapes, declares_f64 }
}

const fn rows(name: &'static str, tuned_for: Class, shapes: Shapes, rows: usize, lanes: usize) -> Variant {
    let across = matches!(shapes, Shapes::Columns);
    variant(name, tuned_for, shapes, Template::Rows(Rows { rows, lanes, across, shuffles: false }))
}

const fn shuffling(name: &'static str, tuned_for: Class, shapes: Shapes, rows: usize, lanes: usize) -> Variant {
    variant(name, tuned_for, shapes, Template::Rows(Rows { rows, lanes, across: false, shuffles: true }))
}

const fn for_hardware(name: &'static str, shapes: Shapes, matmul: Matmul) -> Variant {
    variant(name, Class::Hardware, shapes, Template::Matmul(matmul))
}

const fn workgroup(name: &'static str, shapes: Shapes, side: usize, spans: [usize; 2], depth: usize) -> Variant {
    for_hardware(name, shapes, Matmul::Workgroup { side, spans, depth })
}

const fn register(name: &'static str, shapes: Shapes, rows: usize, columns: usize, shares: bool) -> Variant {
    variant(name, Class::Software, shapes, Template::Matmul(Matmul::Register { rows, columns, steps: 4, shares }))
}

const fn lines(name: &'static str, tuned_for: Class, shapes: Shapes, lines: Lines) -> Variant {
    variant(name, tuned_for, shapes, Template::Lines(lines))
}

/// Within a family, the first variant that suits the device and the shape is picked; failing that, the first that can run.
pub static VARIANTS: &[Variant] = &[
    variant("map-short-runs", Class::Hardware, Shapes::Any, Template::Map { threads: 128, run: 4 }),
    variant("map-long-runs", Class::Software, Shapes::Any, Template::Map { threads: 8, run: 64 }),
    rows("rows-columns", Class::Hardware, Shapes::Columns, 16, 16),
    shuffling("rows-1024-shuffled", Class::Hardware, Shapes::FewLongRows, 1, 1024),
    shuffling("rows-256-shuffled", Class::Hardware, Shapes::RowsFrom(1024), 1, 256),
    rows("rows-256-lanes", Class::Hardware, Shapes::RowsFrom(1024), 1, 256),
    shuffling("rows-32-shuffled", Class::Hardware, Shapes::RowsFrom(32), 4, 32),
    rows("rows-32-lanes", Class::Hardware, Shapes::RowsFrom(32), 4, 32),
    rows("rows-serial-columns", Class::Software, Shapes::Columns, 32, 1),
    // Longer rows lie so far apart that those of one SIMD register evict each other from the cache.
    rows("rows-serial", Class::Any, Shapes::RowsUpTo(256), 32, 1),
    shuffling("rows-8-shuffled", Class::Any, Shapes::Any, 1, 8),
    rows("rows-8-lanes", Class::Any, Shapes::Any, 1, 8),
    for_hardware("matmul-cooperative-16-large", Shapes::Fills(128, 128), Matmul::Cooperative { size: 16, tile: 128 }),
    for_hardware("matmul-cooperative-16", Shapes::Outputs(48, 48), Matmul::Cooperative { size: 16, tile: 64 }),
    for_hardware("matmul-cooperative-8", Shapes::Outputs(48, 48), Matmul::Cooperative { size: 8, tile: 64 }),
    workgroup("matmul-workgroup-128", Shapes::Fills(128, 128), 16, [8, 8], 8),
    workgroup("matmul-workgroup-128x64", Shapes::Fills(128, 64), 16, [8, 4], 16),
    workgroup("matmul-workgroup-32-deep", Shapes::FewOutputs, 8, [4, 4], 32),
    workgroup("matmul-workgroup-64", Shapes::Outputs(48, 48), 16, [4, 4], 16),
    workgroup("matmul-workgroup-32", Shapes::Outputs(12, 12), 8, [4, 4], 16),
    for_hardware("matmul-thin", Shapes::Any, Matmul::Thin { rows: 4, columns: 8, slices: 16 }),
    // Each of these two is a tenth to a third faster than the next, and takes two to three times as long to compile.
    register("matmul-register-64x8-shared", Shapes::LargeProducts(64), 64, 8, true),
    register("matmul-register-32x8-shared", Shapes::Outputs(20, 512), 32, 8, true),
    register("matmul-register-32x4-shared", Shapes::Outputs(20, 12), 32, 4, true),
    register("matmul-register-8x4-shared", Shapes::Outputs(2, 12), 8, 4, true),
    register("matmul-register-16x4", Shapes::Outputs(12, 12), 16, 4, false),
    register("matmul-register-8x1", Shapes::Outputs(2, 1), 8, 1, false),
    register("matmul-register-1x4", Shapes::Any, 1, 4, false),
    variant("matmul-naive", Class::Any, Shapes::Any, Template::Matmul(Matmul::Naive { side: 8 })),
    variant("attention-64", Class::Hardware, Shapes::FillsWithWorkgroups, Template::Attention(Attention { rows: 4 })),
    variant("attention-32", Class::Hardware, Shapes::Any, Template::Attention(Attention { rows: 2 })),
    variant("attention-16", Class::Hardware, Shapes::Any, Template::Attention(Attention { rows: 1 })),
    lines("sort-8-lanes", Class::Software, Shapes::Any, Lines::Sort { threads: 8, capacity: 256 }),
    lines("sort-32-lanes", Class::Hardware, Shapes::Any, Lines::Sort { threads: 32, capacity: 256 }),
    lines("sort-256-lanes", Class::Hardware, Shapes::Any, Lines::Sort { threads: 256, capacity: 2048 }),
    lines("sort-128-lanes", Class::Hardware, Shapes::Any, Lines::Sort { threads: 128, capacity: 1024 }),
    lines("merge-short-runs", Class::Hardware, Shapes::Any, Lines::Merge { threads: 128, run: 8 }),
    lines("merge-long-runs", Class::Software, Shapes::Any, Lines::Merge { threads: 8, run: 64 }),
    lines("scan-256-lanes", Class::Hardware, Shapes::GroupsFrom(2048), Lines::Scan { threads: 256, lanes: 256 }),
    lines("scan-32-lanes", Class::Hardware, Shapes::GroupsFrom(64), Lines::Scan { threads: 128, lanes: 32 }),
    lines("scan-serial", Class::Any, Shapes::Any, Lines::Scan { threads: 32, lanes: 1 }),
    lines("segment-sum", Class::Any, Shapes::Any, Lines::SegmentSums { threads: 64 }),
    variant("gather-short-runs", Class::Hardware, Shapes::Any, Template::Gather { threads: 128, run: 4 }),
    variant("gather-long-runs", Class::Software, Shapes::Any, Template::Gather { threads: 8, run: 64 }),
    variant("scatter-add-shared", Class::Hardware, Shapes::Any, Template::ScatterAdd { threads: 64, shares: 64 }),
    variant("scatter-add-lines", Class::Any, Shapes::Any, Template::ScatterAdd { threads: 32, shares: 1 }),
];

impl Variant {
    /// The [`Family::name`](singlet_plan::Family::name) of the kernels that it runs.
    pub fn family(&self) -> &'static str {
        match self.template {
            Template::Map { .. } => "map",
            Template::Rows(_) => "rows",
            Template::Matmul(_) => "matmul",
            Template::Attention(_) => "attention",
            Template::Lines(lines) => lines.family(),
            Template::Gather { .. } => "gather",
            Template::ScatterAdd { .. } => "scatter_add",
        }
    }

    /// The optional features that its shader uses, FP64 apart.
    pub fn requires(&self) -> &'static [Feature] {
        match self.template {
            Template::Matmul(Matmul::Cooperative { .. }) => MATRIX_FEATURES,
            Template::Matmul(Matmul::Register { shares: true, .. }) | Template::Rows(Rows { shuffles: true, .. }) => {
                &[Feature::Subgroups]
            }
            _ => &[],
        }
    }

    /// Whether it is a product that adds each output's terms one by one, from the first. All such give the same bits.
    pub fn adds_in_sequence(&self) -> bool {
        use Matmul::{Naive, Register, Workgroup};
        matches!(self.template, Template::Matmul(Naive { .. } | Register { .. } | Workgroup { .. }))
    }

    /// Why it cannot run `kernel` on this device.
    pub fn obstacle(&self, kernel: &Kernel, target: &Target) -> Option<String> {
        if let Some(missing) = self.requires().iter().find(|&&feature| !target.features.has(feature)) {
            return Some(format!("it needs the feature `{missing}`"));
        }
        if let Template::Matmul(Matmul::Cooperative { size, .. }) = self.template {
            if !target.matrix_shapes.contains(&[size; 3]) {
                return Some(format!("the device has no {size}x{size} matrices of f16"));
            }
            if Product::of(kernel).dtype != DType::F16 {
                return Some("it multiplies only f16".into());
            }
        }
        if matches!(self.template, Template::Lines(lines) if !lines.holds(kernel)) {
            return Some("its tile is too small".into());
        }
        let Needs { invocations, workgroup_bytes, iterations } = match self.template {
            Template::Map { threads, .. } | Template::Gather { threads, .. } | Template::ScatterAdd { threads, .. } => {
                Needs { invocations: threads, workgroup_bytes: 0, iterations: 0 }
            }
            Template::Rows(rows) => rows.needs(kernel),
            Template::Matmul(matmul) => matmul.needs(kernel, target),
            Template::Attention(attention) => attention.needs(kernel),
            Template::Lines(lines) => lines.needs(kernel),
        };
        let limits = target.limits;
        let exceeds = |what: &str, needed: usize, limit: usize| {
            (needed > limit).then(|| format!("it needs {needed} {what}, and the device has {limit}"))
        };
        exceeds("invocations in a workgroup", invocations, limits.workgroup_invocations)
            .or_else(|| exceeds("bytes of workgroup memory", workgroup_bytes, limits.workgroup_bytes))
            .or_else(|| exceeds("storage buffers", kernel.bindings.len(), limits.bindings))
            .or_else(|| (iterations > MAX_ITERATIONS).then(|| "its loops would be longer than some drivers run".into()))
            .or_else(|| (kernel.has_f64() && !self.declares_f64).then(|| "it has no f64 form".into()))
    }

    /// Why it is a poor choice on this device for any kernel like this one, whatever its size.
    pub fn misfit_of_device(&self, kernel: &Kernel, target: &Target) -> Option<&'static str> {
        match (self.tuned_for, target.is_hardware()) {
            (Class::Hardware, false) => Some("it is tuned for hardware"),
            (Class::Software, true) => Some("it is tuned for software adapters"),
            _ => (self.registers(kernel) > target.registers).then_some("its tile would not fit in the registers"),
        }
    }

    /// Why it is a poor choice for `kernel` on this device.
    pub fn misfit(&self, kernel: &Kernel, target: &Target) -> Option<&'static str> {
        self.misfit_of_device(kernel, target).or(match &self.shapes {
            &Shapes::Fills(m, n) if !tiles_fill([m, n], kernel, target) => {
                Some("its tiles would be too few or too empty")
            }
            Shapes::FillsWithWorkgroups
                if matches!(self.template, Template::Attention(it) if it.workgroups(kernel) < target.compute_units()) =>
            {
                Some("its tiles would be too few")
            }
            &Shapes::Outputs(m, n) if Product::of(kernel).rows < m || Product::of(kernel).columns < n => {
                Some("its tile is too large for the output")
            }
            &Shapes::LargeProducts(side) if !is_large_product(kernel, side, target) => {
                Some("the product is too small or too ragged for it")
            }
            Shapes::FewOutputs if !has_few_outputs(kernel, target) => {
                Some("the output is too large or too thin for it")
            }
            Shapes::FewLongRows if !has_few_long_rows(kernel, target) => {
                Some("the rows are too many or too short for it")
            }
            &Shapes::RowsFrom(length) if kernel.shape[kernel.shape.len() - 1] < length => {
                Some("the rows are too short for it")
            }
            &Shapes::RowsUpTo(length) if kernel.inner_len() > length => Some("the rows are too long for it"),
            &Shapes::GroupsFrom(length) if !has_long_groups(kernel, length, target) => {
                Some("the lines are too short, or lie across memory")
            }
            Shapes::Columns if !reduces_columns(kernel) => Some("the rows are not columns in memory"),
            _ => None,
        })
    }

    /// The path through its shader that `kernel` takes.
    pub fn path(&self, kernel: &Kernel) -> Path {
        let mut path = Path::of(kernel, self.walks_vectors(kernel));
        let has_shared_tiles =
            matches!(self.template, Template::Matmul(Matmul::Workgroup { .. } | Matmul::Cooperative { .. }));
        // The others load single elements, and only the right factor's layout changes their order.
        if let (Kind::Product { factors: [left, right], .. }, false) = (&mut path.kind, has_shared_tiles) {
            (left.is_aligned, right.is_aligned, left.is_along_k) = (false, false, true);
            right.is_along_k &= !path.dtype.is_half();
        }
        path
    }

    /// Whether it takes the points of a map or of a row four at a time.
    fn walks_vectors(&self, kernel: &Kernel) -> bool {
        let lanes = match self.template {
            Template::Map { .. } => 1,
            Template::Rows(Rows { lanes, across: false, .. }) => lanes,
            _ => return false,
        };
        self.tuned_for == Class::Hardware && shader::gains_from_vectors(kernel, lanes)
    }

    /// A guess at the registers that an invocation needs, where that could be too many.
    fn registers(&self, kernel: &Kernel) -> usize {
        match self.template {
            Template::Matmul(matmul) => matmul.registers(kernel),
            Template::Attention(attention) => attention.registers(kernel),
            _ => 0,
        }
    }

    pub fn write(&self, kernel: &Kernel, target: &Target) -> Shader {
        let writer = shader::Writer::new(kernel, target, self.walks_vectors(kernel));
        match self.template {
            Template::Map { threads, run } => shader::map(writer, threads, run),
            Template::Rows(rows) => rows.write(writer),
            Template::Matmul(matmul) => matmul.write(writer),
            Template::Attention(attention) => attention.write(writer),
            Template::Lines(lines) => lines.write(writer),
            Template::Gather { threads, run } => shader::indexed(writer, threads, run, 1),
            Template::ScatterAdd { threads, shares } => shader::indexed(writer, threads, 1, shares),
        }
    }
}

/// Whether so large a tile wastes little, and the output has one for each compute unit.
fn tiles_fill([m, n]: [usize; 2], kernel: &Kernel, target: &Target) -> bool {
    let Product { batches, rows, columns, .. } = Product::of(kernel);
    let tiles = rows.div_ceil(m) * columns.div_ceil(n);
    5 * tiles * m * n <= 6 * rows * columns && batches * tiles >= target.compute_units()
}

/// A narrower subgroup shares too few of its loads to gain from so large a tile.
fn is_large_product(kernel: &Kernel, side: usize, target: &Target) -> bool {
    const MULTIPLY_ADDS: usize = 1 << 25;
    let Product { rows, columns, .. } = Product::of(kernel);
    let covered = rows.next_multiple_of(side) * columns.next_multiple_of(side);
    kernel.effort() >= MULTIPLY_ADDS && 5 * covered <= 6 * rows * columns && target.subgroup_widths[0] >= 8
}

/// Whether tiles of 64 by 64 would leave some of the compute units with nothing to do.
fn has_few_outputs(kernel: &Kernel, target: &Target) -> bool {
    let Product { batches, rows, columns, .. } = Product::of(kernel);
    rows.min(columns) >= 12 && batches * rows * columns <= target.busy_outputs()
}

/// Whether a small workgroup for each row would not fill the device, and 1,024 invocations would each have enough
/// elements, lying close enough together, to pay for combining their results.
fn has_few_long_rows(kernel: &Kernel, target: &Target) -> bool {
    const ELEMENTS_EACH: usize = 3;
    const NEIGHBOURS: usize = 48;
    kernel.outer_len() <= target.workgroups
        && kernel.inner_len() >= ELEMENTS_EACH * 1024
        && kernel.shape[kernel.shape.len() - 1] >= NEIGHBOURS
}

/// Lines that lie across memory are better given an invocation each, if they then make a workgroup for each compute unit.
fn has_long_groups(kernel: &Kernel, length: usize, target: &Target) -> bool {
    let fills_across = shader::lines_lie_across(kernel) && kernel.outer_len() >= 32 * target.compute_units();
    Sizes::of(kernel).group_length() >= length && !fills_across
}

fn reduces_columns(kernel: &Kernel) -> bool {
    let mut moving = (0..kernel.operands.len()).filter(|&operand| kernel.moves_in_row(operand));
    let lies_across = |operand: usize| kernel.operands[operand].strides[kernel.outer_axes() - 1] == 1;
    kernel.inner_len() >= 16 && kernel.outer_len() >= 4 && moving.any(lies_across)
}

#[cfg(test)]
mod tests {
    use singlet_ir::MatrixAxes;
    use singlet_plan::{Binding, Family, Instruction, Operand, Store, Value};
    use smallvec::smallvec;

    use super::*;
    use crate::pipeline::gate;

    /// No software adapter has such matrices, so no test of a real device reaches this variant.
    #[test]
    fn matrices_of_16_translate_to_spirv() {
        let operand = |binding, strides| Operand { binding: Some(binding), strides, alignment: 8 };
        let kernel = Kernel {
            family: Family::Matmul { lhs: 0, rhs: 1, axes: MatrixAxes::PLAIN },
            shape: smallvec![1, 64, 64, 64],
            bindings: [DType::F16, DType::F16, DType::F32]
                .map(|dtype| Binding { dtype, writable: dtype == DType::F32 })
                .into(),
            operands: vec![
                operand(0, smallvec![0, 64, 0, 1]),
                operand(1, smallvec![0, 0, 1, 64]),
                operand(2, smallvec![0, 64, 1, 0]),
            ],
            program: vec![Value { dtype: DType::F32, instruction: Instruction::Product(1) }],
            stores: vec![Store { operand: 2, value: 0 }],
            masks: Vec::new(),
            clamped: Vec::new(),
        };
        let target = singlet_ir::Card::H100.target();
        let suits = |variant: &&Variant| variant.family() == "matmul" && variant.obstacle(&kernel, &target).is_none();
        let variant = VARIANTS.iter().find(suits).unwrap();
        assert_eq!(variant.name, "matmul-cooperative-16-large");

        let text = gate::completed(&variant.write(&kernel, &target).text, variant.requires());
        assert!(text.contains("coop_mat16x16"));
        let [loads, multiplies] = ["coopLoad", "coopMultiplyAdd"].map(|call| text.matches(call).count());
        assert_eq!([loads, multiplies], [8, 16]);
        let (module, info) = gate::inspect(&text, variant.requires()).unwrap();
        let options = naga::back::spv::Options { lang_version: (1, 3), ..Default::default() };
        naga::back::spv::write_vec(&module, &info, &options, None).unwrap();
    }
}
