//! Scaled dot-product attention.

use singlet_ir::composite::{Attention, Gradient};
use singlet_ir::{Dims, Scalar, broadcast_shapes};

use super::Backward;
use crate::origin::Origin;
use crate::{DType, Result, Tensor, autocast, random};

/// The optional parts of [`Tensor::attention`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    mask: Option<Tensor>,
    bias: Option<Tensor>,
    is_causal: bool,
    scale: Option<f64>,
    dropout: f64,
    dropout_key: Option<u64>,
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

    /// Fixes which weights are dropped, so that [`attention_backward`] can drop the same ones.
    #[doc(hidden)]
    pub fn dropout_key(self, key: u64) -> Self {
        Self { dropout_key: Some(key), ..self }
    }
}

impl Tensor {
    /// `softmax(self @ keys^T * scale + bias) @ values`, for queries `[.., l, e]`, keys `[.., s, e]` and values
    /// `[.., s, v]` whose leading axes broadcast. A query with no key to attend to gives zeros, and no gradient.
    pub fn attention(&self, keys: &Tensor, values: &Tensor, options: AttentionOptions) -> Result<Tensor> {
        let _origin = Origin::forward("attention");
        let checked = Checked::new([self, keys, values], options)?;
        let (inputs, [result, peaks, shares]) = (checked.inputs(), checked.forward());
        let backward = checked.backward([&result, &peaks, &shares]);
        Ok(backward.attach(result.clone(), &inputs[..4]).cast(checked.dtype))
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

/// [`Tensor::attention`], followed by two statistics of `[.., queries, 1]`.
pub fn attention(operands: [&Tensor; 3], options: AttentionOptions) -> Result<[Tensor; 3]> {
    Ok(Checked::new(operands, options)?.forward())
}

/// The gradients of the queries, the keys, the values and, if there is one, the bias, from what [`attention`] gave.
pub fn attention_backward(
    g: &Tensor,
    saved: [&Tensor; 3],
    operands: [&Tensor; 3],
    options: AttentionOptions,
) -> Result<Vec<Tensor>> {
    const OP: &str = "attention_backward";
    let checked = Checked::new(operands, options)?;
    let rows = |width: usize| [&checked.composite.shape[..checked.composite.shape.len() - 1], &[width]].concat();
    let [result, statistics @ ..] = saved;
    Tensor::require_same_device(OP, &[g, result, statistics[0], statistics[1], operands[0]])?;
    result.require_shape(OP, "the result", &rows(operands[2].size(-1)?))?;
    g.require_shape(OP, "the gradient", &rows(operands[2].size(-1)?))?;
    statistics.iter().try_for_each(|statistic| statistic.require_shape(OP, "a statistic", &rows(1)))?;
    Ok(checked.backward(saved).apply(g).into_vec())
}

/// A call whose operands have been checked and cast.
struct Checked {
    composite: Attention,
    /// Of the op's result.
    dtype: DType,
    operands: [Tensor; 3],
    options: AttentionOptions,
    scalars: [Option<Scalar>; 5],
}

impl Checked {
    fn new([queries, keys, values]: [&Tensor; 3], options: AttentionOptions) -> Result<Self> {
        const OP: &str = "attention";
        let shape = queries.check_attention(keys, values, &options)?;
        let dtype = Tensor::product_dtype(OP, queries, keys)?.promote(Tensor::product_dtype(OP, queries, values)?);
        // Only autocast trades the weights' precision for speed. Otherwise a half type is rounded once, at the end.
        let factors = if autocast::is_enabled() { dtype } else { dtype.widened() };
        let scale = options.scale.unwrap_or(1.0 / (queries.size(-1)?.max(1) as f64).sqrt());
        let scale = (scale != 1.0).then(|| Scalar::new(scale, dtype.widened()));
        let [low, high, chance, gain] = random::dropout_scalars(OP, options.dropout, options.dropout_key, dtype)?;
        Ok(Self {
            composite: Attention { shape, is_causal: options.is_causal },
            dtype,
            operands: [queries, keys, values].map(|operand| operand.cast(factors)),
            options,
            scalars: [scale, low, high, chance, gain],
        })
    }

    fn inputs(&self) -> [Option<&Tensor>; 5] {
        let [queries, keys, values] = self.operands.each_ref().map(Some);
        [queries, keys, values, self.options.bias.as_ref(), self.options.mask.as_ref()]
    }

    fn forward(&self) -> [Tensor; 3] {
        Tensor::call_for(self.composite.clone(), &self.inputs(), &self.scalars)
    }

    fn backward<'a>(&'a self, outputs: [&'a Tensor; 3]) -> Backward<'a> {
        let saved = [&outputs.map(Some)[..], &self.inputs()].concat();
        Backward::new(Gradient(self.composite.clone()), &saved, &self.scalars)
    }
}
