//! T5's only sense of order: a learnt bias on attention scores, by the distance from query to key.

use std::ops::Range;

use singlet::{Tensor, Variable};

use crate::error::Result;

pub(super) struct PositionBias {
    /// `[buckets, heads]`.
    pub table: Variable,
    pub buckets: Buckets,
}

/// Near distances have a bucket each; farther ones share buckets that widen logarithmically up to `max_distance`.
#[derive(Clone, Copy)]
pub(super) struct Buckets {
    pub count: usize,
    pub max_distance: usize,
    /// Whether half of the buckets are for keys after the query. A decoder never sees those.
    pub bidirectional: bool,
}

impl PositionBias {
    /// `[queries, keys]`: each pair's bucket, for `queries` that see every key up to their last.
    pub fn upload(&self, queries: Range<usize>) -> Result<Tensor> {
        let (rows, keys) = (queries.len(), queries.end);
        let buckets: Vec<i32> =
            queries.flat_map(|query| (0..keys).map(move |key| self.buckets.of(query, key))).collect();
        Ok(Tensor::from_slice(&buckets, &[rows, keys], self.table.value().device())?)
    }

    /// `[1, heads, queries, keys]`.
    pub fn forward(&self, buckets: &Tensor) -> Result<Tensor> {
        let table = self.table.value();
        // Selecting columns of the transposed table keeps each head's keys next to each other.
        let biases = table.transpose(0, 1)?.index_select(1, &buckets.flatten(0, 1)?)?;
        Ok(biases.reshape([1, table.size(1)?, buckets.size(0)?, buckets.size(1)?])?)
    }
}

impl Buckets {
    fn of(self, query: usize, key: usize) -> i32 {
        let (first, count, distance) = match (self.bidirectional, key > query) {
            (true, true) => (self.count / 2, self.count / 2, key - query),
            (true, false) => (0, self.count / 2, query - key),
            (false, _) => (0, self.count, query.saturating_sub(key)),
        };
        let exact = count / 2;
        if distance < exact {
            return (first + distance) as i32;
        }
        // In f32 and in this order, as the model was trained: some distances fall right on a bucket's edge.
        let share = (distance as f32 / exact as f32).ln() / (self.max_distance as f64 / exact as f64).ln() as f32;
        (first + (exact + (share * (count - exact) as f32) as usize).min(count - 1)) as i32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The distances at which a new bucket starts.
    fn edges(bucket: impl Fn(usize) -> i32) -> Vec<usize> {
        (1..600).filter(|&distance| bucket(distance) != bucket(distance - 1)).collect()
    }

    #[test]
    fn buckets_start_where_they_do_in_transformers() {
        let encoder = Buckets { count: 32, max_distance: 128, bidirectional: true };
        let expected = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91];
        assert_eq!(edges(|distance| encoder.of(distance, 0)), expected);
        assert_eq!(edges(|distance| encoder.of(0, distance)), expected);
        assert_eq!([encoder.of(500, 0), encoder.of(0, 1), encoder.of(0, 500)], [15, 17, 31]);

        let decoder = Buckets { bidirectional: false, ..encoder };
        assert_eq!(
            edges(|distance| decoder.of(distance, 0))[15..],
            [16, 19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113]
        );
        assert_eq!(decoder.of(0, 9), 0);
    }
}
