//! What kernels compute with: a Singlet tensor, with the dtype that PyTorch sees.

use std::ops::Deref;

use singlet::{DType, Operand, Tensor, bf16, f16};

use crate::bounds::Bounds;
use crate::device;
use crate::dtype::Dtype;
use crate::error::{Result, decline};

#[derive(Clone)]
pub struct Value {
    pub tensor: Tensor,
    pub dtype: Dtype,
    pub bounds: Bounds,
    /// What every element is, if the host knows. A cast of it then needs no kernel, so none ever sees an f64.
    pub number: Option<f64>,
    /// A Python number, which has the least say in the dtype of a result.
    pub is_weak: bool,
    /// The order of the axes in PyTorch's strides, unless it is row-major.
    pub order: Option<Vec<usize>>,
}

impl Value {
    pub fn new(tensor: Tensor, dtype: Dtype) -> Self {
        Self { tensor, dtype, bounds: Bounds::of(dtype), number: None, is_weak: false, order: None }
    }

    /// Positions along an axis of `size` elements.
    pub fn positions(tensor: Tensor, size: usize) -> Self {
        Self::new(tensor, Dtype::I64).within(Bounds::below(size))
    }

    pub fn full(shape: &[usize], number: f64, dtype: Dtype) -> Result<Self> {
        let number = match dtype {
            Dtype::Bool => f64::from(number != 0.0),
            Dtype::F16 => f16::from_f64(number).into(),
            Dtype::BF16 => bf16::from_f64(number).into(),
            Dtype::F32 => (number as f32).into(),
            Dtype::F64 => number,
            _ => number.trunc(),
        };
        let bounds = Bounds::exactly(number);
        if dtype.is_integer() && !(bounds.is_within(Bounds::I32) && bounds.is_within(Bounds::of(dtype))) {
            return decline("a number does not fit in its dtype, or in the 32 bits that the device gives an integer");
        }
        let tensor = Tensor::full(shape, number, dtype.stored()?, device::get()?)?;
        Ok(Self { number: Some(number), ..Self::new(tensor, dtype).within(bounds) })
    }

    /// A Python number. It is held as an f64, whatever its `dtype`, until it is cast.
    pub fn weak(number: f64, dtype: Dtype) -> Result<Self> {
        let value = Self::full(&[], number, Dtype::F64)?;
        Ok(Self { dtype, is_weak: true, ..value }.within(Bounds::exactly(number)))
    }

    /// Notes the bounds of integers.
    pub fn within(self, bounds: Bounds) -> Self {
        if self.dtype.is_float() { self } else { Self { bounds, ..self } }
    }

    pub fn ordered(self, order: Option<Vec<usize>>) -> Self {
        let order = order.filter(|order| order.len() == self.rank());
        Self { order, ..self }
    }

    /// A row-major result that holds only elements of this value.
    pub fn rearranged(&self, tensor: Tensor) -> Self {
        Self::new(tensor, self.dtype).within(self.bounds)
    }

    /// A floating-point result, in the dtype of this value and with its strides.
    pub fn like(&self, tensor: Tensor) -> Self {
        Self::new(tensor.cast(self.tensor.dtype()), self.dtype).ordered(self.order.clone())
    }

    /// The tensor in the dtype in which arithmetic on it is done.
    pub fn widened(&self) -> Tensor {
        if self.tensor.dtype().is_half() { self.tensor.cast(DType::F32) } else { self.tensor.clone() }
    }

    /// Converts as `Tensor.to` does. A float saturates at the ends of an integer's range.
    pub fn to(&self, dtype: Dtype) -> Result<Self> {
        if dtype == self.dtype && !self.is_weak {
            return Ok(self.clone());
        }
        let range = Bounds::of(dtype);
        let converted = match self.number.map(|number| Self::full(self.shape(), number, dtype)) {
            Some(constant) if constant.is_ok() || self.is_weak => constant?,
            _ if self.dtype.is_float() && dtype.is_integer() && range.is_known() => {
                Self::new(self.cast(DType::I32).clamp(range.low, range.high)?, dtype)
            }
            _ if dtype.is_integer() => Self::wrapped(self.cast(DType::I32), dtype, self.bounds)?,
            _ => Self::new(self.cast(dtype.stored()?), dtype),
        };
        Ok(converted.ordered(self.order.clone()))
    }

