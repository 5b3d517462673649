//! [`Module::load_state_partial`].

use std::collections::{BTreeMap, BTreeSet};

use super::{Module, Visitor};
use crate::{Result, Tensor};

/// The names that [`Module::load_state_partial`] could not match.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct IncompatibleKeys {
    /// The module's parameters and buffers that the state lacks, in the module's order. They keep their values.
    pub missing: Vec<String>,
    /// The state's names that the module lacks, in alphabetical order.
    pub unexpected: Vec<String>,
}

pub(super) fn load(module: &(impl Module + ?Sized), given: &BTreeMap<String, Tensor>) -> Result<IncompatibleKeys> {
    let visitor = Visitor::of(module);
    let (mut whole, mut missing) = (BTreeMap::new(), Vec::new());
    let mut unexpected: BTreeSet<&str> = given.keys().map(String::as_str).collect();
    for (name, variable) in visitor.variables() {
        let mut value = None;
        for name in std::iter::once(name).chain(visitor.later_names(variable)) {
            unexpected.remove(name);
            value = value.or(given.get(name));
        }
        if value.is_none() {
            missing.push(name.to_owned());
        }
        whole.insert(name.to_owned(), value.map_or_else(|| variable.value().detach(), Tensor::clone));
    }
    module.load_state(&whole)?;
    Ok(IncompatibleKeys { missing, unexpected: unexpected.into_iter().map(str::to_owned).collect() })
}
