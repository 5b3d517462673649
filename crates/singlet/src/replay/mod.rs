//! Capturing a forward and a backward pass, to record them again as one op.

mod capture;
pub(crate) mod log;

use std::collections::VecDeque;
use std::fmt;

use singlet_ir::{Layout, Node};

use self::capture::Capture;
use crate::{DType, Gradients, Tensor, autocast_dtype, autograd, random};

/// Bounds the captures by their total size, in nodes. That is about as many steps as a device keeps plans for.
const MAX_NODES: usize = 1 << 16;
/// What the note that a step cannot be replayed counts as. It also bounds the list that is searched.
const LEAST_NODES: usize = 1 << 8;

/// Saves the host the work of recording the same forward and backward pass at every step.
///
/// The first time that [`run`](Self::run) sees inputs of some shapes, it calls the step and captures what that records.
/// Later it records the capture instead, on the new inputs, the variables' current values and new dropout masks. The
/// results are those that the step would have given, and still fuse with the optimizer's update.
///
/// ```
/// use singlet::nn::{Linear, Module};
/// use singlet::optim::{Optimizer, Sgd};
/// use singlet::{Device, Replay, Tensor};
///
/// let model = Linear::new(3, 2, &Device::cpu())?;
/// let (mut optimizer, mut replay) = (Sgd::new(model.parameters()), Replay::new());
/// for batch in 0..5 {
///     let x = Tensor::from_slice(&[batch as f32; 12], &[4, 3], &Device::cpu())?;
///     let (_loss, gradients) = replay.run(&[&x], 0, || {
///         let loss = model.forward(&x)?.dropout(0.1)?.square()?.mean(.., false)?;
///         let gradients = loss.backward()?;
///         Ok::<_, singlet::Error>((loss, gradients))
///     })?;
///     optimizer.step(&gradients)?;
/// }
/// # Ok::<(), singlet::Error>(())
/// ```
#[derive(Default)]
pub struct Replay {
    /// The last used comes first. `None` for a step that cannot be replayed.
    captures: VecDeque<(Key, Option<Capture>)>,
}

/// What tells one capture from another.
#[derive(PartialEq)]
struct Key {
    settings: u64,
    autocast: Option<DType>,
    /// Each input's dtype and layout, and whether the host knows it to hold no negative integer.
    inputs: Vec<(DType, Layout, bool)>,
}

impl Replay {
    /// With nothing captured.
    pub fn new() -> Self {
        Self::default()
    }

    /// The loss and the gradients that `step` gives. The loss is not tracked.
    ///
    /// `inputs` are all the tensors that the step uses, variables apart. Whatever else it depends on, such as a loss
    /// scale or whether a module is training, is fixed in the capture: give another number as `settings` when that changes.
    ///
    /// A step is called every time if it reads or uploads a tensor, uses one that is not among the inputs, or draws random
    /// numbers other than dropout's. So is every step on a device that traces NaN.
    pub fn run<E>(
        &mut self,
        inputs: &[&Tensor],
        settings: u64,
        step: impl FnOnce() -> Result<(Tensor, Gradients), E>,
    ) -> Result<(Tensor, Gradients), E> {
        let step = || step().map(|(loss, gradients)| (loss.detach(), gradients));
        // An outer capture must see all that the step does. A tracked input has a tape of its own, which is not captured.
        let is_possible =
            log::note(|_| ()).is_none() && autograd::is_recording() && !inputs.iter().any(|input| input.is_tracked());
        let Some(&first) = inputs.first().filter(|first| is_possible && first.device().nan_tracer().is_none()) else {
            return step();
        };
        let describe =
            |input: &&Tensor| (input.dtype(), input.layout().clone(), input.is_known_to_index(i32::MAX as usize));
        let key = Key { settings, autocast: autocast_dtype(), inputs: inputs.iter().map(describe).collect() };

        let known = self.captures.iter().position(|(known, _)| *known == key).and_then(|at| self.captures.remove(at));
        match known.map(|(_, capture)| capture) {
            Some(None) => {
                self.keep(key, None);
                return step();
            }
            Some(Some(capture)) if let Some(arrays) = capture.arrays_of(inputs) => {
                let results = capture.record(arrays, first);
                self.keep(key, Some(capture));
                return Ok(results);
            }
            _ => {}
        }

        let (start, random_state) = (Node::unused_id(), random::state());
        let (outcome, log) = log::during(step);
        let (loss, gradients) = outcome?;
        let Some((capture, arrays)) = Capture::new(start, inputs, log, &loss, &gradients) else {
            self.keep(key, None);
            return Ok((loss, gradients));
        };
        // Even the first step is replayed, so that all share one plan.
        random::set_state(random_state);
        let results = capture.record(arrays, first);
        self.keep(key, Some(capture));
        Ok(results)
    }

    fn keep(&mut self, key: Key, capture: Option<Capture>) {
        self.captures.push_front((key, capture));
        let mut nodes = 0;
        let fitting = self.captures.iter().take_while(|(_, capture)| {
            nodes += capture.as_ref().map_or(0, Capture::size).max(LEAST_NODES);
            nodes <= MAX_NODES
        });
        self.captures.truncate(fitting.count().max(1));
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay").field("captures", &self.captures.len()).finish()
    }
}
