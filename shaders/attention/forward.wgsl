// The forward pass, with a softmax that is made on the way: whenever a query's largest score rises, what it has summed
// so far is scaled down to match. Component `r` of a statistic is that of an invocation's own line `r`.

// Has the 16 invocations that share some queries show each other a vec4, at `chunks[16 * y + their x]`.
fn exchange(own: vec4f) {
    workgroupBarrier();
    chunks[y * 16u + x] = own;
    workgroupBarrier();
}

// What is taken from a query's scores. One that has seen no key yet takes nothing.
fn shift_of(peak: f32) -> f32 {
    return select_special(peak, 0u, bitcast<u32>(peak) == (F32_SIGN | F32_INF));
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let tile = tile_of(group);
    if tile.batch >= uniforms.batches {
        return;
    }
    enter(tile, thread);
    locate_line(0u);

    var peaks = vec4(neg_inf_f32());
    var totals: vec4f;
    var sums: Sums;
    for (var start = 0u; start < others_of(tile).y; start += 64u) {
        var scores = query_key_products(tile, start);
        var risen = peaks;
        @unroll for (var r = 0u; r < ROWS; r++) {
            @unroll for (var c = 0u; c < 4u; c++) {
                scores[r][c] = score_of(pair_of(tile, start, r, c), scores[r][c]);
                risen[r] = maximum_f32(risen[r], scores[r][c]);
            }
        }
        exchange(risen);
        for (var other = 0u; other < 16u; other++) {
            let theirs = chunks[y * 16u + other];
            @unroll for (var r = 0u; r < ROWS; r++) {
                risen[r] = maximum_f32(risen[r], theirs[r]);
            }
        }
        @unroll for (var r = 0u; r < ROWS; r++) {
            let shift = shift_of(risen[r]);
            let decay = exp_f32(peaks[r] - shift);
            totals[r] *= decay;
            @unroll for (var strip = 0u; strip < STRIPS; strip++) {
                sums[strip][r] *= decay;
            }
            @unroll for (var c = 0u; c < 4u; c++) {
                let weight = exp_f32(sub_f32(scores[r][c], shift));
                totals[r] += weight;
                scores[r][c] = dropped(pair_of(tile, start, r, c), weight);
            }
        }
        peaks = risen;
        sums = add_values(sums, start, scores);
    }

    exchange(totals);
    var shares: vec4f;
    for (var other = 0u; other < 16u; other++) {
        shares += chunks[y * 16u + other];
    }
    @unroll for (var r = 0u; r < ROWS; r++) {
        // The peak's own term is 1, so the floor changes only the sum of a query that sees no key.
        shares[r] = div_f32(1.0, maximum_f32(shares[r], 1.0));
        let query = tile.first + y + 16u * r;
        if x == 0u && query < p.queries {
            set_peaks(query, 0u, shift_of(peaks[r]));
            set_shares(query, 0u, shares[r]);
        }
    }
    store_result(tile, sums, shares);
}
