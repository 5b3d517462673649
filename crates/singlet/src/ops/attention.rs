use super::unary::wide;
use crate::tensor::broadcast_shapes;
use crate::{DType, Result, Tensor, autocast};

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
        let (queries, depth) = self.check_attention(keys, values, &options)?;
        let dtype =
            Tensor::product_dtype("attention", self, keys)?.promote(Tensor::product_dtype("attention", self, values)?);
        // Only autocast trades the weights' precision for speed. Otherwise a half type is rounded once, at the end.
        let factors = if autocast::is_enabled() { dtype } else { wide(dtype) };

        let mut scores = Tensor::product(&self.cast(factors), &keys.cast(factors).transposed(), None, wide(dtype))?;
        let scale = options.scale.unwrap_or(1.0 / (depth.max(1) as f64).sqrt());
        if scale != 1.0 {
            scores = scores.mul(scale)?;
        }
        if let Some(bias) = &options.bias {
            scores = scores.add(bias.cast(wide(dtype)))?;
        }
        if let Some(mask) = &options.mask {
            scores = mask.select(scores, f64::NEG_INFINITY)?;
        }
        if options.is_causal {
            let is_past = Tensor::arange(keys.size(-2)?, self.device())?
                .le(Tensor::arange(queries, self.device())?.unsqueeze(1)?)?;
            scores = is_past.select(scores, f64::NEG_INFINITY)?;
        }
        let weights = scores.attention_weights()?.dropout(options.dropout)?;
        Tensor::product(&weights.cast(factors), &values.cast(factors), None, dtype)
    }

    /// Returns the number of queries and their width.
    fn check_attention(&self, keys: &Tensor, values: &Tensor, options: &AttentionOptions) -> Result<(usize, usize)> {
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
            return Err(refuse("keys are as wide as queries, and as many as values"));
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
            return Err(refuse("a mask holds truth values, and a bias floating-point numbers"));
        }
        Ok((l, e))
    }
}
