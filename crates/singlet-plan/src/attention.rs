//! Flash attention: kernels that make the scores a tile at a time, and never store them.
//!
//! After Dao, "FlashAttention-2" (2023). Each gradient has a kernel of its own, which makes the scores again from two
//! statistics of each query. So every output has one owner, and no sum needs atomics.

use singlet_ir::composite::{Attention, Gradient, Operands, Output};
use singlet_ir::{Composite, DType, Dims, Layout, Reduction, Strides, Target, View};

use crate::lower::merge_axes;
use crate::{Binding, Family, Kernel, Operand};

/// With fewer queries or keys, as in decoding, most of a tile would be empty.
const MIN_LINES: usize = 16;
/// The sums of wider heads do not fit in a GPU's registers.
const MAX_WIDTH: usize = 128;

/// One kernel of attention. Its space is `[batch.., own, summed batch.., other, key width, value width]`.
///
/// The *own* lines are the keys in the pass for their gradient, and otherwise the queries. The outputs are summed over
/// the batch axes along which they are broadcast. The scalars are those of [`Attention`] that were given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flash {
    /// What it computes.
    pub pass: FlashPass,
    /// How many batch axes are summed: one or more.
    pub summed_axes: usize,
    /// Whether a query sees only the keys at which [`Role::Lead`] is not negative.
    pub is_causal: bool,
    /// Whether there is a [`Role::Bias`].
    pub has_bias: bool,
    /// Whether there is a [`Role::Mask`].
    pub has_mask: bool,
    /// Whether the first scalar is a scale.
    pub has_scale: bool,
    /// Whether the last four scalars are dropout's.
    pub has_dropout: bool,
}

/// The forward pass, or the operands whose gradients a kernel computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names say it")]
pub enum FlashPass {
    Forward,
    Queries,
    KeysAndValues,
    Bias,
}

/// What an operand of a [`Flash`] kernel is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the others are as in `Attention`")]
pub enum Role {
    Queries,
    Keys,
    Values,
    Bias,
    Mask,
    /// The gradient of the result.
    Gradient,
    /// For each query, that gradient times the result. It is the mean of the weights' gradients under the weights.
    Deltas,
    Peaks,
    Shares,
    Result,
    ToQueries,
    ToKeys,
    ToValues,
    ToBias,
    /// No buffer: the query's position less the key's.
    Lead,
    /// No buffer: the score's row-major position, which dropout hashes.
    Position,
}

/// The axes of the scores and of the rows.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Side {
    Queries,
    Keys,
    KeyWidth,
    ValueWidth,
}

impl FlashPass {
    /// Every pass, in the order of the composites' outputs.
    pub const ALL: [Self; 4] = [Self::Forward, Self::Queries, Self::KeysAndValues, Self::Bias];

    /// What it writes.
    pub fn outputs(self) -> &'static [Role] {
        match self {
            Self::Forward => &[Role::Result, Role::Peaks, Role::Shares],
            Self::Queries => &[Role::ToQueries],
            Self::KeysAndValues => &[Role::ToKeys, Role::ToValues],
            Self::Bias => &[Role::ToBias],
        }
    }
}

impl Role {
    /// What the last two axes of its array are. A statistic has one column.
    pub fn sides(self) -> (Side, Option<Side>) {
        match self {
            Self::Queries | Self::ToQueries => (Side::Queries, Some(Side::KeyWidth)),
            Self::Keys | Self::ToKeys => (Side::Keys, Some(Side::KeyWidth)),
            Self::Values | Self::ToValues => (Side::Keys, Some(Side::ValueWidth)),
            Self::Result | Self::Gradient => (Side::Queries, Some(Side::ValueWidth)),
            Self::Bias | Self::ToBias | Self::Mask | Self::Lead | Self::Position => (Side::Queries, Some(Side::Keys)),
            Self::Deltas | Self::Peaks | Self::Shares => (Side::Queries, None),
        }
    }
}

