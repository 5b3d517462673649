//! Activation recomputation.
//!
//! When a block ends, what its gradients need has only been recorded. Each such tensor on the tape is swapped for a
//! copy of its nodes, which nothing ever flushes: a *template*, which holds the block's inputs and no values of its own.
//! The backward pass copies the template in turn. Nodes run in the order in which they were made, so those copies run
//! just before they are used. Casts and random keys are in the nodes, so the values are the same as the first time.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use rustc_hash::{FxHashMap, FxHashSet};
use singlet_ir::{CallCopies, Node, State};

use crate::Tensor;
use crate::autograd::Record;
use crate::device::without_automatic_flushes;
use crate::scope::with_setting;

thread_local! {
    static IS_IN_BLOCK: Cell<bool> = const { Cell::new(false) };
    /// The ids of the variables' nodes that the open blocks have read, which are not counted as activations.
    static PARAMETERS: RefCell<FxHashSet<u64>> = RefCell::default();
}

/// Runs `block`, and keeps only its inputs for the backward pass, which computes the rest again.
///
/// Around each layer of a deep model, that leaves one layer's activations in memory at a time, for the price of a
/// second forward pass. `block` itself is called once: its recorded ops are repeated, with the same dropout masks and
/// the same casts, and assignments that it makes are not. Whatever it has computed early, by reading a value, is kept.
///
/// ```
/// use singlet::nn::Linear;
/// use singlet::{DType, Device, Tensor, recompute};
///
/// let layer = Linear::new(4, 4, &Device::cpu())?;
/// let x = Tensor::ones(&[2, 4], DType::F32, &Device::cpu())?;
/// let y = recompute(|| layer.forward(&x)?.gelu()?.dropout(0.1))?;
/// assert!(y.sum(.., false)?.backward()?.get(&layer.weight).is_some());
/// # Ok::<(), singlet::Error>(())
/// ```
pub fn recompute<E>(block: impl FnOnce() -> Result<Tensor, E>) -> Result<Tensor, E> {
    if !IS_IN_BLOCK.get() {
        PARAMETERS.with_borrow_mut(FxHashSet::clear);
    }
    let (first_record, first_node) = (Record::leaf().id, Node::unused_id());
    let result = without_automatic_flushes(|| with_setting(&IS_IN_BLOCK, true, block))?;

    let records = result.record.as_ref().map_or_else(Vec::new, |last| last.made_since(first_record));
    let (first_template, mut copier) = (Node::unused_id(), Copier::new(first_node));
    records.iter().for_each(|record| record.edit_saved(|saved, _| copier.replace(saved)));
    PARAMETERS.with_borrow(|parameters| copier.inputs.retain(|id, _| !parameters.contains(id)));
    let block = Arc::new(Recomputation { first_template, inputs: copier.inputs });
    records.iter().for_each(|record| record.edit_saved(|_, owner| *owner = Some(block.clone())));
    Ok(result)
}

/// Notes that `value` is a variable's.
pub fn note_parameter(value: &Tensor) {
    if IS_IN_BLOCK.get() {
        PARAMETERS.with_borrow_mut(|parameters| parameters.insert(value.view().node.id));
    }
}

/// The sizes of nodes in bytes, by id.
type Sizes = FxHashMap<u64, u64>;

/// One call of [`recompute`].
pub struct Recomputation {
    /// Among the nodes that its gradients rest on, those from this id on are templates.
    first_template: u64,
    /// What the templates keep in memory.
    inputs: Sizes,
}

/// Gives one backward pass its saved tensors, and counts their memory.
#[derive(Default)]
pub struct Activations {
    kept: Sizes,
    /// By the id of each block's first template: its copies, and those of them that were saved.
    recomputed: FxHashMap<u64, (Copier, Sizes)>,
}

impl Activations {
    /// Makes the tensors that an op of `block` has `saved` ready for use.
    pub fn fetch(&mut self, saved: &mut [Tensor], block: Option<&Recomputation>) {
        let sizes = saved.iter().filter_map(Tensor::activation_bytes);
        let Some(block) = block else { return self.kept.extend(sizes) };
        let (copier, recomputed) = self.recomputed.entry(block.first_template).or_insert_with(|| {
            self.kept.extend(&block.inputs);
            (Copier::new(block.first_template), Sizes::default())
        });
        for (id, bytes) in sizes {
            if id < block.first_template { &mut self.kept } else { &mut *recomputed }.insert(id, bytes);
        }
        copier.replace(saved);
    }

    /// All that was kept, and the most that one block computed again.
    pub fn peak_bytes(&self) -> u64 {
        let largest = self.recomputed.values().map(|(_, sizes)| sizes.values().sum::<u64>()).max();
        self.kept.values().sum::<u64>() + largest.unwrap_or(0)
    }
}

