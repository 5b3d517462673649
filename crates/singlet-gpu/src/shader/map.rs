//! Kernels whose outer points each get one call of `compute`: maps, gathers and scatters.

use singlet_plan::{Family, Indexed};

use super::hooks::{Coordinate, Point};
use super::template::fill;
use super::{Shader, Writer};

const BUSY_INVOCATIONS: usize = 1 << 15;

/// `run` is how many points one invocation takes.
pub fn map(mut writer: Writer<'_>, threads: usize, run: usize) -> Shader {
    let last = writer.kernel.outer_axes() - 1;
    let width = writer.declare_walked_bindings();
    let mut body = vec!["let i = first + w;".to_owned()];
    body.extend(writer.whole_program(Point::at(&[Coordinate::of(last, "i")])));
    writer.function("compute(first: u32, w: u32)", &body);
    walk(writer, threads, run, width, None)
}

/// Up to `most_shares` invocations share a line of a scatter, if the lines alone are too few to keep a GPU busy.
pub fn indexed(mut writer: Writer<'_>, threads: usize, run: usize, most_shares: usize) -> Shader {
    let kernel = writer.kernel;
    let shares = (BUSY_INVOCATIONS / kernel.outer_len()).clamp(1, most_shares).next_power_of_two();
    let (last, choices) = (kernel.outer_axes() - 1, kernel.shape.len() - 1);
    let mut coordinates = vec![Coordinate::of(last, "i"), Coordinate::of(choices, "choice")];
    let (template, Indexed { table, index, out, first }) = match kernel.family {
        Family::Gather(operands) => (singlet_shaders::GATHER, operands),
        Family::ScatterAdd(operands) => {
            writer.fixed("entries", kernel.shape[last + 1]);
            writer.fixed("shares", shares);
            coordinates.push(Coordinate::of(last + 1, "entry"));
            (singlet_shaders::SCATTER_ADD, operands)
        }
        _ => unreachable!("the registry matches variants to families"),
    };
    writer.fixed("choices", kernel.shape[choices]);
    writer.declare_bindings(None, &[]);
    let [table_at, index_at, out_at] =
        [table, index, out].map(|operand| writer.address(operand, Point::at(&coordinates)));
    let pieces = [
        ("TABLE_AT", table_at),
        ("INDEX_AT", index_at),
        ("OUT_AT", out_at),
        ("FIRST", writer.address(first, Point::at(&[]))),
        ("LOAD_TABLE", writer.hook("load", table)),
        ("LOAD_INDEX", writer.hook("load", index)),
        ("LOAD_OUT", writer.hook("load", out)),
        ("STORE_OUT", writer.hook("store", out)),
    ];
    writer.hooks.push(fill(template, &pieces.each_ref().map(|(name, piece)| (*name, piece.as_str()))));
    let shares = matches!(kernel.family, Family::ScatterAdd(_)).then_some(shares);
    walk(writer, threads, run, 1, shares)
}

fn walk(mut writer: Writer<'_>, threads: usize, run: usize, width: usize, shares: Option<usize>) -> Shader {
    let last = writer.kernel.outer_axes() - 1;
    let length = writer.kernel.shape[last];
    let lines = writer.kernel.outer_len() / length * shares.unwrap_or(1);
    // A short line gets fewer lanes, so that one workgroup covers several lines.
    let lanes = length.div_ceil(run).next_power_of_two().min(threads);
    let segment_length = lanes * run.next_multiple_of(width);
    let segments_per_line = length.div_ceil(segment_length);

    writer.declare_locate(0..last);
    writer.constant("THREADS", threads);
    writer.constant("WIDTH", width);
    writer.fixed("length", length);
    writer.fixed("lane_bits", lanes.ilog2() as usize);
    writer.fixed("segment_length", segment_length);
    writer.fixed("segments_per_line", segments_per_line);
    writer.fixed("segments", lines * segments_per_line);
    let line = if last == 0 && shares.is_none() { "0u" } else { "segment / p.segments_per_line" };
    let pieces = [("LINE", line), ("LOCATE", if shares.is_some() { "locate_share" } else { "locate" })];
    writer.finish(&fill(singlet_shaders::MAP, &pieces), (lines * segments_per_line * lanes).div_ceil(threads))
}