impl Flash {
    /// What it reads.
    pub fn inputs(self) -> impl Iterator<Item = Role> {
        let saved = [Role::Gradient, Role::Deltas, Role::Peaks, Role::Shares];
        let optional = [(Role::Bias, self.has_bias), (Role::Mask, self.has_mask)];
        let optional = optional.into_iter().chain(saved.map(|role| (role, self.pass != FlashPass::Forward)));
        [Role::Queries, Role::Keys, Role::Values].into_iter().chain(optional.filter(|one| one.1).map(|one| one.0))
    }

    /// The role of each operand. Those that have buffers come first, each with a binding of its own.
    pub fn roles(self) -> impl Iterator<Item = Role> {
        self.inputs().chain(self.pass.outputs().iter().copied()).chain([Role::Lead, Role::Position])
    }

    /// The operand with this role, which the kernel must have.
    pub fn operand(self, role: Role) -> usize {
        self.roles().position(|other| other == role).expect("the kernel has such an operand")
    }

    /// Which axis of a space with `rank` axes is this side.
    pub fn axis(self, side: Side, rank: usize) -> usize {
        match side {
            Side::KeyWidth => rank - 2,
            Side::ValueWidth => rank - 1,
            _ if (side == Side::Keys) == (self.pass == FlashPass::KeysAndValues) => rank - 4 - self.summed_axes,
            _ => rank - 3,
        }
    }

    /// The multiply-adds in the products of a kernel with this space.
    pub fn multiply_adds(self, shape: &[usize]) -> usize {
        let (scores, &[key_width, value_width]) = shape.split_last_chunk().expect("the space ends with the widths");
        let for_each_score = match self.pass {
            FlashPass::Forward | FlashPass::Bias => key_width + value_width,
            FlashPass::Queries => 2 * key_width + value_width,
            FlashPass::KeysAndValues => 2 * (key_width + value_width),
        };
        scores.iter().product::<usize>() * for_each_score
    }

    /// The kernel for `scores` of `[batch.., queries, keys]`. `array` gives each role's dtype, layout and alignment.
    /// `summed_axes` is worked out here.
    pub fn kernel(mut self, scores: &[usize], array: impl Fn(Role) -> (DType, Layout, u8)) -> Kernel {
        let batch = &scores[..scores.len() - 2];
        let broadcast = |layout: &Layout| {
            // A mask or a bias may lack the axis of the queries, or both.
            let side = |from_end: usize| layout.rank().checked_sub(from_end).map_or(1, |axis| layout.shape[axis]);
            layout.expand(&[batch, &[side(2), side(1)]].concat())
        };
        let output = broadcast(&array(self.pass.outputs()[0]).1);
        let (summed, kept): (Dims, Dims) = (0..batch.len()).partition(|&axis| output.is_broadcast(axis));
        self.summed_axes = summed.len();

        let rank = batch.len() + 4;
        let mut kernel = Kernel::new(Family::Attention(self), &vec![1; rank]);
        let places = || (0..kept.len()).chain(kept.len() + 1..rank - 3).zip(kept.iter().chain(&summed));
        places().for_each(|(place, &axis)| kernel.shape[place] = batch[axis]);
        for role in self.roles() {
            let (dtype, layout, alignment) = match role {
                Role::Lead => (None, lead(&scores[batch.len()..]), 1),
                Role::Position => (None, Layout::contiguous(scores), 1),
                _ => {
                    let (dtype, layout, alignment) = array(role);
                    (Some(dtype), layout, alignment)
                }
            };
            let (layout, (rows, columns)) = (broadcast(&layout), role.sides());
            let mut strides = Strides::from_elem(0, rank);
            places().for_each(|(place, &axis)| strides[place] = layout.strides[axis]);
            for (side, (size, stride)) in [Some(rows), columns].into_iter().zip(layout.axes().skip(batch.len())) {
                if let Some(axis) = side.filter(|_| size > 1).map(|side| self.axis(side, rank)) {
                    (kernel.shape[axis], strides[axis]) = (size, stride);
                }
            }
            let binding = dtype.map(|_| kernel.bindings.len());
            kernel.bindings.extend(dtype.map(|dtype| Binding { dtype, writable: self.pass.outputs().contains(&role) }));
            kernel.operands.push(Operand { binding, strides, alignment });
        }

        let (own, alone) = (kept.len(), |axis: usize| axis..axis + 1);
        let groups = [0..own, alone(own), own + 1..rank - 3, alone(rank - 3), alone(rank - 2), alone(rank - 1)];
        let [_, _, summed_axes, ..] = merge_axes(&mut kernel, groups);
        Kernel { family: Family::Attention(Self { summed_axes, ..self }), ..kernel }
    }
}

