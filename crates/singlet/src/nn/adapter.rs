//! One linear layer's low-rank adapter, and the place where the layer holds it.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::substitution::{Substitutes, clone_or_substitute};
use crate::{DType, Result, Tensor, Variable, autocast};

#[derive(Clone, Debug)]
pub struct Adapter {
    /// `[rank, inputs]`.
    pub down: Variable,
    /// `[outputs, rank]`.
    pub up: Variable,
    pub scale: f64,
}

/// A layer and its clones share one.
#[derive(Debug, Default)]
pub struct AdapterSlot(Arc<Mutex<Option<Adapter>>>);

impl AdapterSlot {
    pub fn get(&self) -> Option<Adapter> {
        self.0.lock().clone()
    }

    pub fn set(&self, adapter: Option<Adapter>) {
        *self.0.lock() = adapter;
    }

    /// Makes a new slot as this one's substitute. Its adapter has the substitutes of this one's variables.
    pub(crate) fn add_copy_to(&self, substitutes: &mut Substitutes) {
        let adapter = substitutes.apply(|| self.get());
        substitutes.insert(&self.0, Arc::new(Mutex::new(adapter)));
    }
}

impl Clone for AdapterSlot {
    fn clone(&self) -> Self {
        Self(clone_or_substitute(&self.0))
    }
}

impl Adapter {
    /// Under PEFT's names.
    pub fn parameters(&self) -> [(&'static str, &Variable); 2] {
        [("lora_A.weight", &self.down), ("lora_B.weight", &self.up)]
    }

    /// What it adds to the layer's output.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.linear(&self.down.value(), None)?.mul(self.scale)?.linear(&self.up.value(), None)
    }

    /// The merged weight, in f32 or f64.
    pub fn added_to(&self, weight: &Variable) -> Result<Tensor> {
        let [wide, up, down] = [weight, &self.up, &self.down].map(|variable| variable.value().detach().widened());
        let change = autocast(DType::F32, || up.matmul(&down))?.mul(self.scale)?;
        wide.add(change)
    }
}
