//! Attention, a block of queries at a time.
//!
//! The matrix of scores is never held whole, nor saved for the backward pass: that makes each block's scores again
//! from two numbers for each query. So memory grows with the length and not with its square, and the work stays in
//! the tuned matrix products, with the mask, the bias and dropout fused into them or into the softmax between.

use std::ops::Range;

use smallvec::smallvec;

use super::softmax::through_softmax;
use super::{Definition, Dropout, Frame, Gradient, Operands, Output, Outputs, affine, required, unpack};
use crate::{Dims, Target, View};

/// The scores in a block on a processor, where they should stay in the cache.
const CACHED_SCORES: usize = 1 << 20;
/// A GPU needs this many for each of its workgroups, so that the block's products have enough tiles.
const SCORES_PER_WORKGROUP: usize = 1 << 14;
/// A block has a multiple of this many queries, so that its products fill their tiles.
const BLOCK_ROWS: usize = 64;

/// Inputs: the queries, keys and values, of one dtype, and optionally a bias and a mask of truth values.
/// Scalars, all optional: the scale, and those of [`Dropout`].
/// Outputs: the result and, for each query, its largest score and the reciprocal of its sum of exponentials.
///
/// The gradient takes `g`, those three, and then the same inputs and scalars. It gives the gradients of the queries,
/// the keys, the values and the bias.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    /// Of the scores: `[.., queries, keys]`.
    pub shape: Dims,
    /// Whether query `i` attends only to the keys up to `i`.
    pub is_causal: bool,
}

impl Attention {
    /// The shape of an array with a row of `width` for each query.
    fn rows_of(&self, width: usize) -> Dims {
        self.shape[..self.shape.len() - 1].iter().copied().chain([width]).collect()
    }

    /// The result lies in memory as the queries do, so heads that were split by a view can be joined by one.
    fn result_order(&self, queries: &View) -> Dims {
        let (order, last) = (queries.layout.memory_order(), self.shape.len() - 1);
        if order.get(last) == Some(&last) { order } else { (0..=last).collect() }
    }
}

impl Definition for Attention {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let [queries, _, values] = required(inputs);
        let statistic = Output::row_major(values.dtype().widened(), &self.rows_of(1));
        let shape = self.rows_of(values.shape()[values.rank() - 1]);
        smallvec![Output::in_order(values.dtype(), &shape, &self.result_order(queries)), statistic.clone(), statistic]
    }

    fn expand(&self, inputs: Operands<'_>, scalars: Operands<'_>, target: &Target) -> Outputs<View> {
        let (problem, last) = (Problem::new(self, inputs, scalars), [self.shape.len() - 1]);
        let mut result = Rows { order: self.result_order(problem.queries), ..problem.rows() };
        let (mut peaks, mut shares) = (Vec::new(), Vec::new());
        for block in problem.blocks(target) {
            let scores = problem.scores(&block);
            let peak = scores.amax(&last);
            let peak = peak.eq(f64::NEG_INFINITY).select(0.0, &peak);
            let exponentials = (scores - &peak).exp();
            // The peak's own term is 1, so the floor changes only the sum of a row with no key to attend to.
            let share = 1.0 / exponentials.sum(&last).maximum(1.0);
            let weights = problem.dropped(&block, exponentials * &share).cast(problem.values.dtype());
            result.put(&block, weights.matmul(&block.keys_of(problem.values)).cast(problem.values.dtype()));
            peaks.push(peak);
            shares.push(share);
        }
        let order: Dims = (0..self.shape.len()).collect();
        let [peaks, shares] = [peaks, shares].map(|mut parts| {
            parts.reverse();
            View::cat(&parts, last[0] - 1, &order)
        });
        smallvec![result.finish(), peaks, shares]
    }
}

impl Definition for Gradient<Attention> {
    fn outputs(&self, inputs: Operands<'_>) -> Outputs<Output> {
        let ([queries, keys, values], [bias]) = unpack(&inputs[4..]);
        let like = |input: &View| Output { dtype: values.dtype().widened(), ..Output::like(input) };
        let of_bias = bias.map(|bias| Output::row_major(values.dtype().widened(), bias.shape()));
        [queries, keys, values].map(like).into_iter().chain(of_bias).collect()
    }

    fn expand(&self, inputs: Operands<'_>, scalars: Operands<'_>, target: &Target) -> Outputs<View> {
        let ([g, _, peaks, shares], problem) = (required(inputs), Problem::new(&self.0, &inputs[4..], scalars));
        let (factors, last) = (problem.values.dtype(), self.0.shape.len() - 1);
        let g = g.cast(factors);
        let (mut to_queries, mut to_bias) = (problem.rows(), problem.rows());
        let (mut to_keys, mut to_values) = (Sums::default(), Sums::default());
        if problem.queries.rank() == last + 1 {
            to_queries.order = problem.queries.layout.memory_order();
        }

        for block in problem.blocks(target) {
            let g = block.queries_of(&g);
            let weights = (problem.scores(&block) - block.queries_of(peaks)).exp() * block.queries_of(shares);
            to_values.add(problem.dropped(&block, weights.clone()).cast(factors).transposed().matmul(&g));
            let to_weights = problem.dropped(&block, g.matmul(&block.keys_of(problem.values).transposed()));
            let to_scores = through_softmax(&to_weights, &weights, &[last]);
            if let Some(bias) = problem.bias {
                let mut rows = Dims::from_elem(1, last + 1 - bias.rank());
                rows.extend_from_slice(bias.shape());
                rows[last - 1] = block.rows.len();
                to_bias.put(&block, to_scores.sum_to(&rows));
            }
            let to_scores = to_scores.cast(factors);
            to_queries.put(&block, problem.scaled(to_scores.matmul(&block.keys_of(problem.keys))));
            to_keys.add(to_scores.transposed().matmul(&block.queries_of(problem.queries)));
        }

        let keys = self.0.shape[last];
        let mut gradients: Outputs<_> = smallvec![
            to_queries.finish().sum_to(problem.queries.shape()),
            problem.scaled(to_keys.finish(keys)).sum_to(problem.keys.shape()),
            to_values.finish(keys).sum_to(problem.values.shape()),
        ];
        gradients.extend(problem.bias.map(|bias| to_bias.finish().sum_to(bias.shape())));
        gradients
    }
}