/// The layout whose address is a query's position less a key's.
fn lead(shape: &[usize]) -> Layout {
    Layout { shape: shape.into(), strides: [1, -1].into_iter().collect(), offset: 0 }
}

/// A call of attention or of its gradient that flash kernels can do.
pub struct FlashCall<'a> {
    /// The scores' shape.
    pub scores: &'a [usize],
    /// One for each pass. Together they give the first outputs of the composite, and usually all.
    pub passes: Vec<Flash>,
    /// The role of each of the composite's inputs.
    pub inputs: &'static [Role],
}

impl<'a> FlashCall<'a> {
    /// `has_scalar` tells which of the composite's scalars were given.
    pub fn of(
        composite: &'a Composite,
        inputs: Operands<'_>,
        outputs: &[Output],
        has_scalar: impl Fn(usize) -> bool,
        target: &Target,
    ) -> Option<Self> {
        use Role::{Bias, Keys, Mask, Peaks, Queries, Shares, Values};
        const OF_GRADIENT: &[Role] = &[Role::Gradient, Role::Result, Peaks, Shares, Queries, Keys, Values, Bias, Mask];
        let (Attention { shape, is_causal, .. }, roles, mut passes) = match composite {
            Composite::Attention(attention) => (attention, &OF_GRADIENT[4..], &FlashPass::ALL[..1]),
            Composite::AttentionGradient(Gradient(attention)) => (attention, OF_GRADIENT, &FlashPass::ALL[1..]),
            _ => return None,
        };
        let input = |role: Role| inputs.get(roles.iter().position(|&other| other == role)?)?.as_ref();
        let (keys, values, sides) = (input(Keys)?, input(Values)?, &shape[shape.len() - 2..]);
        let ([key_lines @ .., key_width], [value_lines @ .., value_width]) = (keys.shape(), values.shape()) else {
            return None;
        };
        let has_f64 = inputs.iter().flatten().any(|input| input.dtype() == DType::F64);
        let fills_tiles = sides.iter().all(|&lines| lines >= MIN_LINES) && *key_width.max(value_width) <= MAX_WIDTH;
        // Tensor cores gain more on the products than these kernels save on the scores.
        let is_faster = target.is_hardware() && fills_tiles && !target.multiplies_matrices_of(keys.dtype());
        if !is_faster || has_f64 || key_lines != value_lines {
            return None;
        }
        // A bias that is broadcast along the queries or the keys is nearly always a mask, whose gradient nobody wants.
        if passes.len() > 1 && outputs.get(3).is_none_or(|to_bias| !to_bias.layout.shape.ends_with(sides)) {
            passes = &passes[..2];
        }
        let flash = |&pass: &FlashPass| Flash {
            pass,
            summed_axes: 0,
            is_causal: *is_causal,
            has_bias: input(Bias).is_some(),
            has_mask: input(Mask).is_some(),
            has_scale: has_scalar(0),
            has_dropout: has_scalar(1),
        };
        Some(Self { scores: shape, passes: passes.iter().map(flash).collect(), inputs: roles })
    }

    /// Records [`Role::Deltas`], if the call is of the gradient.
    pub fn deltas(&self, inputs: Operands<'_>) -> Option<View> {
        let ([Role::Gradient, Role::Result, ..], [Some(g), Some(result), ..]) = (self.inputs, inputs) else {
            return None;
        };
        let sums = (g.cast(DType::F32) * result.cast(DType::F32)).reduce(Reduction::Sum, &[g.rank() - 1]);
        Some(Output::row_major(DType::F32, sums.shape()).holding(sums))
    }
}
