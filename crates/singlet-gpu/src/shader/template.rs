//! What is done to a template's text.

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

/// Writes out each `for (var i = 0u; i < CONSTANT; i++) { // unroll` as one block for each value of `i`.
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
        let body: Vec<&str> = lines.by_ref().take_while(|line| line.strip_prefix(indent) != Some("}")).collect();
        let body = unroll(&body.join("\n"), constants);
        let named = constants.iter().find(|(name, _)| *name == bound).map(|&(_, count)| count);
        let count =
            named.or_else(|| bound.strip_suffix('u')?.parse().ok()).expect("an unrolled loop's bound is a constant");
        unrolled.extend((0..count).map(|value| format!("{indent}{{ const {counter} = {value}u;\n{body}{indent}}}\n")));
    }
    unrolled
}

fn marked_loop(line: &str) -> Option<(&str, &str)> {
    let condition = line.strip_suffix("// unroll")?.split(';').nth(1)?;
    condition.trim().split_once(" < ")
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
    for (var r = 0u; r < R; r++) { // unroll
        for (var c = 0u; c < C; c++) { // unroll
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
    fn pieces_keep_their_indentation() {
        assert_eq!(fill("    {{BODY}}", &[("BODY", "a;\nb;")]), "    a;\n    b;\n");
    }
}
