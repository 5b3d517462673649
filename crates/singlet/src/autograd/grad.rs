//! Gradients with respect to any tracked tensors, which are tracked themselves.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::pass::{Pass, RELEASED};
use super::{Edge, Edges, Gives, Record, is_recording};
use crate::{Result, Tensor};

impl Tensor {
    /// The same values, tracked, so that [`grad`](Self::grad) can differentiate with respect to them. Compute the result
    /// from the tensor that this returns. If this one is tracked already, gradients flow on to what it was made from.
    pub fn requires_grad(&self) -> Result<Tensor> {
        self.require_float("requires_grad")?;
        let mut tracked = self.alias();
        tracked.record.get_or_insert_with(|| Record::new(Edges::Input));
        Ok(tracked)
    }

    /// The gradient of this one-element tensor with respect to `input`: a tensor from
    /// [`requires_grad`](Self::requires_grad), a variable's value, or anything computed from those.
    ///
    /// The tape is kept and the gradient is tracked, so it can be part of a loss, or be differentiated again. Under
    /// [`no_grad`](crate::no_grad) it is not, which costs less. It is an error if this tensor was not computed from `input`.
    ///
    /// ```
    /// use singlet::{Device, Tensor, Variable};
    ///
    /// let number = |value: f32| Tensor::from_slice(&[value], &[], &Device::cpu());
    /// let (a, x) = (Variable::new(number(1.0)?), number(2.0)?.requires_grad()?);
    /// let u = a.value().mul(x.pow(3.0)?)?;
    /// let slope = u.grad(&x)?;
    /// assert_eq!(slope.item::<f32>()?, 12.0);
    /// assert_eq!(slope.add(&u)?.backward()?.get(&a).unwrap().item::<f32>()?, 20.0);
    /// # Ok::<(), singlet::Error>(())
    /// ```
    pub fn grad(&self, input: &Tensor) -> Result<Tensor> {
        Ok(self.grads(&[input])?.remove(0))
    }

    /// [`grad`](Self::grad) for each of several inputs, in one pass.
    pub fn grads(&self, inputs: &[impl AsRef<Tensor>]) -> Result<Vec<Tensor>> {
        if self.len() != 1 {
            return Err(Tensor::refuse("grad", &[self], "it must have one element; take its sum first, or use `vjp`"));
        }
        self.derivatives("grad", self.seed(), &inputs.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }

    /// The vector-Jacobian product: the [`grads`](Self::grads) of `inputs`, if this tensor's own gradient is `vector`.
    /// That has this tensor's shape, and is PyTorch's `grad_outputs`. It may be tracked too.
    pub fn vjp(&self, vector: &Tensor, inputs: &[impl AsRef<Tensor>]) -> Result<Vec<Tensor>> {
        const OP: &str = "vjp";
        Tensor::require_same_device(OP, &[self, vector])?;
        vector.require_float(OP)?;
        vector.require_shape(OP, "the vector", self.shape())?;
        let vector = if is_recording() { vector.clone() } else { vector.detach() };
        let seed = vector.cast(self.dtype()).with_checks_of(self);
        self.derivatives(OP, seed, &inputs.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }

    /// The same values under a record of their own, so that their uses can be told from this tensor's other ones.
    pub(crate) fn alias(&self) -> Tensor {
        self.detach().with_gradient(self, [], |g, []| Ok(g.clone()))
    }

    fn derivatives(&self, op: &'static str, seed: Tensor, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let refuse =
            |index: usize, why: &str| Tensor::refuse(op, &[self, inputs[index]], format!("input {index} {why}"));
        if let Some(index) = inputs.iter().position(|input| !input.is_tracked()) {
            return Err(refuse(index, "is not tracked; compute the result from what its `requires_grad` returns"));
        }
        let root = self.record.as_ref().ok_or_else(|| {
            let causes = "it was detached, computed under `no_grad`, or given by `backward` or a `Replay`";
            Tensor::refuse(op, &[self], format!("the result is not tracked: {causes}"))
        })?;
        self.check_nan_trace()?;

        let mut derivatives = Vec::new();
        for (index, (input, gradient)) in inputs.iter().zip(self.pull_back(op, seed, inputs)?).enumerate() {
            let rests_on = |input: &Arc<Record>| root.made_since(input.id).iter().any(|found| found.id == input.id);
            let gradient = match gradient {
                Some(gradient) => gradient,
                // A derivative that has become a constant.
                None if input.record.as_ref().is_some_and(rests_on) => {
                    input.zeros_shaped(input.shape()).with_checks_of(self)
                }
                None => return Err(refuse(index, "is not among the tensors that the result was computed from")),
            };
            derivatives.push(gradient.tracked_as_derivative_of(self));
        }
        Ok(derivatives)
    }

    /// This gradient, as one that rests on all that `result` does, even where it does not move with it.
    fn tracked_as_derivative_of(&self, result: &Tensor) -> Tensor {
        if !self.tracks(result) {
            return self.detach();
        }
        self.alias().with_edge(result, Gives::Nothing, Vec::new(), Arc::new(|g, _, _| Ok(g.clone())))
    }

    /// The gradient of each of `inputs` that one reaches, if this tensor's is `seed`. No other is recorded.
    pub(crate) fn pull_back(&self, op: &'static str, seed: Tensor, inputs: &[&Tensor]) -> Result<Vec<Option<Tensor>>> {
        let id_of = |input: &&Tensor| input.record.as_ref().map(|record| record.id);
        let mut found: FxHashMap<u64, Option<Tensor>> = inputs.iter().filter_map(id_of).map(|id| (id, None)).collect();
        let (Some(root), Some(&first)) = (&self.record, found.keys().min()) else {
            return Ok(vec![None; inputs.len()]);
        };

        // The records that lead to an input, and the edges of each.
        let mut leading: FxHashSet<u64> = found.keys().copied().collect();
        let mut edges_of: FxHashMap<u64, Vec<Edge>> = FxHashMap::default();
        let leads = |edge: &Edge, leading: &FxHashSet<u64>| edge.carries_gradient() && leading.contains(&edge.input.id);
        for record in root.reached(first, Edge::carries_gradient) {
            match &*record.edges.lock() {
                Edges::Released if record.id > first => return Err(Tensor::refuse(op, &[self], RELEASED)),
                Edges::To(edges) if edges.iter().any(|edge| leads(edge, &leading)) => {
                    leading.insert(record.id);
                    edges_of.insert(record.id, edges.clone());
                }
                _ => {}
            }
        }

        let mut pass = Pass::new(root, seed)?;
        while let Some(mut visit) = pass.next_visit()? {
            if let Some(gradient) = found.get_mut(&visit.record.id) {
                *gradient = Some(visit.gradient.clone());
            }
            for mut edge in edges_of.remove(&visit.record.id).unwrap_or_default() {
                if leads(&edge, &leading) {
                    pass.follow(&mut visit, &mut edge)?;
                } else {
                    pass.pass_over(&mut visit, &mut edge)?;
                }
            }
        }
        Ok(inputs.iter().map(|input| found[&id_of(input)?].clone()).collect())
    }
}
