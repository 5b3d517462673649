use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustc_hash::FxHashSet;

use super::adapter::AdapterSlot;
use super::{IncompatibleKeys, copy, partial_state};
use crate::substitution::{Substitutes, clone_or_substitute};
use crate::{DType, Error, Result, Tensor, Variable};

/// Something that owns variables, and can name them. It is usually [derived](macro@super::Module).
///
/// A `clone` of a layer or a module shares its weights: training one trains both. [`deep_copy`](Self::deep_copy) makes
/// one with weights of its own.
///
/// ```
/// use singlet::nn::{Linear, Module};
///
/// #[derive(Module)]
/// struct Mlp {
///     layers: Vec<Linear>,
/// }
///
/// let mlp = Mlp { layers: vec![Linear::new(4, 2, &singlet::Device::cpu())?] };
/// let names: Vec<String> = mlp.named_parameters().into_iter().map(|(name, _)| name).collect();
/// assert_eq!(names, ["layers.0.weight", "layers.0.bias"]);
/// # Ok::<(), singlet::Error>(())
/// ```
#[diagnostic::on_unimplemented(note = "derive `Module` for it, or mark a field with no variables `#[module(skip)]`")]
pub trait Module {
    /// Tells `visitor` of each variable and each child.
    fn visit(&self, visitor: &mut Visitor);

    /// The parameters, frozen ones included, by dotted name. One that is tied is listed once, under its first name.
    fn named_parameters(&self) -> Vec<(String, Variable)> {
        Visitor::of(self)
            .found
            .into_iter()
            .filter(|found| found.is_parameter)
            .map(|found| (found.name, found.variable))
            .collect()
    }

    /// The same without the names: what an optimizer takes.
    fn parameters(&self) -> Vec<Variable> {
        self.named_parameters().into_iter().map(|(_, variable)| variable).collect()
    }

    /// The values of the parameters and buffers by name, ready for [`safetensors::save`](crate::safetensors::save).
    fn state(&self) -> BTreeMap<String, Tensor> {
        Visitor::of(self).found.into_iter().map(|found| (found.name, found.variable.value().detach())).collect()
    }

    /// Gives each parameter and buffer the value of its name, in its own dtype and on its own device.
    ///
    /// A name that is missing or unknown, or a wrong shape, is an error, and then nothing has changed.
    /// [`load_state_partial`](Self::load_state_partial) tolerates such names.
    fn load_state(&self, state: &BTreeMap<String, Tensor>) -> Result<()> {
        let refuse = |reason: String| Error::Argument { op: "load_state", operands: String::new(), reason };
        let Visitor { found, aliases, .. } = Visitor::of(self);
        let known: FxHashSet<&String> =
            found.iter().map(|found| &found.name).chain(aliases.iter().map(|(name, _)| name)).collect();
        if let Some(name) = state.keys().find(|name| !known.contains(name)) {
            return Err(refuse(format!("the module has nothing named `{name}`")));
        }
        let values = found.iter().map(|Found { name, variable, .. }| {
            let (old, new) = (variable.value(), state.get(name).ok_or_else(|| refuse(format!("`{name}` is missing")))?);
            if new.shape() != old.shape() {
                return Err(refuse(format!(
                    "`{name}` has the shape {:?}, but the module needs {:?}",
                    new.shape(),
                    old.shape()
                )));
            }
            Ok(new.placed_like(&old)?.cast(old.dtype()))
        });
        let values = values.collect::<Result<Vec<_>>>()?;
        found.iter().zip(values).try_for_each(|(found, value)| found.variable.assign(&value))
    }

    /// Loads the names that both the module and `state` have, and returns the others: PyTorch's `strict=False`.
    ///
    /// A tied variable is loaded from the first of its names that `state` has. A wrong shape is still an error, and then
    /// nothing has changed; remove that name from `state` to leave it out.
    fn load_state_partial(&self, state: &BTreeMap<String, Tensor>) -> Result<IncompatibleKeys> {
        partial_state::load(self, state)
    }

    /// A copy that is independent of this module, for a target network or averaged weights. The module must be `Clone`.
    ///
    /// It has its own parameters, buffers, adapters and training mode, which start as they are here. What is frozen
    /// stays frozen, and what is tied stays tied within the copy. A field that [`visit`](Self::visit) skips is only
    /// cloned. A variable behind an `Rc` or an `Arc` cannot be copied, and is an error.
    ///
    /// ```
    /// use singlet::nn::{Linear, Module};
    ///
    /// let model = Linear::new(4, 2, &singlet::Device::cpu())?;
    /// let target = model.deep_copy()?;
    /// assert!(target.weight != model.weight && model.clone().weight == model.weight);
    /// // After some training, catch up:
    /// target.load_state(&model.state())?;
    /// # Ok::<(), singlet::Error>(())
    /// ```
    fn deep_copy(&self) -> Result<Self>
    where
        Self: Clone,
    {
        copy::deep_copy(self)
    }

    /// Puts every layer that has modes, such as dropout and batch norm, in training or in evaluation. Layers start in
    /// training, and a clone shares its original's mode.
    fn set_training(&self, is_training: bool) {
        Visitor::of(self).modes.iter().for_each(|mode| mode.is_evaluating.store(!is_training, Ordering::Relaxed));
    }

