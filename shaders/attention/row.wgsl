fn {{ARRAY}}_row(line: u32, column: u32) -> vec4f {
    let columns = column + vec4u(0u, 1u, 2u, 3u);
    let row = min(line, p.{{LINES}} - 1u);
    let at = min(columns, vec4(p.{{WIDTH}} - 1u));
    return select(vec4f(), {{ELEMENTS}}, (columns == at) & vec4(line == row));
}
