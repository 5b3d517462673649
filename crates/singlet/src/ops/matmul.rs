//! Matrix products. Half operands are multiplied as they are stored, and accumulate in f32.

use singlet_ir::{Dims, broadcast_shapes};

use crate::autocast::Policy;
use crate::origin::Origin;
use crate::{DType, Result, Tensor};

impl Tensor {
    /// The matrix product, as in NumPy: the last two axes multiply and the others broadcast. A vector on the left is a
    /// row and one on the right a column, and that added axis is dropped from the result.
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        let _origin = Origin::forward("matmul");
        let refuse = |reason: &str| Tensor::refuse("matmul", &[self, other], reason);
        let dtype = Tensor::product_dtype("matmul", self, other)?;
        if self.rank() == 0 || other.rank() == 0 {
            return Err(refuse("each operand needs an axis"));
        }
        let lhs = if self.rank() == 1 { self.unsqueeze(0)? } else { self.clone() };
        let rhs = if other.rank() == 1 { other.unsqueeze(1)? } else { other.clone() };
        let (left_batch, &[m, k]) = lhs.shape().split_last_chunk().expect("it has two axes");
        let (right_batch, &[depth, n]) = rhs.shape().split_last_chunk().expect("it has two axes");
        if k != depth {
            return Err(refuse(&format!("the inner sizes {k} and {depth} differ")));
        }
        let mut shape =
            broadcast_shapes(left_batch, right_batch).ok_or_else(|| refuse("the leading axes do not broadcast"))?;
        shape.extend([(self.rank() > 1).then_some(m), (other.rank() > 1).then_some(n)].into_iter().flatten());
        Tensor::checked_len("matmul", &shape)?;

        // Against one matrix, a batch is just more rows: one large product, and no sum in the matrix's gradient.
        let lhs = lhs.cast(dtype);
        let lhs = if right_batch.is_empty() { lhs.as_rows() } else { lhs };
        Ok(Tensor::product(&lhs, &rhs.cast(dtype), None, dtype)?.reshaped(&shape))
    }

    /// `x @ weight^T + bias`, for a `weight` of `[outputs, inputs]`.
    pub fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let _origin = Origin::forward("linear");
        let dtype = Tensor::product_dtype("linear", self, weight)?;
        let (&[outputs, inputs], Some((&given, batch))) = (weight.shape(), self.shape().split_last()) else {
            return Err(Tensor::refuse("linear", &[self, weight], "the input needs an axis, and the weight two"));
        };
        if given != inputs {
            return Err(Tensor::refuse(
                "linear",
                &[self, weight],
                format!("the weight takes {inputs} inputs, not {given}"),
            ));
        }
        if let Some(bias) = bias {
            Tensor::require_same_device("linear", &[self, weight, bias])?;
            if bias.shape() != [outputs] {
                return Err(Tensor::refuse("linear", &[self, weight, bias], bias.wrong_shape("the bias", &[outputs])));
            }
        }
        let shape: Dims = batch.iter().copied().chain([outputs]).collect();
        Tensor::checked_len("linear", &shape)?;
        let narrow = weight.cast(dtype).transposed();
        // A parameter is in memory anyway. Keeping its cast as well would make mixed precision cost memory, not save it.
        let is_cast_parameter = weight.dtype() != dtype && weight.activation_bytes().is_none();
        let kept = if is_cast_parameter { weight.transposed() } else { narrow.clone() };
        Ok(Tensor::product_keeping(&self.cast(dtype).as_rows(), &narrow, &kept, bias, dtype)?.reshaped(&shape))
    }

    /// The dtype in which two tensors are multiplied.
    pub(crate) fn product_dtype(op: &'static str, a: &Tensor, b: &Tensor) -> Result<DType> {
        Tensor::require_same_device(op, &[a, b])?;
        match Policy::Half.apply(a.dtype().promote(b.dtype())) {
            DType::Bool => Err(Tensor::refuse(op, &[a, b], "it needs numbers, not truth values")),
            dtype => Ok(dtype),
        }
    }

    /// The tracked `lhs @ rhs + bias`, rounded once to `dtype`. The factors have one dtype, and two or more axes.
    pub(crate) fn product(lhs: &Tensor, rhs: &Tensor, bias: Option<&Tensor>, dtype: DType) -> Result<Tensor> {
        Tensor::product_keeping(lhs, rhs, rhs, bias, dtype)
    }

    /// The same, but the backward pass gets `rhs` by casting `kept`.
    fn product_keeping(
        lhs: &Tensor,
        rhs: &Tensor,
        kept: &Tensor,
        bias: Option<&Tensor>,
        dtype: DType,
    ) -> Result<Tensor> {
        let (product, factors) = (Tensor::multiply(lhs, rhs), rhs.dtype());
        let result = bias.map_or(Ok(product.clone()), |bias| product.add(bias.detach()))?.cast(dtype);
        let (lhs_is_transposed, rhs_is_transposed) = (lhs.is_transposed(), rhs.is_transposed());
        let result = result
            .with_gradient(lhs, [kept], move |g, [kept]| {
                oriented_product(&g.cast(factors), &kept.cast(factors).transposed(), lhs_is_transposed)
            })
            .with_gradient(rhs, [lhs], move |g, [lhs]| {
                oriented_product(&lhs.transposed(), &g.cast(lhs.dtype()), rhs_is_transposed)
            });
        Ok(bias.into_iter().fold(result, |result, bias| result.with_gradient(bias, [], |g, []| Ok(g.clone()))))
    }

    /// Swaps the last two axes.
    pub(crate) fn transposed(&self) -> Tensor {
        let rank = self.rank();
        self.permuted((0..rank - 2).chain([rank - 1, rank - 2]).collect())
    }

    fn is_transposed(&self) -> bool {
        matches!(self.strides(), [.., 1, columns] if *columns > 1)
    }

    fn as_rows(&self) -> Tensor {
        let (&columns, rows) = self.shape().split_last().expect("it has an axis");
        self.reshaped(&[rows.iter().product(), columns])
    }
}

/// `lhs @ rhs`, transposed in memory if asked, so that a gradient lies as its operand does.
fn oriented_product(lhs: &Tensor, rhs: &Tensor, is_transposed: bool) -> Result<Tensor> {
    let dtype = lhs.dtype().widened();
    if is_transposed {
        Ok(Tensor::product(&rhs.transposed(), &lhs.transposed(), None, dtype)?.transposed())
    } else {
        Tensor::product(lhs, rhs, None, dtype)
    }
}
