//! Conversions to and from `ndarray`.

use ndarray::{ArrayD, ArrayRef, Dimension};

use crate::{Device, Element, Result, Tensor};

impl Tensor {
    /// A tensor with the shape and the elements of `array`, however those lie in memory. Needs the feature `ndarray`.
    pub fn from_ndarray<T: Element, D: Dimension>(array: &ArrayRef<T, D>, device: &Device) -> Result<Tensor> {
        // A broadcast view can stand for more elements than there is room for.
        let len = Tensor::checked_len("from_ndarray", array.shape())?;
        if let Some(values) = array.as_slice() {
            return Tensor::from_slice(values, array.shape(), device);
        }
        let mut values = singlet_ir::host_vec(len)?;
        values.extend(array.iter().copied());
        Tensor::from_slice(&values, array.shape(), device)
    }

    /// [`to_vec`](Self::to_vec), as an array of this shape. Needs the feature `ndarray`.
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        let array = ArrayD::from_shape_vec(self.shape(), self.to_vec()?);
        array.map_err(|error| Tensor::refuse("to_ndarray", &[self], error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{arr0, array};

    use super::*;

    #[test]
    fn arrays_keep_their_logical_order_both_ways() -> Result<()> {
        let (array, cpu) = (array![[1, 2, 3], [4, 5, 6]], Device::cpu());
        let turned = Tensor::from_ndarray(&array.t(), &cpu)?;
        assert_eq!((turned.shape(), turned.to_vec::<i32>()?), (&[3, 2][..], vec![1, 4, 2, 5, 3, 6]));
        assert_eq!(turned.transpose(0, 1)?.to_ndarray::<i32>()?, array.into_dyn());
        assert_eq!(Tensor::from_ndarray(&arr0(0.5), &cpu)?.to_ndarray::<f64>()?, arr0(0.5).into_dyn());
        assert!(Tensor::from_ndarray(&arr0(1.0).broadcast([1 << 20; 2]).unwrap(), &cpu).is_err());
        Ok(())
    }
}
