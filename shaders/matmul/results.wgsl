// The program is compiled once and run in a loop over an invocation's results. Indexing the sums with a variable would
// move them out of registers for the whole kernel, so this copy of them takes that.
var<private> results: array<Number, RESULTS>;

fn finish_results(row: u32, column: u32, first: u32) {
    var products: Products;
    for (var part = 0u; part < PARTS; part++) { // unroll
        products[part] = results[first + part];
    }
    if row < p.m && column < p.n {
        finish(row, column, products);
    }
}
