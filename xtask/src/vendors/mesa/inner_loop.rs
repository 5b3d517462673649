//! Finds the inner loop in Intel's or AMD's assembly, and counts its multiply-adds.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::iter::repeat_n;
use std::ops::Range;

/// The prefixes of AMD's multiply-adds in floating point, after `v_`. Those of a dual issue start with `dual_`.
const AMD_MULTIPLY_ADDS: [&str; 7] = ["fma", "mac_f", "mad_f", "pk_fma", "dual_fma", "dot2", "wmma_f"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct InnerLoop {
    pub multiply_adds: usize,
    pub instructions: usize,
    /// The other instructions of the loop around it, or 0 if there is none.
    pub outer_instructions: usize,
}

struct Instruction<'a> {
    is_multiply_add: bool,
    /// The label of a branch that may close a loop.
    target: Option<&'a str>,
}

impl InnerLoop {
    /// Of the loops with multiply-adds and with no such loop inside, the one with the most, and then the shortest.
    pub fn find(assembly: &str) -> Option<Self> {
        let (instructions, labels) = parse(assembly);
        let multiply_adds =
            |range: &Range<usize>| instructions[range.clone()].iter().filter(|it| it.is_multiply_add).count();
        let mut loops = loops_in(&instructions, &labels);
        loops.retain(|range| multiply_adds(range) > 0);

        let innermost = loops.iter().filter(|outer| !loops.iter().any(|inner| encloses(outer, inner)));
        let chosen = innermost.max_by_key(|range| (multiply_adds(range), Reverse(range.len())))?;
        let around = loops.iter().filter(|outer| encloses(outer, chosen)).map(|outer| outer.len()).min();
        Some(Self {
            multiply_adds: multiply_adds(chosen),
            instructions: chosen.len(),
            outer_instructions: around.map_or(0, |length| length - chosen.len()),
        })
    }

    /// The share of multiply-adds, rounded down so that it never meets a target that it misses.
    pub fn percent(&self) -> u64 {
        (100 * self.multiply_adds / self.instructions) as u64
    }
}

fn encloses(outer: &Range<usize>, inner: &Range<usize>) -> bool {
    outer != inner && outer.start <= inner.start && inner.end <= outer.end
}

/// A loop runs from a label to the last branch back to it.
fn loops_in(instructions: &[Instruction], labels: &HashMap<&str, usize>) -> Vec<Range<usize>> {
    let mut ends = BTreeMap::new();
    for (index, instruction) in instructions.iter().enumerate() {
        if let Some(&start) = instruction.target.and_then(|label| labels.get(label))
            && start <= index
        {
            ends.insert(start, index + 1);
        }
    }
    ends.into_iter().map(|(start, end)| start..end).collect()
}

/// The instructions, and for each label the index of the one that follows it.
fn parse(assembly: &str) -> (Vec<Instruction<'_>>, HashMap<&str, usize>) {
    let (mut lines, mut labels) = (Vec::<&str>::new(), HashMap::new());
    for line in assembly.lines().map(str::trim).filter(|line| !line.is_empty()) {
        if let Some(label) = line.strip_suffix(':') {
            labels.insert(label, lines.len());
        } else if let Some((count, &last)) = repetitions(line).zip(lines.last()) {
            lines.extend(repeat_n(last, count));
        } else {
            lines.push(line);
        }
    }
    (lines.into_iter().map(decode).collect(), labels)
}

/// AMD's listing folds a run of equal instructions into this line.
fn repetitions(line: &str) -> Option<usize> {
    line.strip_prefix("(then repeated ")?.split(' ').next()?.parse().ok()
}

/// Reads a line of either vendor's, as no opcode that matters here is in both:
///
/// ```text
/// (f0.0)  mad (8)   r85:f   r9:f   r29:f   r49<1>:f {$15.dst}
///     v_fmac_f32_e32 v8, v70, v80   ; 5610a146
/// ```
fn decode(line: &str) -> Instruction<'_> {
    // Intel's predicates, widths and conditions are in brackets.
    let mut words = line.split_whitespace().filter(|word| !word.starts_with('('));
    let (opcode, first_operand) = (words.next().unwrap_or_default(), words.next());
    let is_multiply_add = match opcode.split('.').next().unwrap_or_default() {
        // It serves addresses too, and only its result's type tells.
        "mad" => first_operand.is_some_and(|result| [":f", ":hf", ":df"].iter().any(|kind| result.ends_with(kind))),
        "dpas" => true,
        _ => opcode.strip_prefix("v_").is_some_and(|rest| AMD_MULTIPLY_ADDS.iter().any(|kind| rest.starts_with(kind))),
    };
    let branches = ["while", "s_branch"].contains(&opcode) || opcode.starts_with("s_cbranch");
    Instruction { is_multiply_add, target: first_operand.filter(|_| branches) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(assembly: &str) -> Option<[usize; 3]> {
        InnerLoop::find(assembly).map(|it| [it.multiply_adds, it.instructions, it.outer_instructions])
    }

    #[test]
    fn intels_integer_mad_and_its_waits_count_against_the_share() {
        let assembly = "
        mad (8)                   r70:f         r9:f              r29:f             r49<1>:f
L2:
        cmp (8)        (ge)f0.0   null:d        r25:d             0:d             {I@7}
(f0.0)  break (8)                             jip:L4              uip:L4
        mad (8)                   r85:f         r9:f              r29:f             r49<1>:f {$15.dst}
(W)     mad (8)                   r86:f         r10:f             r30:f             r49<1>:f {F@7}
        mad (8)                   r40:d         r41:d             r42:w             r43<1>:w
(W)     sync.nop (1)                            null                              {$1.src}

L4:
        while (8)                             L2
        endif (8)                             L11";
        assert_eq!(counts(assembly), Some([2, 7, 0]));
        assert_eq!(InnerLoop::find(assembly).unwrap().percent(), 28);
    }

    #[test]
    fn amds_inner_loop_is_told_from_the_one_around_it_and_from_a_tail() {
        let assembly = "
BB1:
	v_fma_f32 v1, v2, v3, v1                     ; d54b0001 04060702
	s_cbranch_execz BB3                          ; bf880845
BB2:
	v_fmac_f32_e32 v8, v70, v80                  ; 5610a146
	(then repeated 2 times)
	v_dual_fmac_f32 v9, v70, v81 :: v_dual_fmac_f32 v10, v71, v82 ; c800a346 090aa547
	v_mad_u32_u24 v4, v5, v6, v7                 ; d5430004 041e0d05
	s_cbranch_scc0 BB2                           ; bf84fd07
BB3:
	s_branch BB1                                 ; bf82ffc5
BB4:
	v_fmac_f32_e32 v8, v70, v80                  ; 5610a146
	s_cbranch_scc0 BB4                           ; bf84fffe
	s_endpgm                                     ; bf810000";
        assert_eq!(counts(assembly), Some([4, 6, 3]));
    }

    #[test]
    fn an_early_continue_does_not_shorten_a_loop() {
        let assembly = "BB1:\n v_fmac_f32 v1, v2, v3\n s_cbranch_scc0 BB1\n s_nop 0\n s_branch BB1\n s_endpgm";
        assert_eq!(counts(assembly), Some([1, 4, 0]));
    }

    #[test]
    fn code_without_a_loop_of_multiply_adds_has_no_share() {
        assert_eq!(counts("BB0:\n v_fmac_f32 v1, v2, v3\nBB1:\n s_add_u32 s3, s3, 1\n s_cbranch_scc0 BB1"), None);
    }
}