/// An attention with its operands.
struct Problem<'a> {
    attention: &'a Attention,
    queries: &'a View,
    keys: &'a View,
    values: &'a View,
    bias: Option<&'a View>,
    mask: Option<&'a View>,
    scale: Option<&'a View>,
    dropout: Option<Operands<'a>>,
}

impl<'a> Problem<'a> {
    fn new(attention: &'a Attention, inputs: Operands<'a>, scalars: Operands<'a>) -> Self {
        let (([queries, keys, values], [bias, mask]), ([], [scale, key])) = (unpack(inputs), unpack(scalars));
        Self { attention, queries, keys, values, bias, mask, scale, dropout: key.map(|_| &scalars[1..]) }
    }

    /// There is at least one. The last queries come first: they reach the most keys, and the others fit in their memory.
    fn blocks(&self, target: &Target) -> impl Iterator<Item = QueryBlock> {
        let (batch, &[queries, keys]) = self.attention.shape.split_last_chunk().expect("the scores have two axes");
        let scores = if target.is_hardware() { target.workgroups * SCORES_PER_WORKGROUP } else { CACHED_SCORES };
        let row = batch.iter().product::<usize>() * keys;
        let step = (scores / (row * BLOCK_ROWS).max(1)).max(1) * BLOCK_ROWS;
        // The gradient of a bias has a place for every key, and reaches are kept to two sizes so that buffers are reused.
        let skips_future = self.attention.is_causal && self.bias.is_none() && queries > step;
        (0..queries.max(1)).step_by(step).rev().map(move |start| {
            let end = queries.min(start + step);
            QueryBlock { rows: start..end, keys: if skips_future && end <= keys / 2 { keys / 2 } else { keys } }
        })
    }

    fn scaled(&self, product: View) -> View {
        affine(product, self.scale, None)
    }

    fn scores(&self, block: &QueryBlock) -> View {
        let shape = &self.attention.shape;
        let mut scores = self.scaled(block.queries_of(self.queries).matmul(&block.keys_of(self.keys).transposed()));
        if let Some(bias) = self.bias {
            scores = &scores + block.part_of(bias, shape).cast(scores.dtype());
        }
        if let Some(mask) = self.mask {
            scores = block.part_of(mask, shape).select(scores, f64::NEG_INFINITY);
        }
        if self.attention.is_causal {
            let rows = scores.positions(shape.len() - 2) + block.rows.start;
            scores = scores.positions(shape.len() - 1).le(rows).select(scores, f64::NEG_INFINITY);
        }
        scores
    }

    fn dropped(&self, block: &QueryBlock, weights: View) -> View {
        let (Some(scalars), shape) = (self.dropout, &self.attention.shape) else { return weights };
        Dropout::apply(&weights, &block.part_of(&View::iota(shape), shape), scalars)
    }

    fn rows(&self) -> Rows {
        let rank = self.attention.shape.len();
        Rows { count: self.attention.shape[rank - 2], order: (0..rank).collect(), filled: None }
    }
}

/// A range of queries, and how many keys, counted from the first, they can attend to.
struct QueryBlock {
    rows: Range<usize>,
    keys: usize,
}

impl QueryBlock {
    fn queries_of(&self, array: &View) -> View {
        array.sliced(array.rank() - 2, self.rows.clone())
    }

    fn keys_of(&self, array: &View) -> View {
        array.sliced(array.rank() - 2, 0..self.keys)
    }

    /// Its part of an array that broadcasts to all the scores.
    fn part_of(&self, array: &View, scores: &[usize]) -> View {
        self.queries_of(&array.broadcast(scores)).sliced(scores.len() - 1, 0..self.keys)
    }
}

/// An array with a row for each key, which every block adds to. Blocks that reach equally far share a running sum.
#[derive(Default)]
struct Sums(Vec<View>);

impl Sums {
    fn add(&mut self, part: View) {
        match self.0.last_mut().filter(|sum| sum.shape() == part.shape()) {
            Some(sum) => *sum = &*sum + part,
            None => self.0.push(part),
        }
    }

    fn finish(self, keys: usize) -> View {
        let whole = |sum: &View| sum.framed(&[Frame { axis: sum.rank() - 2, start: 0, size: keys }], 0.0);
        self.0.iter().map(whole).reduce(|total, sum| total + sum).expect("there is at least one block")
    }
}

/// An array with a row for each query, which blocks fill in turn.
struct Rows {
    count: usize,
    /// How its axes are to lie in memory.
    order: Dims,
    filled: Option<View>,
}

impl Rows {
    fn put(&mut self, block: &QueryBlock, part: View) {
        let axis = part.rank() - 2;
        let mut shape = Dims::from_slice(part.shape());
        shape[axis] = self.count;
        self.filled = Some(if part.is_empty() {
            View::zeros(&shape, part.dtype())
        } else if block.rows.len() == self.count {
            part
        } else {
            let whole = self.filled.take().unwrap_or_else(|| View::blank(&shape, &self.order, part.dtype()));
            whole.overwrite(|layout| layout.slice(axis, block.rows.start, block.rows.len(), 1), &part)
        });
    }

    fn finish(self) -> View {
        self.filled.expect("there is at least one block")
    }
}
