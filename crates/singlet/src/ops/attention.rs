//! Attention, a block of queries at a time.
//!
//! The matrix of scores is never held whole, nor saved for the backward pass: that makes each block's scores again
//! from two numbers for each query. So memory grows with the length and not with its square, and the work stays in
//! the tuned matrix products, with the mask, the bias and dropout fused into them or into the softmax between.

use std::ops::Range;

use singlet_ir::{Dims, Reduction};

use super::matmul::broadcast_product;
use super::pad::Frame;
use super::unary::wide;
use crate::origin::Origin;
use crate::random::{self, DropoutMask};
use crate::tensor::broadcast_shapes;
use crate::{AdapterKind, DType, Result, Tensor, autocast};

/// The scores in a block. On a processor they should stay in its cache, and a GPU needs more to keep it busy.
const BLOCK_SCORES: usize = 1 << 20;
const HARDWARE_BLOCK_SCORES: usize = 1 << 23;
/// A block has a multiple of this many queries, so that its products fill their tiles.
const BLOCK_ROWS: usize = 64;

/// The optional parts of [`Tensor::attention`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    mask: Option<Tensor>,
    bias: Option<Tensor>,
    is_causal: bool,
    scale: Option<f64>,
    dropout: f64,
}

impl AttentionOptions {
    /// No mask, bias or dropout, and the usual scale.
    pub fn new() -> Self {
        Self::default()
    }

    /// Truth values that broadcast to `[.., queries, keys]`. True means that the query attends to the key.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Numbers that broadcast to `[.., queries, keys]` and are added to the scaled scores. They get a gradient.
    pub fn bias(self, bias: &Tensor) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }

    /// Whether query `i` attends only to the keys up to `i`.
    pub fn causal(self, is_causal: bool) -> Self {
        Self { is_causal, ..self }
    }

    /// What the scores are multiplied by, instead of one over the square root of the keys' width.
    pub fn scale(self, scale: f64) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// The probability with which each attention weight is dropped.
    pub fn dropout(self, dropout: f64) -> Self {
        Self { dropout, ..self }
    }
}

impl Tensor {
    /// `softmax(self @ keys^T * scale + bias) @ values`, for queries `[.., l, e]`, keys `[.., s, e]` and values
    /// `[.., s, v]` whose leading axes broadcast. A query with no key to attend to gives zeros, and no gradient.
    pub fn attention(&self, keys: &Tensor, values: &Tensor, options: AttentionOptions) -> Result<Tensor> {
        let _origin = Origin::forward("attention");
        let shape = self.check_attention(keys, values, &options)?;
        let dtype =
            Tensor::product_dtype("attention", self, keys)?.promote(Tensor::product_dtype("attention", self, values)?);
        // Only autocast trades the weights' precision for speed. Otherwise a half type is rounded once, at the end.
        let factors = if autocast::is_enabled() { dtype } else { wide(dtype) };
        let is_hardware = self.device().adapter().is_some_and(|adapter| adapter.kind != AdapterKind::Software);
        let attention = Attention {
            scale: options.scale.unwrap_or(1.0 / (self.size(-1)?.max(1) as f64).sqrt()),
            is_causal: options.is_causal,
            dropout: DropoutMask::draw("attention", options.dropout)?,
            has_bias: options.bias.is_some(),
            has_mask: options.mask.is_some(),
            block_scores: if is_hardware { HARDWARE_BLOCK_SCORES } else { BLOCK_SCORES },
            shape,
        };
        let mut inputs = Vec::from([self, keys, values].map(|operand| operand.cast(factors)));
        inputs.extend(options.bias.into_iter().chain(options.mask));

        let mut saved: Vec<Tensor> = inputs.iter().map(Tensor::detach).collect();
        let (result, statistics) = attention.forward(&attention.operands(&saved), dtype)?;
        saved.extend(statistics);
        let count = inputs.len();
        Ok(result.with_gradients(&Vec::from_iter(&inputs), saved, move |g, saved| {
            attention.backward(g, &attention.operands(saved), &saved[count..])
        }))
    }

