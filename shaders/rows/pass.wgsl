{{OPENING}}
for (var line = 0u; line < {{LINES}}; line++) {
    locate_line(line);
    for (var first = lane * WIDTH; first < length; first += LANES * WIDTH) {
        @unroll for (var w = 0u; w < WIDTH; w++) {
            let i = first + w;
            {{BODY}}
        }
    }
}
{{CLOSING}}
