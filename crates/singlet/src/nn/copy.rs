//! [`Module::deep_copy`].

use rustc_hash::FxHashSet;

use super::{Module, Visitor, require};
use crate::Result;
use crate::substitution::Substitutes;

pub(super) fn deep_copy<M: Module + Clone>(module: &M) -> Result<M> {
    let original = Visitor::of(module);
    let mut substitutes = Substitutes::default();
    for (_, variable) in original.variables() {
        variable.add_copy_to(&mut substitutes);
    }
    for mode in original.modes() {
        mode.add_copy_to(&mut substitutes);
    }
    // Adapters go last, since their copies hold the copies of their variables.
    for layer in original.linear_layers() {
        layer.slot.add_copy_to(&mut substitutes);
    }
    let copy = substitutes.apply(|| module.clone());

    // Cloning an `Arc` does not clone what it points to, so no substitute gets behind one.
    let require_own = |is_own: bool, what: &str| {
        require("deep_copy", is_own, || {
            format!("the copy would share {what} with the original\nhelp: hold it directly, not in an `Rc` or an `Arc`")
        })
    };
    let copied = Visitor::of(&copy);
    let ids: FxHashSet<u64> = original.variables().map(|(_, variable)| variable.id()).collect();
    for (name, variable) in copied.variables() {
        require_own(!ids.contains(&variable.id()), &format!("`{name}`"))?;
    }
    let shares_a_mode = copied.modes().iter().zip(original.modes()).any(|(copy, original)| copy.is_same(original));
    require_own(!shares_a_mode, "a layer's training mode")?;
    Ok(copy)
}
