use std::fmt::{self, Write};

use crate::{DType, Result, Tensor};

/// A tensor with more elements than this shows only the ends of its long axes.
const MAX_SHOWN: usize = 1000;
/// How many elements each end has.
const EDGE: usize = 3;
const DEFAULT_PRECISION: usize = 4;

impl fmt::Display for Tensor {
    /// The values in aligned rows, then the dtype and shape. Only what is shown is read from the device. A precision, as
    /// in `{:.2}`, sets the number of decimals. If the values cannot be computed, the error stands in their place.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Excerpt::of(self, f.precision().unwrap_or(DEFAULT_PRECISION)) {
            Ok(_) if self.is_empty() => f.write_str("[]")?,
            Ok(excerpt) => excerpt.write(f, 0, &excerpt.cells)?,
            Err(error) => write!(f, "<{error}>")?,
        }
        write!(f, " {}{:?}", self.dtype(), self.shape())
    }
}

/// The elements that are shown, as text of one width.
struct Excerpt {
    cells: Vec<String>,
    /// For each axis, how many elements are shown and whether some were left out after the first half of those.
    axes: Vec<(usize, bool)>,
}

impl Excerpt {
    fn of(tensor: &Tensor, precision: usize) -> Result<Self> {
        let mut layout = tensor.layout().clone();
        let mut axes = vec![(0, false); tensor.rank()];
        let mut shown = 1_usize;
        for (axis, &size) in tensor.shape().iter().enumerate().rev() {
            // Many short axes can hold too much as well. The outer ones then show their first element only.
            let count = match tensor.len() > MAX_SHOWN {
                true if shown > MAX_SHOWN => 1,
                true => size.min(2 * EDGE),
                false => size,
            };
            layout = match count {
                1 => layout.slice(axis, 0, 1, 1),
                _ if count == size => layout,
                _ => layout.slice(axis, 0, EDGE, 1).insert_axis(axis, 2, (size - EDGE) as isize * layout.strides[axis]),
            };
            axes[axis] = (count, count < size);
            shown *= count;
        }
        let cells = cells(&tensor.with_layout(layout).to_vec()?, tensor.dtype(), precision);
        let width = cells.iter().map(String::len).max().unwrap_or(0);
        Ok(Self { cells: cells.iter().map(|cell| format!("{cell:>width$}")).collect(), axes })
    }

    fn write(&self, f: &mut impl Write, axis: usize, cells: &[String]) -> fmt::Result {
        let Some(&(count, is_elided)) = self.axes.get(axis) else { return f.write_str(&cells[0]) };
        let separator = match self.axes.len() - axis - 1 {
            0 => ", ".into(),
            inner => format!(",{}{}", "\n".repeat(inner.min(2)), " ".repeat(axis + 1)),
        };
        f.write_char('[')?;
        for (index, part) in cells.chunks(cells.len() / count).enumerate() {
            f.write_str(if index > 0 { &separator } else { "" })?;
            self.write(f, axis + 1, part)?;
            if is_elided && index + 1 == count.div_ceil(2) {
                write!(f, "{separator}...")?;
            }
        }
        f.write_char(']')
    }
}

/// All the floats take one notation: scientific, if fixed decimals would hide the largest or make it very long.
fn cells(values: &[f64], dtype: DType, precision: usize) -> Vec<String> {
    let largest = values.iter().filter(|value| value.is_finite()).fold(0.0, |largest, value| value.abs().max(largest));
    let is_scientific = largest != 0.0 && !(1e-3..1e7).contains(&largest);
    let cell = |&value: &f64| match dtype {
        DType::Bool => (value != 0.0).to_string(),
        DType::I32 => value.to_string(),
        _ if is_scientific => format!("{value:.precision$e}"),
        _ => format!("{value:.precision$}"),
    };
    values.iter().map(cell).collect()
}

#[cfg(test)]
mod tests {
    use crate::{Device, Tensor};

    #[test]
    fn columns_line_up() {
        let x = Tensor::from_slice(&[1.5, -20.25, f32::NAN, f32::INFINITY], &[2, 2], &Device::cpu()).unwrap();
        assert_eq!(format!("{x:.2}"), "[[  1.50, -20.25],\n [   NaN,    inf]] f32[2, 2]");
        assert_eq!(x.gt(0).unwrap().to_string(), "[[ true, false],\n [false,  true]] bool[2, 2]");
    }

    #[test]
    fn scalars_tiny_values_and_empty_tensors_are_legible() {
        let tiny = Tensor::from_slice(&[2.5e-9], &[], &Device::cpu()).unwrap();
        assert_eq!(tiny.to_string(), "2.5000e-9 f64[]");
        assert_eq!(tiny.expand([2, 0]).unwrap().to_string(), "[] f64[2, 0]");
    }

    #[test]
    fn a_large_tensor_shows_its_ends() {
        let x = Tensor::arange(2000, &Device::cpu()).unwrap();
        let rows = "[[   0,    1,    2, ...,  997,  998,  999],\n [1000, 1001, 1002, ..., 1997, 1998, 1999]]";
        assert_eq!(x.reshape([2, -1]).unwrap().to_string(), format!("{rows} i32[2, 1000]"));
        assert!(x.narrow(0, 0, 2).unwrap().expand([2; 30]).unwrap().to_string().len() < 100_000);
    }

    #[test]
    fn a_failure_is_shown_in_place_of_the_values() {
        let x = Tensor::arange(3, &Device::cpu()).unwrap();
        assert!(x.index_select(0, &x.add(1).unwrap()).unwrap().to_string().contains("out of range"));
    }
}
