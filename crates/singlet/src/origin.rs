//! The op on whose behalf this thread is recording primitives, for errors that are found among those.

use std::cell::Cell;

thread_local! {
    static CURRENT: Cell<Option<Origin>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
pub struct Origin {
    pub op: &'static str,
    /// It is the op's gradient that is being recorded.
    pub is_backward: bool,
}

/// Restores the origin from before it when it is dropped.
#[must_use]
pub struct Scope(Option<Origin>);

impl Origin {
    pub fn current() -> Option<Self> {
        CURRENT.get()
    }

    /// Ops are written in terms of others, so the outermost one keeps the name.
    pub fn forward(op: &'static str) -> Scope {
        Scope(CURRENT.replace(CURRENT.get().or(Some(Self { op, is_backward: false }))))
    }

    pub fn backward(op: &'static str) -> Scope {
        Scope(CURRENT.replace(Some(Self { op, is_backward: true })))
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}
