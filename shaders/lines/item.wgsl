// A pass over lines has so many items of work in each. This moves to the line of an item, and returns its number there.
// Where neighbouring lines are neighbours in memory, neighbouring items take them.
fn locate_item(item: u32) -> u32 {
    if ACROSS {
        locate(item % p.lines);
        return item / p.lines;
    }
    locate(item / p.items_in_line);
    return item % p.items_in_line;
}
