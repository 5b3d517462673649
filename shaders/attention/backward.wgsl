// What the backward passes share: a tile's weights and the gradients of its scores, made again from the statistics.

fn weights_of(tile: Tile, start: u32) -> Scores {
    var found = query_key_products(tile, start);
    @unroll for (var r = 0u; r < ROWS; r++) {
        @unroll for (var c = 0u; c < 4u; c++) {
            let pair = pair_of(tile, start, r, c);
            let query = clamped(pair).x;
            found[r][c] = exp_f32(sub_f32(score_of(pair, found[r][c]), peaks_at(query, 0u))) * shares_at(query, 0u);
        }
    }
    return found;
}

fn score_gradients(tile: Tile, start: u32, tile_weights: Scores) -> Scores {
    var found = gradient_value_products(tile, start);
    @unroll for (var r = 0u; r < ROWS; r++) {
        @unroll for (var c = 0u; c < 4u; c++) {
            let pair = pair_of(tile, start, r, c);
            found[r][c] = tile_weights[r][c] * (dropped(pair, found[r][c]) - deltas_at(clamped(pair).x, 0u));
        }
    }
    return found;
}
