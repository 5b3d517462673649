use super::linear::fan_in_uniform;
use super::norm::filled;
use super::{Dropout, Linear, Module, Visitor, require};
use crate::{AttentionOptions, Device, Result, Tensor, Variable};

/// Attention in several heads, between projections: PyTorch's `MultiheadAttention` with `batch_first`.
#[derive(Clone, Debug)]
pub struct MultiheadAttention {
    /// `[3 * width, width]`: the projections of the queries, the keys and the values, in turn.
    pub in_proj_weight: Variable,
    /// `[3 * width]`.
    pub in_proj_bias: Option<Variable>,
    /// Mixes the heads' outputs.
    pub out_proj: Linear,
    heads: usize,
    dropout: Option<Dropout>,
}

impl MultiheadAttention {
    /// A layer whose `heads` share `width` equally.
    pub fn new(width: usize, heads: usize, device: &Device) -> Result<Self> {
        require("MultiheadAttention", width > 0 && width.is_multiple_of(heads), || {
            format!("a width of {width} does not split into {heads} heads")
        })?;
        Tensor::checked_len("MultiheadAttention", &[3, width, width])?;
        // Glorot's bound, for the three projections as one matrix.
        let bound = (6.0 / (4 * width) as f64).sqrt();
        let output_weight = fan_in_uniform(&[width, width], width, device)?;
        Ok(Self {
            in_proj_weight: Variable::new(Tensor::uniform(&[3 * width, width], -bound, bound, device)?),
            in_proj_bias: Some(filled(3 * width, 0.0, device)?),
            out_proj: Linear::from_weights(output_weight, Some(filled(width, 0.0, device)?)),
            heads,
            dropout: None,
        })
    }

    /// Drops attention weights in training, in place of any dropout in a call's options.
    #[must_use]
    pub fn dropout(self, dropout: Dropout) -> Self {
        Self { dropout: Some(dropout), ..self }
    }

    /// What `queries` of `[.., l, width]` read from `keys` and `values` of `[.., s, width]`, as `[.., l, width]`.
    ///
    /// A mask or a bias in `options` broadcasts to `[.., heads, l, s]`. True means that a key is attended to, which is
    /// the opposite of PyTorch's `key_padding_mask`.
    pub fn forward(
        &self,
        queries: &Tensor,
        keys: &Tensor,
        values: &Tensor,
        options: AttentionOptions,
    ) -> Result<Tensor> {
        if [queries, keys, values].iter().any(|x| x.rank() < 2) {
            let reason = "each needs the axes [.., length, width]";
            return Err(Tensor::refuse("MultiheadAttention", &[queries, keys, values], reason));
        }
        let (weight, bias) = (self.in_proj_weight.value(), self.in_proj_bias.as_ref().map(Variable::value));
        // In self-attention the three projections are one product.
        let projected = if std::ptr::eq(queries, keys) && std::ptr::eq(keys, values) {
            queries.linear(&weight, bias.as_ref())?.chunk(3, -1)?
        } else {
            let biases = bias.map_or(Ok(Vec::new()), |bias| bias.chunk(3, 0))?;
            let parts = [queries, keys, values].into_iter().zip(weight.chunk(3, 0)?).enumerate();
            parts.map(|(part, (x, weight))| x.linear(&weight, biases.get(part))).collect::<Result<_>>()?
        };
        let heads = |part: usize| projected[part].split_axis(projected[part].rank() - 1, self.heads).transpose(-3, -2);
        let options = self.dropout.iter().map(Dropout::probability).fold(options, AttentionOptions::dropout);
        let read = heads(0)?.attention(&heads(1)?, &heads(2)?, options)?;
        self.out_proj.forward(&read.transpose(-3, -2)?.flatten(-2, -1)?)
    }
}

impl Module for MultiheadAttention {
    fn visit(&self, visitor: &mut Visitor) {
        visitor.parameter("in_proj_weight", &self.in_proj_weight);
        visitor.module("in_proj_bias", &self.in_proj_bias);
        visitor.module("out_proj", &self.out_proj);
        visitor.module("dropout", &self.dropout);
    }
}