    /// Returns the shape of the scores.
    fn check_attention(&self, keys: &Tensor, values: &Tensor, options: &AttentionOptions) -> Result<Dims> {
        let operands: Vec<&Tensor> =
            [self, keys, values].into_iter().chain(&options.mask).chain(&options.bias).collect();
        let refuse = |reason: &str| Tensor::refuse("attention", &operands, reason);
        Tensor::require_same_device("attention", &operands)?;
        operands[..3].iter().try_for_each(|operand| operand.require_float("attention"))?;
        let [Some((a, &[l, e])), Some((b, &[s, key_width])), Some((c, &[value_count, v]))] =
            [self, keys, values].map(|operand| operand.shape().split_last_chunk())
        else {
            return Err(refuse("queries, keys and values need two axes"));
        };
        if key_width != e || value_count != s {
            return Err(refuse("the keys must be as wide as the queries, and as many as the values"));
        }
        let batch = broadcast_shapes(a, b).filter(|batch| broadcast_shapes(batch, c).as_ref() == Some(batch));
        let batch = batch.ok_or_else(|| refuse("the leading axes do not broadcast"))?;
        let scores = [&batch[..], &[l, s]].concat();
        Tensor::checked_len("attention", &scores)?;
        Tensor::checked_len("attention", &[&batch[..], &[l, v]].concat())?;
        if operands[3..]
            .iter()
            .any(|extra| broadcast_shapes(extra.shape(), &scores).is_none_or(|shape| shape[..] != scores))
        {
            return Err(refuse(&format!("the mask and the bias must broadcast to {scores:?}")));
        }
        if options.mask.as_ref().is_some_and(|mask| mask.dtype() != DType::Bool)
            || options.bias.as_ref().is_some_and(|bias| !bias.dtype().is_float())
        {
            return Err(refuse("a mask must hold truth values, and a bias floating-point numbers"));
        }
        Ok(scores.into())
    }
}

/// The untracked work.
struct Attention {
    /// Of the scores: `[.., queries, keys]`.
    shape: Dims,
    scale: f64,
    is_causal: bool,
    dropout: Option<DropoutMask>,
    has_bias: bool,
    has_mask: bool,
    block_scores: usize,
}

struct Operands<'a> {
    queries: &'a Tensor,
    keys: &'a Tensor,
    values: &'a Tensor,
    bias: Option<&'a Tensor>,
    mask: Option<&'a Tensor>,
}

/// A range of queries, and how many keys, counted from the first, they can attend to.
struct QueryBlock {
    rows: Range<usize>,
    keys: usize,
}

impl QueryBlock {
    fn queries_of(&self, tensor: &Tensor) -> Tensor {
        tensor.sliced(tensor.rank() - 2, self.rows.start, self.rows.len(), 1)
    }

    fn keys_of(&self, tensor: &Tensor) -> Tensor {
        tensor.sliced(tensor.rank() - 2, 0, self.keys, 1)
    }

    /// Its part of a tensor that broadcasts to all the scores.
    fn part_of(&self, tensor: &Tensor, scores: &[usize]) -> Tensor {
        self.queries_of(&tensor.broadcast(scores)).sliced(scores.len() - 1, 0, self.keys, 1)
    }
}

