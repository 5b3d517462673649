//! What to try when training runs out of memory.

use singlet::nn::Module;
use singlet_models::{Model, OptimizerKind, Recipe};

use super::Flags;

/// What a run needs however small its batches are.
#[derive(Clone, Copy)]
pub struct Needs {
    weights: usize,
    /// Gradients and the optimizer's state.
    training: usize,
    batch_size: usize,
}

impl Needs {
    pub fn of(model: &Model, recipe: &Recipe) -> Self {
        let moments = if recipe.optimizer == OptimizerKind::Sgd { 0 } else { 2 };
        let mut needs = Self { weights: 0, training: 0, batch_size: recipe.batch_size };
        for parameter in model.parameters() {
            let (count, size) = (parameter.value().len(), parameter.value().dtype().bytes());
            needs.weights += count * size;
            needs.training += usize::from(parameter.is_trainable()) * count * (size + moments * size.max(4));
        }
        needs
    }
}

/// Gives an error that is for want of memory the advice that suits the run. `needs` is known once the model has loaded.
pub fn advise(error: anyhow::Error, needs: Option<Needs>, is_trained: bool, flags: &Flags) -> anyhow::Error {
    let cause = match error.downcast_ref() {
        Some(singlet_models::Error::Compute(cause)) => Some(cause),
        _ => error.downcast_ref(),
    };
    let Some(&singlet::Error::OutOfMemory { requested, held, limit, .. }) = cause else { return error };
    let available = limit.unwrap_or(held.saturating_add(requested));
    let mib = |bytes: usize| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20));
    let advice = match needs {
        _ if is_trained => {
            "training is over, and one evaluation row does not fit; give `singlet eval` more memory, or shorter rows"
                .into()
        }
        Some(Needs { weights, training, .. }) if weights + training > available => {
            let can_adapt = flags.lora.rank.is_none() && flags.pretrained().is_some() && weights < available;
            let remedy = if can_adapt {
                "pass --lora 8, which trains small adapters instead"
            } else {
                "use a smaller model, or a device with more memory"
            };
            format!(
                "the weights take {}, and their gradients and optimizer state {} more; {remedy}",
                mib(weights),
                mib(training)
            )
        }
        Some(Needs { batch_size, .. }) => {
            let remedies = [
                (batch_size > 1).then(|| format!("--batch-size {} with --accumulate", batch_size / 2)),
                (!flags.recompute).then(|| "--recompute".into()),
                Some("a shorter --max-length".into()),
                (flags.lora.rank.is_none() && flags.pretrained().is_some()).then(|| "--lora 8".into()),
            ];
            format!(
                "a step's activations do not fit; try {}",
                remedies.into_iter().flatten().collect::<Vec<_>>().join(", or ")
            )
        }
        None => "the weights alone do not fit; use a smaller model, or a device with more memory".into(),
    };
    let message = error.to_string();
    anyhow::anyhow!("{}\nhelp: {advice}", message.lines().next().unwrap_or_default())
}
