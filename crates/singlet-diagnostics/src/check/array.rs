//! A case's tensors, as plain data that no device has touched.

use singlet::{DType, Device, Result, Tensor, bf16, f16};

#[derive(Clone)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Values,
}

#[derive(Clone)]
pub enum Values {
    Real(Vec<f64>),
    Integer(Vec<i64>),
    Truth(Vec<bool>),
}

impl Array {
    pub fn of(tensor: &Tensor) -> Result<Self> {
        let values = match tensor.dtype() {
            DType::Bool => Values::Truth(tensor.to_vec()?),
            DType::I32 => Values::Integer(tensor.to_vec()?),
            _ => Values::Real(tensor.to_vec()?),
        };
        Ok(Self { shape: tensor.shape().into(), values })
    }

    /// A tensor of these values, which is of the dtype `real` if they are real numbers.
    pub fn upload(&self, real: DType, device: &Device) -> Result<Tensor> {
        fn narrowed<T>(values: &[f64], narrow: fn(f64) -> T) -> Vec<T> {
            values.iter().copied().map(narrow).collect()
        }
        // The host narrows, so that kernels really load the narrow type, and do not fuse a cast to it.
        let shape = &self.shape;
        match (&self.values, real) {
            (Values::Truth(values), _) => Tensor::from_slice(values, shape, device),
            (Values::Integer(values), _) => Tensor::from_slice(values, shape, device),
            (Values::Real(values), DType::F32) => Tensor::from_slice(&narrowed(values, |x| x as f32), shape, device),
            (Values::Real(values), DType::F16) => Tensor::from_slice(&narrowed(values, f16::from_f64), shape, device),
            (Values::Real(values), DType::BF16) => Tensor::from_slice(&narrowed(values, bf16::from_f64), shape, device),
            (Values::Real(values), _) => Tensor::from_slice(values, shape, device),
        }
    }

    /// The dtype that [`upload`](Self::upload) gives.
    pub fn dtype(&self, real: DType) -> DType {
        match self.values {
            Values::Real(_) => real,
            Values::Integer(_) => DType::I32,
            Values::Truth(_) => DType::Bool,
        }
    }
}
