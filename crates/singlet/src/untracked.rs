//! The composites and their gradients without the tape, for a framework that brings its own. Nothing here is stable.
//!
//! Each `*_backward` takes first the gradient `g` of the op's result. A gradient that is dropped is never computed.
//! Results are in f32 or f64 where the operands are of a half type, unless a function says otherwise.

pub use singlet_ir::composite::{Activation, Norm};

pub use crate::ops::activation::activation_backward;
pub use crate::ops::attention::{attention, attention_backward};
pub use crate::ops::batch_norm::{batch_norm, batch_norm_backward};
pub use crate::ops::conv::conv2d_backward;
pub use crate::ops::conv_general::GeneralConvolution;
pub use crate::ops::interpolate::{interpolation_taps, padding_taps};
pub use crate::ops::loss::nll_loss_backward;
pub use crate::ops::lstm::{lstm, lstm_backward};
pub use crate::ops::norm::{norm, norm_backward};
pub use crate::ops::pool::{adaptive_avg_pool2d_backward, avg_pool2d_backward, max_pool2d, max_pool2d_backward};
pub use crate::ops::product::scan;
pub use crate::ops::softmax::softmax_backward;
pub use crate::ops::taps::Taps;
pub use crate::optim::adam::{AdamSettings, adam};
pub use crate::random::next_key as random_key;