    /// Integers that would have these bounds if `dtype` were wide enough. A narrow one wraps, as it does in PyTorch.
    fn wrapped(tensor: Tensor, dtype: Dtype, bounds: Bounds) -> Result<Self> {
        let range = Bounds::of(dtype);
        if bounds.is_within(range) {
            let bounds = if bounds.is_within(Bounds::I32) { bounds } else { Bounds::UNKNOWN };
            return Ok(Self::new(tensor, dtype).within(bounds));
        }
        let (low, count) = (range.low as i32, (range.high - range.low) as i32 + 1);
        Ok(Self::new(tensor.sub(low)?.remainder(count)?.add(low)?, dtype))
    }

    /// The result in `dtype` of arithmetic that could overflow, and whose exact value is within `bounds`.
    ///
    /// An int64 that may need more than 32 bits goes to the CPU. If the host cannot tell, the device does the arithmetic
    /// again in f32: a result that wrapped is off by a multiple of 2^32, and reading it is then an error.
    pub fn arithmetic<const N: usize>(
        operands: [&Self; N],
        dtype: Dtype,
        bounds: Bounds,
        function: impl Fn([Tensor; N]) -> singlet::Result<Tensor>,
    ) -> Result<Self> {
        let result = function(tensors_in(operands, dtype.widened())?)?.cast(dtype.stored()?);
        if !dtype.is_integer() {
            return Ok(Self::new(result, dtype));
        }
        if dtype != Dtype::I64 || bounds.is_within(Bounds::I32) {
            return Self::wrapped(result, dtype, bounds);
        }
        if bounds.is_known() {
            return decline("an int64 result may need more than the 32 bits that the device gives an integer");
        }
        let error = function(tensors_in(operands, Dtype::F32)?)?.sub(&result)?.abs()?;
        let reason = "a result needs more than the 32 bits that the device gives an integer; compute it on the CPU";
        Ok(Self::new(result.invalid_where(&error.ge(-Bounds::I32.low)?, "int64 arithmetic", reason)?, dtype))
    }
}

/// The operands' tensors, converted to `dtype`.
pub fn tensors_in<const N: usize>(operands: [&Value; N], dtype: Dtype) -> Result<[Tensor; N]> {
    let converted = operands.iter().map(|operand| Ok(operand.to(dtype)?.tensor)).collect::<Result<Vec<_>>>()?;
    Ok(converted.try_into().expect("there is one for each operand"))
}

/// The dtype of a result. A tensor with no axes yields to one that has some, and a number to any tensor, unless it is of
/// a higher category.
pub fn result_dtype(operands: &[&Value]) -> Result<Dtype> {
    let mut result: Option<Dtype> = None;
    for priority in [2, 1, 0] {
        let peers = operands.iter().filter(|value| u8::from(!value.is_weak) + u8::from(value.rank() > 0) == priority);
        let Some(dtype) = peers.map(|value| value.dtype).reduce(Dtype::promote) else { continue };
        if result.is_none_or(|stronger| dtype.category() > stronger.category()) {
            result = Some(if priority == 0 && dtype.is_float() { Dtype::default_float()? } else { dtype });
        }
    }
    result.map_or_else(|| decline("it needs an operand"), Ok)
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        let dtype = Dtype::of_stored(tensor.dtype());
        Self::new(tensor, dtype)
    }
}

impl From<&Value> for Operand {
    fn from(value: &Value) -> Self {
        value.tensor.clone().into()
    }
}

impl Deref for Value {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.tensor
    }
}
