//! The passes of sorts, running sums and sorted scatters.

use singlet_ir::Arithmetic;
use singlet_plan::lines::{Axis, ENTRY_BYTES, LinePass, Step};
use singlet_plan::{Family, Kernel};

use super::hooks::{Coordinate, Point};
use super::template::fill;
use super::{Needs, Shader, Writer};

/// A template for one family of passes. `threads` is the size of a workgroup.
#[derive(Clone, Copy)]
pub enum Lines {
    /// Its tile has room for `capacity` entries.
    Sort {
        threads: usize,
        capacity: usize,
    },
    /// Each invocation writes `run` entries.
    Merge {
        threads: usize,
        run: usize,
    },
    /// `lanes` invocations share a group.
    Scan {
        threads: usize,
        lanes: usize,
    },
    SegmentSums {
        threads: usize,
    },
}

/// A kernel's pass, and the sizes of its inner axes.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub pass: LinePass,
    pub length: usize,
    groups: usize,
    results: usize,
}

impl Sizes {
    pub fn of(kernel: &Kernel) -> Self {
        let (Family::Lines(pass), &[.., length, groups, results]) = (kernel.family, &kernel.shape[..]) else {
            unreachable!("the registry matches variants to families")
        };
        Self { pass, length, groups, results }
    }

    /// The most elements that a group has.
    pub fn group_length(self) -> usize {
        self.pass.span.min(self.length)
    }

    /// How often a sort fills its tile.
    fn rounds(self, keep: usize, tile: usize) -> usize {
        1 + self.group_length().saturating_sub(tile).div_ceil((tile - keep).max(1))
    }
}

/// Whether neighbouring lines, and not the elements of one, are neighbours in memory.
pub fn lines_lie_across(kernel: &Kernel) -> bool {
    kernel.outer_len() > 1 && kernel.operands[0].strides[kernel.outer_axes() - 1] == 1
}

impl Lines {
    pub fn family(self) -> &'static str {
        match self {
            Self::Sort { .. } => "sort",
            Self::Merge { .. } => "merge",
            Self::Scan { .. } => "scan",
            Self::SegmentSums { .. } => "segment_sum",
        }
    }

    /// Whether its workgroup memory has room for the kernel's tile.
    pub fn holds(self, kernel: &Kernel) -> bool {
        !matches!((self, Sizes::of(kernel).pass.step), (Self::Sort { capacity, .. }, Step::Sort { tile, .. }) if tile > capacity)
    }

    pub fn needs(self, kernel: &Kernel) -> Needs {
        const SEARCH_STEPS: usize = 32;
        let sizes = Sizes::of(kernel);
        let (invocations, workgroup_bytes, iterations) = match (self, sizes.pass.step) {
            (Self::Sort { threads, capacity }, Step::Sort { keep, tile, .. }) => {
                let exchanges: usize = (1..=tile.ilog2() as usize + 1).sum();
                let each_round = exchanges * (tile.div_ceil(2 * threads) + 2);
                (threads, capacity * ENTRY_BYTES, sizes.rounds(keep, tile) * each_round)
            }
            (Self::Sort { threads, .. }, _) => (threads, 0, 0),
            (Self::Merge { threads, run }, _) => (threads, 0, SEARCH_STEPS + run),
            (Self::Scan { threads, lanes }, _) => {
                (threads, threads * kernel.dtype_of(0).bytes(), 2 * sizes.group_length().div_ceil(lanes))
            }
            (Self::SegmentSums { threads }, _) => (threads, 0, 2 * (SEARCH_STEPS + sizes.pass.span) + sizes.groups),
        };
        Needs { invocations, workgroup_bytes, iterations }
    }

    pub fn write(self, mut writer: Writer<'_>) -> Shader {
        let (kernel, sizes) = (writer.kernel, Sizes::of(writer.kernel));
        let number = Arithmetic::of(kernel.dtype_of(0));
        writer.declare_bindings(None, &[]);
        writer.declare_locate(0..kernel.outer_axes());
        writer.fixed("length", sizes.length);
        writer.fixed("span", sizes.pass.span);
        writer.hooks.push(format!("alias Number = {number};"));
        declare_accessors(&mut writer, sizes.pass.step);

        // The invocations of a workgroup and of an item, and the items of a line.
        let (template, threads, lanes, items_in_line) = match (self, sizes.pass.step) {
            (Self::Sort { threads, capacity }, Step::Sort { keep, tile, descending, has_positions }) => {
                writer.constant("CAPACITY", capacity);
                writer.fixed("keep", keep);
                writer.fixed("tile", tile);
                writer.fixed("rounds", sizes.rounds(keep, tile));
                writer.fixed("flipped_bits", if descending { u32::MAX as usize } else { 0 });
                if !has_positions {
                    writer.function("read_origin(i: u32) -> i32", &["return i32(i);".into()]);
                }
                (
                    fill(singlet_shaders::SORT, &[("KEY_OF", &format!("key_of_{number}"))]),
                    threads,
                    threads,
                    sizes.groups,
                )
            }
            (Self::Merge { threads, run }, Step::Merge { keep }) => {
                writer.constant("RUN", run);
                writer.fixed("keep", keep);
                writer.fixed("runs_in_group", keep.div_ceil(run));
                (singlet_shaders::MERGE.into(), threads, 1, sizes.groups * keep.div_ceil(run))
            }
            (Self::Scan { threads, lanes }, step) => {
                let is_scan = matches!(step, Step::Scan { .. });
                writer.constant("LANES", lanes);
                writer.constant("LANE_BITS", lanes.ilog2() as usize);
                writer.flag("WRITES_RUNNING_SUMS", is_scan);
                writer.fixed("part_length", sizes.group_length().div_ceil(lanes));
                if matches!(step, Step::Scan { has_carries: false, .. }) {
                    writer.function("read_carry(group: u32) -> Number", &["return Number(0);".into()]);
                }
                let template = if is_scan { singlet_shaders::RUNNING_SUMS } else { singlet_shaders::TOTALS };
                (template.into(), threads, lanes, sizes.groups)
            }
            (Self::SegmentSums { threads }, _) => (singlet_shaders::SEGMENT_SUMS.into(), threads, 1, sizes.results),
            _ => unreachable!("the registry matches variants to families"),
        };
        let items = kernel.outer_len() * items_in_line;
        writer.constant("THREADS", threads);
        writer.flag("ACROSS", lanes == 1 && lines_lie_across(kernel));
        writer.fixed("lines", kernel.outer_len());
        writer.fixed("items_in_line", items_in_line);
        writer.fixed("items", items);
        writer.finish(&template, items.div_ceil(threads / lanes))
    }
}

/// Declares `read_{name}(i)` for each input and `write_{name}(i, value)` for each output, within the line that was located.
fn declare_accessors(writer: &mut Writer<'_>, step: Step) {
    for (operand, &(name, axis)) in step.operands().iter().enumerate() {
        let index = if step.is_reversed() && axis != Axis::Groups { "(p.length - 1u - i)" } else { "i" };
        let coordinates = [Coordinate::of(writer.kernel.outer_axes() + axis as usize, index)];
        let at = writer.address(operand, Point::at(&coordinates));
        let number = Arithmetic::of(writer.kernel.dtype_of(operand));
        if operand < step.inputs() {
            writer.function(format!("read_{name}(i: u32) -> {number}"), &[format!("return load_{operand}({at});")]);
        } else {
            writer.function(
                format!("write_{name}(i: u32, value: {number})"),
                &[format!("store_{operand}({at}, value);")],
            );
        }
    }
}
