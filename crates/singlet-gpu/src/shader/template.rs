//! What is done to a template's text.

use std::str::Lines;

/// Replaces each `{{NAME}}`. A piece of several lines keeps the indentation of its place.
pub fn fill(template: &str, pieces: &[(&str, &str)]) -> String {
    let mut filled = String::with_capacity(template.len());
    for line in template.lines() {
        let new_line = format!("\n{}", indentation(line));
        let replace = |line: String, (name, piece): &(&str, &str)| {
            line.replace(&format!("{{{{{name}}}}}"), &piece.replace('\n', &new_line))
        };
        filled += &if line.contains("{{") { pieces.iter().fold(line.to_owned(), replace) } else { line.to_owned() };
        filled.push('\n');
    }
    filled
}

/// The template after its constants, with its marked loops unrolled.
pub fn instantiate(template: &str, constants: &[(&str, usize)]) -> String {
    let declarations: String = constants.iter().map(|(name, value)| format!("const {name} = {value}u;\n")).collect();
    format!("{declarations}\n{}", unroll(template, constants))
}

/// Writes out each `@unroll for (var i = 0u; i < CONSTANT; i++) {` as one block for each value of `i`.
///
/// Arrays stay in registers only while every index is a constant, and drivers cannot be trusted to unroll for that.
fn unroll(template: &str, constants: &[(&str, usize)]) -> String {
    let mut unrolled = String::with_capacity(template.len());
    let mut lines = template.lines();
    while let Some(line) = lines.next() {
        let Some((counter, bound)) = marked_loop(line) else {
            unrolled.extend([line, "\n"]);
            continue;
        };
        let indent = indentation(line);
        let body = unroll(&take_block(&mut lines), constants);
        let named = constants.iter().find(|(name, _)| *name == bound).map(|&(_, count)| count);
        let count =
            named.or_else(|| bound.strip_suffix('u')?.parse().ok()).expect("an unrolled loop's bound is a constant");
        unrolled.extend((0..count).map(|value| format!("{indent}{{ const {counter} = {value}u;\n{body}{indent}}}\n")));
    }
    unrolled
}

/// The counter and the bound, if `line` opens a loop that is marked `@unroll`.
fn marked_loop(line: &str) -> Option<(&str, &str)> {
    let header = line.trim_start().strip_prefix("@unroll")?;
    let condition = header.split(';').nth(1)?;
    condition.trim().split_once(" < ")
}

/// Takes the body of a block that has just been opened, and the line with its closing brace, which has no other code.
fn take_block(lines: &mut Lines<'_>) -> String {
    let mut body = String::new();
    let mut depth = 1;
    for line in lines {
        let code = line.split_once("//").map_or(line, |(code, _)| code);
        depth += code.matches('{').count();
        depth -= code.matches('}').count();
        if depth == 0 {
            assert_eq!(code.trim(), "}", "an unrolled loop ends on a line of its own");
            return body;
        }
        body.extend([line, "\n"]);
    }
    panic!("an unrolled loop has no closing brace");
}

fn indentation(line: &str) -> &str {
    &line[..line.len() - line.trim_start().len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_loops_unroll_and_others_stay() {
        let template = "for (var k = 0u; k < p.k; k++) {
    @unroll for (var r = 0u; r < R; r++) {
        @unroll for (var c = 0u; c < C; c++) {
            add(r, c);
        }
    }
}";
        let unrolled = unroll(template, &[("R", 2), ("C", 3)]);
        assert_eq!(unrolled.matches("add(r, c);").count(), 6);
        assert_eq!(unrolled.matches("for (").count(), 1);
        assert_eq!(unrolled.matches('{').count(), unrolled.matches('}').count());
    }

    #[test]
    fn a_loop_ends_at_its_brace_whatever_the_indentation_and_comments() {
        let template = "@unroll for (var i = 0u; i < 2u; i++) {\nif a { // }\nb();\n}\nc();\n    }\nd();";
        let unrolled = unroll(template, &[]);
        assert_eq!(["b();", "c();", "d();"].map(|call| unrolled.matches(call).count()), [2, 2, 1]);
    }

    #[test]
    fn pieces_keep_their_indentation() {
        assert_eq!(fill("    {{BODY}}", &[("BODY", "a;\nb;")]), "    a;\n    b;\n");
    }
}
