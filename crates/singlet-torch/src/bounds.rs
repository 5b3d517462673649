//! What the host knows about the range of an integer tensor.
//!
//! The device holds an int64 in 32 bits. Interval arithmetic shows at no cost to the device that most results fit, and
//! that most indices are in range.

use crate::dtype::Dtype;

/// No element is below `low` or above `high`.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub low: f64,
    pub high: f64,
}

impl Bounds {
    pub const UNKNOWN: Self = Self::new(f64::NEG_INFINITY, f64::INFINITY);
    pub const I32: Self = Self::new(i32::MIN as f64, i32::MAX as f64);

    pub const fn new(low: f64, high: f64) -> Self {
        Self { low, high }
    }

    pub fn exactly(number: f64) -> Self {
        Self::new(number, number)
    }

    /// Those of the positions along an axis.
    pub fn below(size: usize) -> Self {
        Self::new(0.0, size.saturating_sub(1) as f64)
    }

    /// What follows from the dtype alone.
    pub fn of(dtype: Dtype) -> Self {
        match dtype {
            Dtype::Bool => Self::new(0.0, 1.0),
            Dtype::U8 => Self::new(0.0, 255.0),
            Dtype::I8 => Self::new(-128.0, 127.0),
            Dtype::I16 => Self::new(-32768.0, 32767.0),
            _ => Self::UNKNOWN,
        }
    }

    pub fn is_known(self) -> bool {
        self.low.is_finite() && self.high.is_finite()
    }

    pub fn is_within(self, other: Self) -> bool {
        other.low <= self.low && self.high <= other.high
    }

    pub fn union(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }

    /// The greatest absolute value.
    pub fn magnitude(self) -> f64 {
        self.high.max(-self.low)
    }

    /// Those of a function that rises or falls steadily with each argument while the other stays.
    pub fn combine(self, other: Self, function: impl Fn(f64, f64) -> f64) -> Self {
        let corners = [(self.low, other.low), (self.low, other.high), (self.high, other.low), (self.high, other.high)];
        let corner = |(a, b)| Some(function(a, b)).filter(|y| !y.is_nan()).map_or(Self::UNKNOWN, Self::exactly);
        corners.map(corner).into_iter().reduce(Self::union).unwrap_or(Self::UNKNOWN)
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, |a, b| a + b)
    }

    pub fn times(self, other: Self) -> Self {
        self.combine(other, |a, b| a * b)
    }

    /// Those of a sum of up to `count` elements.
    pub fn summed(self, count: usize) -> Self {
        self.times(Self::new(0.0, count as f64))
    }
}
