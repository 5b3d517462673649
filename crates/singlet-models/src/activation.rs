//! The activations that configs name.

use serde::Deserialize;
use singlet::Tensor;

/// By the names that `transformers` gives them.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Activation {
    #[serde(alias = "gelu_python")]
    Gelu,
    #[serde(alias = "gelu_pytorch_tanh", alias = "gelu_python_tanh", alias = "gelu_fast", alias = "gelu_accurate")]
    GeluNew,
    QuickGelu,
    Relu,
    Relu2,
    LeakyRelu,
    #[serde(alias = "swish")]
    Silu,
    Tanh,
}

impl Activation {
    pub fn named(name: &str) -> Option<Self> {
        serde_json::from_value(name.into()).ok()
    }

    pub fn apply(self, x: &Tensor) -> singlet::Result<Tensor> {
        match self {
            Self::Gelu => x.gelu(),
            Self::GeluNew => x.gelu_tanh(),
            Self::QuickGelu => x.mul(x.mul(1.702)?.sigmoid()?),
            Self::Relu => x.relu(),
            Self::Relu2 => x.relu()?.square(),
            Self::LeakyRelu => x.leaky_relu(0.01),
            Self::Silu => x.silu(),
            Self::Tanh => x.tanh(),
        }
    }
}