/// Copies the pending nodes from some id on, each once.
struct Copier {
    first: u64,
    /// Weak, since a flush stores every node that something else holds.
    copies: FxHashMap<u64, Weak<Node>>,
    calls: CallCopies,
    /// The nodes at which it stopped.
    inputs: Sizes,
}

impl Copier {
    fn new(first: u64) -> Self {
        Self { first, copies: FxHashMap::default(), calls: CallCopies::default(), inputs: Sizes::default() }
    }

    fn replace(&mut self, tensors: &mut [Tensor]) {
        for tensor in tensors {
            *tensor = tensor.with_node(self.copy(&tensor.view().node));
        }
    }

    fn copy(&mut self, root: &Arc<Node>) -> Arc<Node> {
        let (mut found, mut wanted) = (FxHashMap::default(), BTreeMap::new());
        let mut stack = vec![root.clone()];
        while let Some(node) = stack.pop() {
            if let Some(copy) = self.copies.get(&node.id).and_then(Weak::upgrade) {
                found.insert(node.id, copy);
                continue;
            }
            match &*node.state() {
                State::Pending(_) if wanted.contains_key(&node.id) => {}
                State::Pending(producer) if node.id >= self.first => {
                    stack.extend(producer.inputs().map(|input| input.node.clone()));
                    wanted.insert(node.id, (node.dtype, node.len, producer.clone()));
                }
                State::Pending(producer) if producer.is_generated() => {}
                _ => _ = self.inputs.insert(node.id, (node.len * node.dtype.bytes()) as u64),
            }
        }
        for (id, (dtype, len, producer)) in wanted {
            let copy =
                producer.copy(dtype, len, &mut self.calls, |input| found.get(&input.id).unwrap_or(input).clone());
            self.copies.insert(id, Arc::downgrade(&copy));
            found.insert(id, copy);
        }
        found.get(&root.id).unwrap_or(root).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checkpoint::scratch_device;
    use crate::nn::{Linear, Module};
    use crate::{DType, Report, Result, autocast, manual_seed};

    type Wrapper = fn(&dyn Fn() -> Result<Tensor>) -> Result<Tensor>;

    /// The gradients of twelve layers with dropout under autocast, each run by `wrap`, and what they cost.
    fn differentiate(wrap: Wrapper) -> Result<(Vec<Vec<f32>>, Report)> {
        let device = scratch_device()?;
        manual_seed(1);
        let pair = |_| Ok(vec![Linear::new(16, 128, &device)?, Linear::new(128, 16, &device)?]);
        let layers: Vec<Vec<Linear>> = (0..12).map(pair).collect::<Result<_>>()?;
        let layer = |x: Tensor, pair: &Vec<Linear>| {
            wrap(&|| x.add(pair[1].forward(&pair[0].forward(&x)?.gelu()?.dropout(0.3)?)?))
        };
        let x = Tensor::normal(&[512, 16], 0.0, 1.0, &device)?;
        let loss = autocast(DType::BF16, || layers.iter().try_fold(x, layer)?.square()?.mean(.., false))?;
        let gradients = loss.backward()?;
        let gradients: Vec<Tensor> = layers.parameters().iter().filter_map(|one| gradients.get(one)).collect();
        Tensor::materialize(&Vec::from_iter(&gradients))?;
        Ok((gradients.iter().map(Tensor::to_vec).collect::<Result<_>>()?, device.report()))
    }

    #[test]
    fn the_gradients_are_the_same_in_a_fraction_of_the_memory() -> Result<()> {
        let (expected, plain) = differentiate(|layer| layer())?;
        assert_eq!(expected.len(), 48);
        let wrappers: [Wrapper; 2] = [|layer| recompute(layer), |layer| recompute(|| recompute(layer))];
        for wrap in wrappers {
            let (found, report) = differentiate(wrap)?;
            assert!(found == expected);
            assert!(3 * report.peak_activation_bytes < plain.peak_activation_bytes, "{report:?}\n{plain:?}");
            assert!(2 * report.peak_bytes < plain.peak_bytes, "{report:?}\n{plain:?}");
        }
        Ok(())
    }

    #[test]
    fn a_read_inside_or_after_the_block_and_a_later_assignment_change_nothing() -> Result<()> {
        let x = crate::Variable::new(Tensor::from_slice(&[2.0_f32], &[], &crate::Device::cpu())?);
        let eighth_power = recompute(|| {
            let square = x.value().square()?;
            assert_eq!(square.item::<f32>()?, 4.0);
            square.square()?.square()
        })?;
        assert_eq!(eighth_power.item::<f32>()?, 256.0);
        x.assign(&x.value().neg()?)?;
        for gradients in [eighth_power.backward_keeping_tape()?, eighth_power.backward()?] {
            assert_eq!(gradients.get(&x).map(|gradient| gradient.item::<f32>()), Some(Ok(1024.0)));
        }
        Ok(())
    }
}
