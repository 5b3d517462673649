//! Lets an ordinary `clone` make a deep copy.
//!
//! A module holds its variables, modes and adapters through `Arc`s, often in private fields that only its own `Clone`
//! can reach. While substitutes are in force on a thread, cloning such a handle gives its substitute. Two handles to one
//! thing get the same substitute, so what was tied stays tied.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::scope::with_setting;

thread_local! {
    /// Keeps an ordinary clone cheap, and possible while the thread's other locals are being dropped.
    static IS_IN_FORCE: Cell<bool> = const { Cell::new(false) };
    static CURRENT: RefCell<Substitutes> = RefCell::default();
}

type Handle = Arc<dyn Any + Send + Sync>;

/// By the original's address: the original, which keeps that address from being reused, and its substitute.
#[derive(Default)]
pub struct Substitutes(FxHashMap<usize, (Handle, Handle)>);

impl Substitutes {
    pub fn insert<T: Any + Send + Sync>(&mut self, original: &Arc<T>, substitute: Arc<T>) {
        self.0.insert(Arc::as_ptr(original).addr(), (original.clone(), substitute));
    }

    /// Runs `work` with these in force on this thread.
    pub fn apply<T>(&mut self, work: impl FnOnce() -> T) -> T {
        struct SwapBack<'a>(&'a mut Substitutes);

        impl Drop for SwapBack<'_> {
            fn drop(&mut self) {
                CURRENT.with_borrow_mut(|current| std::mem::swap(current, self.0));
            }
        }

        CURRENT.with_borrow_mut(|current| std::mem::swap(current, self));
        let _swap_back = SwapBack(self);
        with_setting(&IS_IN_FORCE, true, work)
    }
}

/// Another handle to the same thing, or to its substitute if one is in force.
pub fn clone_or_substitute<T: Any + Send + Sync>(handle: &Arc<T>) -> Arc<T> {
    if IS_IN_FORCE.get()
        && let Some((_, substitute)) =
            CURRENT.with_borrow(|current| current.0.get(&Arc::as_ptr(handle).addr()).cloned())
    {
        return substitute.downcast().expect("a substitute has its original's type");
    }
    handle.clone()
}