    /// Converts the floating-point parameters to `dtype`. Do it before making an optimizer.
    fn cast_parameters(&self, dtype: DType) -> Result<()> {
        if !dtype.is_float() {
            return Err(Error::Setting {
                name: "dtype of parameters",
                value: dtype.to_string(),
                expected: "a floating-point type".into(),
            });
        }
        for variable in self.parameters().iter().filter(|variable| variable.value().dtype().is_float()) {
            variable.rebind(variable.value().detach().cast(dtype));
        }
        Ok(())
    }
}

/// Whether a layer is training. [`Module::set_training`] reaches it through the [`Visitor`].
#[derive(Debug, Default)]
pub(super) struct Mode {
    is_evaluating: Arc<AtomicBool>,
}

impl Mode {
    pub fn is_training(&self) -> bool {
        !self.is_evaluating.load(Ordering::Relaxed)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.is_evaluating, &other.is_evaluating)
    }

    /// Makes a new mode that starts as this one is, as its substitute.
    pub fn add_copy_to(&self, substitutes: &mut Substitutes) {
        substitutes.insert(&self.is_evaluating, Arc::new(AtomicBool::new(!self.is_training())));
    }
}

impl Clone for Mode {
    fn clone(&self) -> Self {
        Self { is_evaluating: clone_or_substitute(&self.is_evaluating) }
    }
}

/// Collects the variables of a [`Module`].
#[derive(Debug)]
pub struct Visitor {
    prefix: String,
    found: Vec<Found>,
    seen: FxHashSet<u64>,
    /// The later names of tied variables, with their ids.
    aliases: Vec<(String, u64)>,
    modes: Vec<Mode>,
    linear_layers: Vec<LinearLayer>,
}

/// What it takes to give a linear layer an adapter.
#[derive(Clone, Debug)]
pub(super) struct LinearLayer {
    pub name: String,
    pub weight: Variable,
    pub slot: AdapterSlot,
}

#[derive(Debug)]
struct Found {
    name: String,
    variable: Variable,
    is_parameter: bool,
}

impl Visitor {
    pub(super) fn of(module: &(impl Module + ?Sized)) -> Self {
        let mut visitor = Self {
            prefix: String::new(),
            found: Vec::new(),
            seen: FxHashSet::default(),
            aliases: Vec::new(),
            modes: Vec::new(),
            linear_layers: Vec::new(),
        };
        module.visit(&mut visitor);
        visitor
    }

    /// Names a variable that is learnt.
    pub fn parameter(&mut self, name: &str, variable: &Variable) {
        self.add(name, variable, true);
    }

    /// Names a variable that is saved with the module but not learnt, such as a running mean. It is frozen, so that no
    /// gradient of it counts towards a norm.
    pub fn buffer(&mut self, name: &str, variable: &Variable) {
        variable.set_trainable(false);
        self.add(name, variable, false);
    }

    /// Names a child, whose own names follow after a dot.
    pub fn module(&mut self, name: &str, child: &(impl Module + ?Sized)) {
        let outer = self.prefix.len();
        self.prefix.extend([name, "."]);
        child.visit(self);
        self.prefix.truncate(outer);
    }

    pub(super) fn mode(&mut self, mode: &Mode) {
        self.modes.push(mode.clone());
    }

    pub(super) fn linear(&mut self, weight: &Variable, slot: &AdapterSlot) {
        let name = self.prefix.trim_end_matches('.').into();
        self.linear_layers.push(LinearLayer { name, weight: weight.clone(), slot: slot.clone() });
    }

    pub(super) fn linear_layers(&self) -> &[LinearLayer] {
        &self.linear_layers
    }

    pub(super) fn is_tied(&self, variable: &Variable) -> bool {
        self.later_names(variable).next().is_some()
    }

    /// The parameters and buffers, each under its first name.
    pub(super) fn variables(&self) -> impl Iterator<Item = (&str, &Variable)> {
        self.found.iter().map(|found| (found.name.as_str(), &found.variable))
    }

    pub(super) fn later_names(&self, variable: &Variable) -> impl Iterator<Item = &str> {
        self.aliases.iter().filter(|&&(_, id)| id == variable.id()).map(|(name, _)| name.as_str())
    }

    pub(super) fn modes(&self) -> &[Mode] {
        &self.modes
    }

    fn add(&mut self, name: &str, variable: &Variable, is_parameter: bool) {
        let name = format!("{}{name}", self.prefix);
        if self.seen.insert(variable.id()) {
            self.found.push(Found { name, variable: variable.clone(), is_parameter });
        } else {
            self.aliases.push((name, variable.id()));
        }
    }
}

/// A parameter, with the name that it is visited under.
impl Module for Variable {
    fn visit(&self, visitor: &mut Visitor) {
        let dot = visitor.prefix.pop();
        visitor.parameter("", self);
        visitor.prefix.extend(dot);
    }
}

impl<M: Module, const N: usize> Module for [M; N] {
    fn visit(&self, visitor: &mut Visitor) {
        self[..].visit(visitor);
    }
}

impl<M: Module> Module for [M] {
    fn visit(&self, visitor: &mut Visitor) {
        self.iter().enumerate().for_each(|(index, child)| visitor.module(&index.to_string(), child));
    }
}

impl<M: Module> Module for Vec<M> {
    fn visit(&self, visitor: &mut Visitor) {
        self[..].visit(visitor);
    }
}

impl<M: Module> Module for Option<M> {
    fn visit(&self, visitor: &mut Visitor) {
        self.iter().for_each(|child| child.visit(visitor));
    }
}

impl<M: Module + ?Sized> Module for Box<M> {
    fn visit(&self, visitor: &mut Visitor) {
        M::visit(self, visitor);
    }
}
