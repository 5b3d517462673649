//! Conditions that only the device can test, such as an index being in range.
//!
//! Each is a flag computed by ordinary ops, and travels with every tensor that depends on it. Reading such a tensor
//! reads the flag too. Assigning it keeps the old value where the flag is raised, so a bad step never reaches a weight.

use std::sync::{Arc, OnceLock};

use singlet_ir::Node;

use super::Known;
use crate::{DType, Error, Result, Tensor};

/// Past this many, checks are merged, so that a long chain of ops does not carry an ever longer list.
const MAX_CHECKS: usize = 16;

#[derive(Clone, Default)]
pub struct Checks(Option<Arc<[Arc<Check>]>>);

struct Check {
    /// One truth value, which is true if the check failed. It has no checks of its own.
    flag: Tensor,
    error: Error,
    /// The flag, once it has been read.
    has_failed: OnceLock<bool>,
}

impl Check {
    /// Reads the flag, which has been flushed. An ordinary read would also start whatever has been recorded since.
    fn read(&self) -> Result<bool> {
        let (node, at) = (&self.flag.view.node, self.flag.layout().offset as usize);
        let executor = self.flag.device.executor();
        let download = executor.start_download(std::slice::from_ref(node), node, at..at + 1)?;
        Ok(executor.finish_download(&download)?.iter().any(|&byte| byte != 0))
    }
}

impl Checks {
    /// All the checks of these tensors.
    pub fn of<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Self {
        tensors.into_iter().fold(Self::default(), |checks, tensor| checks.and(&tensor.checks))
    }

    fn single(flag: Tensor, error: Error) -> Self {
        Self(Some(Arc::new([Arc::new(Check { flag: flag.unchecked(), error, has_failed: OnceLock::new() })])))
    }

    /// Those that are not known to have passed.
    fn open(&self) -> impl Iterator<Item = &Arc<Check>> {
        self.0.iter().flat_map(|checks| checks.iter()).filter(|check| check.has_failed.get() != Some(&false))
    }

    fn and(self, other: &Self) -> Self {
        let is_new = |check: &&Arc<Check>| !self.open().any(|known| Arc::ptr_eq(known, check));
        match other.open().filter(is_new).count() {
            0 => self,
            _ if self.open().all(|check| other.open().any(|known| Arc::ptr_eq(known, check))) => other.clone(),
            new => {
                let all = Self(Some(self.open().chain(other.open().filter(is_new)).cloned().collect()));
                if self.open().count() + new > MAX_CHECKS { all.merged().unwrap_or(all) } else { all }
            }
        }
    }

    /// The same condition as at most one check.
    pub fn merged(&self) -> Result<Self> {
        let mut open = self.open();
        let Some(first) = open.next().filter(|_| self.open().count() > 1) else { return Ok(self.clone()) };
        let flag = open.try_fold(first.flag.clone(), |any, check| any.maximum(check.flag.to_device(any.device())?))?;
        let error = match self.open().all(|check| check.error == first.error) {
            true => first.error.clone(),
            false => Error::Value {
                op: "indexing",
                reason: "an index is out of range in one of the ops that this rests on".into(),
            },
        };
        Ok(Self::single(flag, error))
    }

    /// `new` if every check passes, else `old`. The result is sound either way, so it carries only the checks of `old`.
    pub fn guard(&self, new: &Tensor, old: &Tensor) -> Result<Tensor> {
        match self.merged()?.open().next() {
            Some(check) => check.flag.to_device(old.device())?.select(old, new.unchecked()),
            None => Ok(new.unchecked()),
        }
    }

    /// The flags that [`verify`](Self::verify) will read, so that they can be flushed with other work.
    pub(super) fn flags(&self) -> impl Iterator<Item = Arc<Node>> {
        self.open().map(|check| check.flag.view.node.clone())
    }

    pub fn verify(&self) -> Result<()> {
        for check in self.open() {
            let has_failed = check.has_failed.get().copied().map_or_else(|| check.read(), Ok)?;
            if *check.has_failed.get_or_init(|| has_failed) {
                return Err(check.error.clone());
            }
        }
        Ok(())
    }
}

impl Tensor {
    pub(crate) fn checks(&self) -> &Checks {
        &self.checks
    }

    fn unchecked(&self) -> Tensor {
        Tensor { checks: Checks::default(), ..self.clone() }
    }

    /// This tensor, as one that depends on `other` too.
    pub(crate) fn with_checks_of(self, other: &Tensor) -> Tensor {
        Tensor { checks: self.checks.clone().and(&other.checks), ..self }
    }

    /// This tensor, as one that is an error to read if any of `failures` is true.
    pub(crate) fn failing_if(self, failures: &Tensor, error: Error) -> Result<Tensor> {
        if failures.is_empty() {
            return Ok(self);
        }
        let check = Checks::single(failures.unchecked().amax(.., false)?, error);
        Ok(Tensor { checks: self.checks.clone().and(&check), ..self })
    }

    /// These integers, as indices that must be below `size` and not negative, unless they equal `ignored`.
    ///
    /// Indices that came from the host are checked at once. Others are checked on the device.
    pub(crate) fn checked_indices(&self, op: &'static str, size: usize, ignored: Option<i32>) -> Result<Tensor> {
        if self.dtype() != DType::I32 {
            return Err(Tensor::refuse(op, &[self], "indices are integers"));
        }
        let out_of_range =
            |what: String| Error::Value { op, reason: format!("{what} is out of range for an axis of size {size}") };
        if let Known::Range(least, greatest) = self.known {
            let mut wrong =
                [least, greatest].into_iter().filter(|&index| !(0..size as i32).contains(&index)).peekable();
            if wrong.peek().is_none() {
                return Ok(self.clone());
            }
            if let Some(index) =
                wrong.find(|&index| Some(index) != ignored).filter(|_| self.layout().covers(self.view.node.len))
            {
                return Err(out_of_range(format!("the index {index}")));
            }
        }
        let outside = self.lt(0)?.maximum(self.ge(size as i32)?)?;
        let failures = ignored.map_or(Ok(outside.clone()), |ignored| outside.minimum(self.ne(ignored)?))?;
        self.clone().failing_if(&failures, out_of_range("an index".into()))
    }
}
