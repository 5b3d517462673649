//! Internal to Singlet: the WGSL sources. Depend on `singlet` instead; nothing here is stable.
//!
//! A kernel's file is not a whole shader. `singlet-gpu` puts the math library, the kernel's constants, its uniforms `p`
//! and its generated hooks (`locate`, the loads and stores, fused code) in front of it, fills each `{{NAME}}`, and
//! unrolls each loop that is marked `@unroll`.
//!
//! An alias's zero is written `Number(0)`. For `Number()`, naga's HLSL can define one function twice.

macro_rules! sources {
    ($($(#[$doc:meta])* $name:ident = $($file:literal),+;)*) => {
        $($(#[$doc])* pub const $name: &str = concat!($(include_str!(concat!("../", $file)), "\n"),+);)*
    };
}

sources! {
    /// The math library, free of FP64. The function for an op is named `{op}_{type}`.
    MATH = "math/bits.wgsl", "math/half.wgsl", "math/f32.wgsl", "math/elementary.wgsl", "math/fmod.wgsl",
        "math/i32.wgsl", "math/random.wgsl";
    /// The part of the math library that needs FP64.
    MATH_F64 = "math/f64.wgsl";

    /// Numbers the workgroups of a dispatch.
    GRID = "hooks/grid.wgsl";
    /// Loads a half-precision element.
    LOAD_HALF = "hooks/load_half.wgsl";
    /// Loads four elements at once.
    LOAD_VEC4 = "hooks/load_vec4.wgsl";
    /// Loads eight f16 elements at once.
    LOAD_OCTET = "hooks/load_octet.wgsl";
    /// Stores four elements at once.
    STORE_VEC4 = "hooks/store_vec4.wgsl";
    /// Loads an element of a masked factor.
    LOAD_MASKED = "hooks/load_masked.wgsl";
    /// Stores half-precision elements two at a time.
    STORE_PAIR = "hooks/store_pair.wgsl";
    /// Stores a half-precision element on its own.
    STORE_HALF = "hooks/store_half.wgsl";
    /// Counts the passes that have finished.
    MARKER = "hooks/marker.wgsl";

    /// Visits every point of a space.
    MAP = "map/map.wgsl";
    /// What a gather does at each point.
    GATHER = "indexed/gather.wgsl";
    /// What a scatter does at each point.
    SCATTER_ADD = "indexed/scatter_add.wgsl";

    /// A program with reductions over rows.
    ROWS = "rows/rows.wgsl";
    /// One of its loops over a row.
    ROWS_PASS = "rows/pass.wgsl";
    /// One of its reductions across invocations.
    ROWS_COMBINE = "rows/combine.wgsl";
    /// The same with subgroup shuffles.
    ROWS_COMBINE_SUBGROUP = "rows/combine_subgroup.wgsl";

    /// Matmul with one output an invocation.
    MATMUL_NAIVE = "matmul/tile.wgsl", "matmul/naive.wgsl";
    /// Matmul with tiles in registers.
    MATMUL_REGISTER = "matmul/tile.wgsl", "matmul/register.wgsl";
    /// Matmul with tiles in workgroup memory.
    MATMUL_WORKGROUP = "matmul/tile.wgsl", "matmul/shared_tiles.wgsl", "matmul/workgroup.wgsl";
    /// Matmul with cooperative matrices.
    MATMUL_COOPERATIVE = "matmul/tile.wgsl", "matmul/shared_tiles.wgsl", "matmul/cooperative.wgsl";
    /// How those two load one factor.
    MATMUL_FETCH = "matmul/fetch.wgsl";
    /// Matmul with few rows or columns.
    MATMUL_THIN = "matmul/tile.wgsl", "matmul/thin.wgsl";

    /// What all passes of flash attention share.
    ATTENTION_TILE = "attention/tile.wgsl";
    /// Loads four columns of a row.
    ATTENTION_ROW = "attention/row.wgsl";
    /// Makes a tile of products of rows.
    ATTENTION_PRODUCTS = "attention/products.wgsl";
    /// Adds up rows by a tile of weights.
    ATTENTION_WEIGHTED_SUM = "attention/weighted_sum.wgsl";
    /// Writes those sums.
    ATTENTION_STORE = "attention/store.wgsl";
    /// Drops weights.
    ATTENTION_DROPOUT = "attention/dropout.wgsl";
    /// The forward pass.
    ATTENTION_FORWARD = "attention/forward.wgsl";
    /// The gradient of the queries.
    ATTENTION_TO_QUERIES = "attention/backward.wgsl", "attention/to_queries.wgsl";
    /// Those of the keys and the values.
    ATTENTION_TO_KEYS = "attention/backward.wgsl", "attention/to_keys.wgsl";
    /// That of a bias.
    ATTENTION_TO_BIAS = "attention/backward.wgsl", "attention/to_bias.wgsl";

    /// Sorts the groups of a line.
    SORT = "lines/item.wgsl", "lines/sort.wgsl";
    /// Merges their halves.
    MERGE = "lines/item.wgsl", "lines/merge.wgsl";
    /// Sums each of them.
    TOTALS = "lines/item.wgsl", "lines/scan.wgsl", "lines/totals.wgsl";
    /// Writes running sums.
    RUNNING_SUMS = "lines/item.wgsl", "lines/scan.wgsl", "lines/running_sums.wgsl";
    /// Sums the elements that share a key.
    SEGMENT_SUMS = "lines/item.wgsl", "lines/segment_sums.wgsl";

    /// Measures the adapter's arithmetic.
    ROOFLINE_MULTIPLY_ADD = "roofline/multiply_add.wgsl";
    /// Measures its memory.
    ROOFLINE_COPY = "roofline/copy.wgsl";
}
