//! Pooling over one to three axes. Plain 2-d pooling is Singlet's own, and the rest goes by tables of taps.

use singlet::untracked::{self, Taps};
use singlet::{PoolOptions, Tensor};

use super::indexing::indices;
use super::resampling::{is_backward, require_moderate, resample};
use super::shape::image_order;
use super::{General, Output, Single, Table, outputs};
use crate::call::Call;
use crate::error::{Result, decline, require};
use crate::math::elementary::positions;
use crate::value::Value;

pub const SINGLE: Table<Single> = &[
    ("avg_pool2d avg_pool2d_backward", |call| average(call, 2)),
    ("avg_pool3d avg_pool3d_backward", |call| average(call, 3)),
    ("_adaptive_avg_pool2d _adaptive_avg_pool2d_backward", |call| adaptive_average(call, 2)),
    ("_adaptive_avg_pool3d _adaptive_avg_pool3d_backward", |call| adaptive_average(call, 3)),
    ("max_pool2d_with_indices_backward", plain_maximum_backward),
    ("max_pool3d_with_indices_backward adaptive_max_pool3d_backward", |call| maximum_backward(call, 3)),
    ("adaptive_max_pool2d_backward fractional_max_pool2d_backward", |call| maximum_backward(call, 2)),
    ("fractional_max_pool3d_backward", |call| maximum_backward(call, 3)),
];

pub const GENERAL: Table<General> = &[
    ("max_pool2d_with_indices", |call| maximum(call, 2)),
    ("max_pool3d_with_indices", |call| maximum(call, 3)),
    ("adaptive_max_pool2d", |call| maxima(&call.floats(0)?, &adaptive_tables(call, 2)?).and_then(outputs)),
    ("adaptive_max_pool3d", |call| maxima(&call.floats(0)?, &adaptive_tables(call, 3)?).and_then(outputs)),
];

/// The windows along one axis.
#[derive(Clone, Copy)]
struct Sliding {
    size: usize,
    kernel: usize,
    stride: usize,
    padding: usize,
    dilation: usize,
    count: usize,
}

/// The sizes of the pooled axes of the input.
fn pooled_sizes(call: &Call, axes: usize) -> Result<Vec<usize>> {
    let shape = call.shape_of("self")?;
    require(matches!(shape.len().checked_sub(axes), Some(1 | 2)) && !shape[shape.len() - axes - 1..].contains(&0))?;
    Ok(shape[shape.len() - axes..].into())
}

impl Sliding {
    fn all(call: &Call, axes: usize) -> Result<Vec<Self>> {
        let (kernels, paddings) = (call.sizes_for("kernel_size", axes)?, call.sizes_for("padding", axes)?);
        let strides = if call.ints("stride")?.is_empty() { kernels.clone() } else { call.sizes_for("stride", axes)? };
        let dilations = if call.has("dilation") { call.sizes_for("dilation", axes)? } else { vec![1; axes] };
        let along = pooled_sizes(call, axes)?.into_iter().enumerate().map(|(axis, size)| {
            let (kernel, stride, padding, dilation) = (kernels[axis], strides[axis], paddings[axis], dilations[axis]);
            require_moderate(&[kernel, dilation])
                .and(require_moderate(&[stride]))
                .and(require(padding <= kernel / 2))?;
            // In ceiling mode the last window may hang over the end, provided that it starts before the padding does.
            let overhang = if call.flag("ceil_mode")? { stride - 1 } else { 0 };
            let Some(slack) = (size + 2 * padding + overhang).checked_sub((kernel - 1) * dilation + 1) else {
                return decline("no window fits");
            };
            let count = slack / stride + usize::from(overhang == 0 || slack / stride * stride < size + padding);
            Ok(Self { size, kernel, stride, padding, dilation, count })
        });
        along.collect()
    }

    /// `weight` gets the number of a window's taps that are in the input, and the number that are in it or its padding.
    fn taps(self, weight: impl Fn(usize, usize) -> f64) -> Taps {
        let row = |window: usize| {
            let padded = (0..self.kernel).map(|tap| window * self.stride + tap * self.dilation);
            let padded = padded.take_while(|&position| position < self.size + 2 * self.padding);
            let inside = padded.clone().filter_map(|position| position.checked_sub(self.padding));
            let inside = inside.take_while(|&position| position < self.size);
            let weight = weight(inside.clone().count(), padded.count());
            inside.map(|position| (position, weight)).collect()
        };
        Taps { inputs: self.size, rows: (0..self.count).map(row).collect() }
    }
}

/// Singlet's options, if its own pooling takes the call.
fn options(call: &Call, along: &[Sliding]) -> Result<Option<PoolOptions>> {
    let (&[down, across], 4) = (along, call.shape_of("self")?.len()) else { return Ok(None) };
    let options = PoolOptions::new([down.kernel, across.kernel]).stride([down.stride, across.stride]);
    let options = options.padding([down.padding, across.padding]).dilation([down.dilation, across.dilation]);
    Ok(Some(options.ceil_mode(call.flag("ceil_mode")?)))
}