impl Attention {
    fn operands<'a>(&self, saved: &'a [Tensor]) -> Operands<'a> {
        let (bias, mask) =
            (self.has_bias.then(|| &saved[3]), self.has_mask.then(|| &saved[3 + usize::from(self.has_bias)]));
        Operands { queries: &saved[0], keys: &saved[1], values: &saved[2], bias, mask }
    }

    /// There is at least one. The widest comes first, so that the others fit in its memory.
    fn blocks(&self) -> impl Iterator<Item = QueryBlock> {
        let (batch, &[queries, keys]) = self.shape.split_last_chunk().expect("the scores have two axes");
        let row = batch.iter().product::<usize>() * keys;
        let step = (self.block_scores / (row * BLOCK_ROWS).max(1)).max(1) * BLOCK_ROWS;
        // The gradient of a bias has a place for every key, and reaches are kept to two sizes so that buffers are reused.
        let skips_future = self.is_causal && !self.has_bias && queries > step;
        (0..queries.max(1)).step_by(step).rev().map(move |start| {
            let end = queries.min(start + step);
            QueryBlock { rows: start..end, keys: if skips_future && end <= keys / 2 { keys / 2 } else { keys } }
        })
    }

    fn scores(&self, block: &QueryBlock, operands: &Operands<'_>) -> Result<Tensor> {
        let mut scores =
            broadcast_product(&block.queries_of(operands.queries), &block.keys_of(operands.keys).transposed());
        if self.scale != 1.0 {
            scores = scores.mul(self.scale)?;
        }
        if let Some(bias) = operands.bias {
            scores = scores.add(block.part_of(bias, &self.shape).cast(scores.dtype()))?;
        }
        if let Some(mask) = operands.mask {
            scores = block.part_of(mask, &self.shape).select(scores, f64::NEG_INFINITY)?;
        }
        if self.is_causal {
            let rows = scores.positions(scores.rank() - 2)?.add(block.rows.start as i32)?;
            scores = scores.positions(scores.rank() - 1)?.le(rows)?.select(scores, f64::NEG_INFINITY)?;
        }
        Ok(scores)
    }

    fn dropped(&self, block: &QueryBlock, weights: &Tensor) -> Result<Tensor> {
        let Some(mask) = self.dropout else { return Ok(weights.clone()) };
        mask.apply(
            weights,
            &block.part_of(&random::positions("attention", &self.shape, weights.device())?, &self.shape),
        )
    }

    /// The result, and for each block its rows' largest scores and the reciprocals of their sums.
    fn forward(&self, operands: &Operands<'_>, dtype: DType) -> Result<(Tensor, Vec<Tensor>)> {
        let last = [self.shape.len() - 1];
        let (mut result, mut statistics) = (Rows::new(self.shape[last[0] - 1]), Vec::new());
        for block in self.blocks() {
            let scores = self.scores(&block, operands)?;
            let peak = scores.reduce(Reduction::Max, &last);
            let peak = peak.eq(f64::NEG_INFINITY)?.select(0.0, &peak)?;
            let exponentials = scores.sub(&peak)?.exp()?;
            // The peak's own term is 1, so the floor changes only the sum of a row with no key to attend to.
            let share = exponentials.total(&last).maximum(1.0)?.reciprocal()?;
            let weights = self.dropped(&block, &exponentials.mul(&share)?)?.cast(operands.values.dtype());
            result.put(&block, broadcast_product(&weights, &block.keys_of(operands.values)).cast(dtype));
            statistics.extend([peak, share]);
        }
        Ok((result.finish(), statistics))
    }

    /// The gradients of the queries, the keys, the values and the bias.
    fn backward(&self, g: &Tensor, operands: &Operands<'_>, statistics: &[Tensor]) -> Result<Vec<Tensor>> {
        let (factors, last) = (operands.values.dtype(), self.shape.len() - 1);
        let (queries, keys) = (self.shape[last - 1], self.shape[last]);
        let g = g.cast(factors);
        let (mut to_queries, mut to_bias) = (Rows::new(queries), Rows::new(queries));
        let (mut to_keys, mut to_values) = (Sums::default(), Sums::default());
        let scaled = |product: Tensor| if self.scale == 1.0 { Ok(product) } else { product.mul(self.scale) };

        for (block, [peak, share]) in self.blocks().zip(statistics.as_chunks().0) {
            let g = block.queries_of(&g);
            let weights = self.scores(&block, operands)?.sub(peak)?.exp()?.mul(share)?;
            to_values.add(broadcast_product(&self.dropped(&block, &weights)?.cast(factors).transposed(), &g))?;
            let to_weights =
                self.dropped(&block, &broadcast_product(&g, &block.keys_of(operands.values).transposed()))?;
            let to_scores = weights.softmax_gradient(&to_weights, &[last])?;
            if let Some(bias) = operands.bias {
                let mut rows = Dims::from_elem(1, last + 1 - bias.rank());
                rows.extend_from_slice(bias.shape());
                rows[last - 1] = block.rows.len();
                to_bias.put(&block, to_scores.sum_to(&rows));
            }
            let to_scores = to_scores.cast(factors);
            to_queries.put(&block, scaled(broadcast_product(&to_scores, &block.keys_of(operands.keys)))?);
            to_keys.add(broadcast_product(&to_scores.transposed(), &block.queries_of(operands.queries)))?;
        }
        let gradients = [to_queries.finish(), scaled(to_keys.finish(keys)?)?, to_values.finish(keys)?];
        Ok(gradients.into_iter().chain(self.has_bias.then(|| to_bias.finish())).collect())
    }
}

/// A tensor with a row for each key, which every block adds to. Blocks that reach equally far share a running sum.
#[derive(Default)]
struct Sums(Vec<Tensor>);

impl Sums {
    fn add(&mut self, part: Tensor) -> Result<()> {
        match self.0.last_mut().filter(|sum| sum.shape() == part.shape()) {
            Some(sum) => *sum = sum.add(part)?,
            None => self.0.push(part),
        }
        Ok(())
    }

    fn finish(self, keys: usize) -> Result<Tensor> {
        let whole =
            |sum: &Tensor| sum.framed("attention", &[Frame { axis: sum.rank() - 2, start: 0, size: keys }], 0.0);
        self.0.iter().map(whole).reduce(|total, sum| total?.add(sum?)).expect("there is at least one block")
    }
}

/// A tensor with a row for each query, which blocks fill in turn.
struct Rows {
    count: usize,
    filled: Option<Tensor>,
}

impl Rows {
    fn new(count: usize) -> Self {
        Self { count, filled: None }
    }

    fn put(&mut self, block: &QueryBlock, part: Tensor) {
        let axis = part.rank() - 2;
        let mut shape = Dims::from_slice(part.shape());
        shape[axis] = self.count;
        self.filled = Some(if part.is_empty() {
            part.zeros_shaped(&shape)
        } else if block.rows.len() == self.count {
            part
        } else {
            let whole = self.filled.take().unwrap_or_else(|| part.blank(&shape, &Vec::from_iter(0..shape.len())));
            whole.overwrite(|layout| layout.slice(axis, block.rows.start, block.rows.len(), 1), &part)
        });
    }

    fn finish(self) -> Tensor {
        self.filled.expect("there is at least one block")
    }
}
