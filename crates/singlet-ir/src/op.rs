use std::ops::Range;

/// A primitive. Every tensor operation, and every composite, is written in terms of these.
///
/// All inputs of an op are views with one shape, the op's *domain*. An input that does not vary along an axis of the
/// domain has a stride of 0 there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// One number, which kernels receive as a uniform.
    Constant,
    /// The base of updates that overwrite all of it, so that it needs no filling. Nothing else may use it.
    Blank,
    /// The integers from 0 up. Kernels compute them from the address, and load nothing.
    Iota,
    /// A function of the inputs at each point of the domain.
    Map(Pointwise),
    /// Combines the input along the domain's last `axes` axes.
    Reduce {
        /// How two values combine.
        reduction: Reduction,
        /// How many trailing axes are reduced.
        axes: usize,
    },
    /// Over `[batch.., rows.., columns.., depth..]`, sums `lhs * rhs` along the depth.
    ///
    /// Any further inputs are views of [`Iota`](Self::Iota)s. Where one points outside its node, a factor may do so too,
    /// and the term is left out.
    Matmul(MatrixAxes),
    /// Over `[out.., choices]`, takes from `table` the choice that `index` names.
    Gather,
    /// Over `[lines.., entries, choices]`, a copy of `base`'s node with each entry of `values` added to the choice that
    /// `index` names.
    ScatterAdd,
    /// A copy of `base`'s node, with the elements that `base` views replaced by `values`. Further pairs of a view of
    /// that node and its values may follow, and no two of those views overlap.
    SliceUpdate,
}

/// How many axes of a domain make up each side of a matrix product: one or more.
///
/// With several, a factor need not be a matrix in memory. A convolution's input is one such: its sliding windows are
/// strides, which the product follows without ever laying them out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixAxes {
    /// The right factor does not move along these.
    pub rows: usize,
    /// The left factor does not move along these.
    pub columns: usize,
    /// These are summed.
    pub depth: usize,
}

impl MatrixAxes {
    /// Those of ordinary matrices.
    pub const PLAIN: Self = Self { rows: 1, columns: 1, depth: 1 };

    /// The axes of the batch, the rows, the columns and the depth, in a domain of `rank` axes.
    pub fn ranges(self, rank: usize) -> [Range<usize>; 4] {
        let depth = rank - self.depth;
        let columns = depth - self.columns;
        let rows = columns - self.rows;
        [0..rows, rows..columns, columns..depth, depth..rank]
    }

    /// The number of points along each of those.
    pub fn sizes(self, domain: &[usize]) -> [usize; 4] {
        self.ranges(domain.len()).map(|axes| domain[axes].iter().product())
    }
}

impl Op {
    /// Whether kernels compute this op's values wherever they are needed, with no inputs.
    pub fn is_generated(self) -> bool {
        matches!(self, Self::Constant | Self::Blank | Self::Iota)
    }

    /// The name in errors, or `None` if the op only moves or makes up values.
    pub fn arithmetic_name(self) -> Option<&'static str> {
        match self {
            Self::Constant | Self::Blank | Self::Iota | Self::Gather | Self::SliceUpdate => None,
            Self::Map(Pointwise::Select) => None,
            Self::Map(function) => Some(function.name()),
            Self::Reduce { reduction, .. } => Some(reduction.name()),
            Self::Matmul(_) => Some("matmul"),
            Self::ScatterAdd => Some("scatter_add"),
        }
    }

    /// Whether the result starts as a copy of the first input's node.
    pub fn is_update(self) -> bool {
        matches!(self, Self::ScatterAdd | Self::SliceUpdate)
    }
}

macro_rules! pointwise {
    ($($(#[$doc:meta])* $variant:ident = $name:literal / $arity:literal,)*) => {
        /// A function of one to three elements.
        ///
        /// Its arguments share an [`Arithmetic`](crate::Arithmetic) type (`Select`'s condition apart), and its result is
        /// rounded to the node's dtype.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(missing_docs, reason = "most are the function that they are named after")]
        pub enum Pointwise {
            $($(#[$doc])* $variant,)*
        }

        impl Pointwise {
            /// Every function.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name in reports, and in the WGSL math library.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The number of arguments.
            pub fn arity(self) -> usize {
                match self {
                    $(Self::$variant => $arity,)*
                }
            }
        }
    };
}

pointwise! {
    /// Converts to the node's dtype: to an integer as Rust's `as` does, to a truth value by comparing with 0.
    Cast = "cast" / 1,
    Neg = "neg" / 1,
    Abs = "abs" / 1,
    /// 0 for NaN.
    Sign = "sign" / 1,
    Floor = "floor" / 1,
    Exp = "exp" / 1,
    Expm1 = "expm1" / 1,
    Log = "log" / 1,
    Log1p = "log1p" / 1,
    Sqrt = "sqrt" / 1,
    Rsqrt = "rsqrt" / 1,
    Sin = "sin" / 1,
    Cos = "cos" / 1,
    Tanh = "tanh" / 1,
    Sigmoid = "sigmoid" / 1,
    Erf = "erf" / 1,
    /// Integers wrap, here and below.
    Add = "add" / 2,
    Sub = "sub" / 2,
    Mul = "mul" / 2,
    /// Integers truncate, and give 0 for a divisor of 0.
    Div = "div" / 2,
    /// C's `fmod`: the exact remainder of a division that truncates, with the sign of the first argument.
    Fmod = "fmod" / 2,
    /// C's `pow`.
    Pow = "pow" / 2,
    /// NaN if either argument is.
    Maximum = "maximum" / 2,
    /// NaN if either argument is.
    Minimum = "minimum" / 2,
    Eq = "eq" / 2,
    Ne = "ne" / 2,
    Lt = "lt" / 2,
    Le = "le" / 2,
    /// The second argument where the first is true, else the third.
    Select = "select" / 3,
    /// 32 random bits: the first word of Threefry-2x32-13 on the counter `(first, 0)` under the key `(second, third)`.
    Random = "random" / 3,
}

impl Pointwise {
    /// Whether the function is defined on floating-point arguments only.
    pub fn needs_float(self) -> bool {
        self.is_transcendental() || matches!(self, Self::Floor | Self::Sqrt | Self::Rsqrt)
    }

    /// Whether the function takes tens of instructions, so that repeating it costs more than loading its result.
    pub fn is_transcendental(self) -> bool {
        use Pointwise::*;
        matches!(self, Exp | Expm1 | Log | Log1p | Sin | Cos | Tanh | Sigmoid | Erf | Fmod | Pow)
    }

    /// Whether the result is a truth value.
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Ne | Self::Lt | Self::Le)
    }
}

/// An associative way to combine values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// The largest, or NaN if there is one.
    Max,
    /// The smallest, or NaN if there is one.
    Min,
}

impl Reduction {
    /// Every reduction.
    pub const ALL: &[Self] = &[Self::Sum, Self::Max, Self::Min];

    /// The name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Max => "amax",
            Self::Min => "amin",
        }
    }

    /// The function that combines two values.
    pub fn combiner(self) -> Pointwise {
        match self {
            Self::Sum => Pointwise::Add,
            Self::Max => Pointwise::Maximum,
            Self::Min => Pointwise::Minimum,
        }
    }
}