fn average(call: &Call, axes: usize) -> Result<Value> {
    let (along, counts_padding) = (Sliding::all(call, axes)?, call.flag("count_include_pad")?);
    let divisor = call.get("divisor_override").map(|_| call.float("divisor_override")).transpose()?;
    require(divisor != Some(0.0))?;
    if let (Some(options), None) = (options(call, &along)?, divisor) {
        let x = call.floats("self")?;
        let result = match is_backward(call) {
            true => untracked::avg_pool2d_backward(&call.floats(0)?.tensor, &x, options, counts_padding)?,
            false => x.avg_pool2d(options, counts_padding)?,
        };
        return Ok(x.like(result).ordered(image_order(&x)));
    }
    let tables = along.iter().enumerate().map(|(axis, along)| {
        along.taps(|inside, padded| match divisor {
            Some(divisor) if axis == 0 => divisor.recip(),
            Some(_) => 1.0,
            None => (if counts_padding { padded } else { inside } as f64).recip(),
        })
    });
    resample(call, tables.collect())
}

/// Ranges that cover each axis as evenly as they can, with the weights of a mean.
fn adaptive_tables(call: &Call, axes: usize) -> Result<Vec<Taps>> {
    let counts = match is_backward(call) {
        true => call.shape_of(0)?.into_iter().rev().take(axes).rev().collect(),
        false => call.sizes_for("output_size", axes)?,
    };
    require_moderate(&counts)?;
    let table = |(size, count): (usize, usize)| {
        let ranges = (0..count).map(|output| output * size / count..((output + 1) * size).div_ceil(count));
        let rows = ranges.map(|range| range.clone().map(|position| (position, (range.len() as f64).recip())).collect());
        Taps { inputs: size, rows: rows.collect() }
    };
    Ok(pooled_sizes(call, axes)?.into_iter().zip(counts).map(table).collect())
}

fn adaptive_average(call: &Call, axes: usize) -> Result<Value> {
    let x = call.floats("self")?;
    let result = match (&call.sizes("output_size")?[..], x.rank(), axes) {
        (&[height, width], 4, 2) => x.adaptive_avg_pool2d([height, width])?,
        ([], 4, 2) if is_backward(call) => untracked::adaptive_avg_pool2d_backward(&call.floats(0)?.tensor, &x)?,
        _ => return resample(call, adaptive_tables(call, axes)?),
    };
    Ok(x.like(result).ordered(image_order(&x)))
}

fn maximum(call: &Call, axes: usize) -> Result<Vec<Output>> {
    let (x, along) = (call.floats(0)?, Sliding::all(call, axes)?);
    let Some(options) = options(call, &along)? else {
        let tables: Vec<_> = along.iter().map(|along| along.taps(|_, _| 1.0)).collect();
        require(tables.iter().all(|taps| taps.rows.iter().all(|row| !row.is_empty())))?;
        return outputs(maxima(&x, &tables)?);
    };
    let ([values, columns, rows], [down, across]) = (untracked::max_pool2d(&x, options)?, [along[0], along[1]]);
    let inside = |padded: Tensor, along: Sliding| padded.sub(along.padding as i32)?.clamp(0.0, (along.size - 1) as f64);
    let rows = inside(rows, down)?.trusted_below(down.size);
    let places = rows.mul(across.size as i32)?.add(inside(columns.gather(2, &rows)?, across)?)?;
    outputs([x.like(values), Value::positions(places, down.size * across.size)].map(|one| one.ordered(image_order(&x))))
}

/// Finding the winners again costs less than a scatter, and the forward op's indices then need never be computed.
fn plain_maximum_backward(call: &Call) -> Result<Value> {
    let Some(options) = options(call, &Sliding::all(call, 2)?)? else { return maximum_backward(call, 2) };
    let (g, x) = (call.floats(0)?, call.floats("self")?);
    let [_, columns, rows] = untracked::max_pool2d(&x, options)?;
    Ok(x.like(untracked::max_pool2d_backward(&g, &x, [&columns, &rows], options)?).ordered(image_order(&x)))
}

/// Each window's maximum, and its row-major position among the pooled axes. The first of equal elements wins.
fn maxima(x: &Value, tables: &[Taps]) -> Result<[Value; 2]> {
    let first = x.rank() - tables.len();
    let (mut values, mut places, mut step) = (x.tensor.clone(), None::<Tensor>, 1);
    for (axis, taps) in (first..x.rank()).zip(tables).rev() {
        let (windows, dim) = (taps.gather(&values, axis)?, axis as isize + 1);
        let is_winner = positions(&windows, axis + 1)?.eq(windows.argmax(dim, true)?)?;
        let own = taps.gather(&positions(&values, axis)?, axis)?.mul(step as i32)?;
        let candidates = places.map_or(Ok(own.clone()), |later| taps.gather(&later, axis)?.add(&own))?;
        places = Some(is_winner.select(candidates, 0)?.amax(dim, false)?);
        (values, step) = (windows.amax(dim, false)?, step * taps.inputs);
    }
    let places = Value::positions(places.expect("some axis is pooled"), step);
    Ok([x.rearranged(values).ordered(image_order(x)), places.ordered(image_order(x))])
}

fn maximum_backward(call: &Call, axes: usize) -> Result<Value> {
    let (g, x, places) = (call.floats(0)?, call.floats("self")?, call.value("indices")?);
    require(g.shape() == places.shape() && g.rank() == x.rank() && x.rank() > axes)?;
    let first = (x.rank() - axes) as isize;
    let zeros = Tensor::zeros(x.shape(), g.widened().dtype(), x.device())?.flatten(first, -1)?;
    let places = indices(&places, zeros.size(-1)?)?.flatten(first, -1)?;
    let sums = zeros.scatter_add(-1, &places, &g.widened().flatten(first, -1)?)?;
    Ok(x.like(sums.reshape(x.shape())?).ordered(image_order(&x)))
}
