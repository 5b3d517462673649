//! Conditions that only the device can test, such as an index being in range.
//!
//! Each is a flag computed by ordinary ops, and travels with every tensor that depends on it. Reading such a tensor
//! reads the flag too. Assigning it keeps the old value where the flag is raised, so a bad step never reaches a weight.
//!
//! A *gate* is a check that only holds back assignments: gradients that overflowed can still be read.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use singlet_ir::Node;

use super::Known;
use crate::replay::log;
use crate::{DType, Device, Error, Result, Tensor};

/// Past this many, checks are merged, so that a long chain of ops does not carry an ever longer list.
const MAX_CHECKS: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Checks(Option<Arc<[Arc<Check>]>>);

#[derive(Debug)]
struct Check {
    /// One truth value, which is true if the check failed. It has no checks of its own.
    flag: Tensor,
    /// What a read gives if the check failed. `None` for a gate.
    error: Option<Error>,
    /// The flag, once it has been read.
    has_failed: OnceLock<bool>,
    /// When it was made and, for a gate, when the program learned how its step went. See [`now`].
    made_at: u64,
    ended_at: OnceLock<u64>,
}

/// A number that is greater at each call.
fn now() -> u64 {
    static CLOCK: AtomicU64 = AtomicU64::new(0);
    CLOCK.fetch_add(1, Ordering::Relaxed)
}

impl Check {
    fn is_gate(&self) -> bool {
        self.error.is_none()
    }

    /// Whether both are gates, and the step of this one was over before the other's began. A running mean of gradients
    /// must not bring along the gate of one bad step, and so hold back every later one.
    fn is_superseded_by(&self, other: &Self) -> bool {
        other.is_gate() && self.ended_at.get().is_some_and(|&ended_at| ended_at < other.made_at)
    }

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

    /// A gate that holds back assignments if any of `failures` is true.
    pub fn gate(failures: &Tensor) -> Result<Self> {
        Ok(Self::single(failures.unchecked().amax(.., false)?, None))
    }

    /// Notes that the program has learned whether this gate let its step pass.
    pub fn end_step(&self) {
        self.open().for_each(|gate| _ = gate.ended_at.set(now()));
    }

    pub fn single(flag: Tensor, error: Option<Error>) -> Self {
        let check = Check {
            flag: flag.unchecked(),
            error,
            has_failed: OnceLock::new(),
            made_at: now(),
            ended_at: OnceLock::new(),
        };
        Self(Some(Arc::new([Arc::new(check)])))
    }

    fn filtered(&self, keeps: impl Fn(&Check) -> bool) -> Self {
        let kept: Arc<[_]> = self.open().filter(|check| keeps(check)).cloned().collect();
        Self((!kept.is_empty()).then_some(kept))
    }

    /// Whether none can fail.
    pub fn are_clear(&self) -> bool {
        self.open().next().is_none()
    }

    /// `None` if there is a gate among them.
    pub fn flags_and_errors(&self) -> Option<Vec<(Tensor, Error)>> {
        self.open().map(|check| Some((check.flag.clone(), check.error.clone()?))).collect()
    }

    /// Those that are an error to fail.
    pub fn without_gates(&self) -> Self {
        self.filtered(|check| !check.is_gate())
    }

    /// Those that are not known to have passed.
    fn open(&self) -> impl Iterator<Item = &Arc<Check>> {
        self.0.iter().flat_map(|checks| checks.iter()).filter(|check| check.has_failed.get() != Some(&false))
    }

    /// Both sets of checks.
    pub fn and(self, other: &Self) -> Self {
        let is_new = |check: &&Arc<Check>| !self.open().any(|known| Arc::ptr_eq(known, check));
        match other.open().filter(is_new).count() {
            0 => self,
            _ if self.open().all(|check| other.open().any(|known| Arc::ptr_eq(known, check))) => other.clone(),
            _ => {
                let all = Self(Some(self.open().chain(other.open().filter(is_new)).cloned().collect()));
                let all = all.filtered(|check| !all.open().any(|other| check.is_superseded_by(other)));
                if all.open().count() > MAX_CHECKS { all.shortened().unwrap_or(all) } else { all }
            }
        }
    }

    /// The same conditions as at most one gate and one other check.
    fn shortened(&self) -> Result<Self> {
        Ok(self.without_gates().merged()?.and(&self.filtered(Check::is_gate).merged()?))
    }

    /// At most one check, which fails if any of these does.
    pub fn merged(&self) -> Result<Self> {
        let mut open = self.open();
        let Some(first) = open.next().filter(|_| self.open().count() > 1) else { return Ok(self.clone()) };
        let flag = open.try_fold(first.flag.clone(), |any, check| any.maximum(check.flag.to_device(any.device())?))?;
        let error = match self.open().all(|check| check.error == first.error) {
            true => first.error.clone(),
            false => Some(Error::Value {
                op: "indexing",
                reason: "an index or another value is out of range in one of the ops that this rests on".into(),
            }),
        };
        Ok(Self::single(flag, error))
    }

    /// `new` if every check passes, else `old`. The result is sound either way, so it carries only the checks of `old`.
    pub fn guard(&self, new: &Tensor, old: &Tensor) -> Result<Tensor> {
        self.flag(old.device())?
            .map_or_else(|| Ok(new.unchecked()), |has_failed| has_failed.select(old, new.unchecked()))
    }

    /// One truth value on `device`, which is true if any check fails. `None` if none can.
    pub fn flag(&self, device: &Device) -> Result<Option<Tensor>> {
        self.merged()?.open().next().map(|check| check.flag.to_device(device)).transpose()
    }

    /// The flags that [`verify`](Self::verify) will read, so that they can be flushed with other work.
    pub(super) fn flags(&self) -> impl Iterator<Item = Arc<Node>> {
        self.open().filter(|check| !check.is_gate()).map(|check| check.flag.view.node.clone())
    }

    pub fn verify(&self) -> Result<()> {
        for check in self.open() {
            let Some(error) = &check.error else { continue };
            let has_failed = check.has_failed.get().copied().map_or_else(|| check.read(), Ok)?;
            if *check.has_failed.get_or_init(|| has_failed) {
                return Err(error.clone());
            }
        }
        Ok(())
    }
}

impl Tensor {
    pub(crate) fn checks(&self) -> &Checks {
        &self.checks
    }

    pub(crate) fn unchecked(&self) -> Tensor {
        Tensor { checks: Checks::default(), ..self.clone() }
    }

    /// This tensor, as one that depends on `other` too.
    pub(crate) fn with_checks_of(self, other: &Tensor) -> Tensor {
        self.with_checks(&other.checks)
    }

    /// This tensor, as one that depends on these checks too.
    pub(crate) fn with_checks(self, checks: &Checks) -> Tensor {
        Tensor { checks: self.checks.clone().and(checks), ..self }
    }

    /// This tensor, as one whose assignment no gate holds back.
    pub(crate) fn without_gates(self) -> Tensor {
        Tensor { checks: self.checks.without_gates(), ..self }
    }

    /// This tensor, as one that is an error to read if any of `failures` is true.
    pub(crate) fn failing_if(self, failures: &Tensor, error: Error) -> Result<Tensor> {
        if failures.is_empty() {
            return Ok(self);
        }
        let check = Checks::single(failures.unchecked().amax(.., false)?, Some(error));
        Ok(self.with_checks(&check))
    }

    /// Whether the host knows these to be integers from 0 up to, but not including, `size`.
    pub(crate) fn is_known_to_index(&self, size: usize) -> bool {
        matches!(self.known, Known::Range(least, greatest) if least >= 0 && (greatest as usize) < size)
    }

    /// These integers, as indices that must be below `size` and not negative, unless they equal `ignored`.
    ///
    /// Indices that came from the host are checked at once. Others are checked on the device.
    pub(crate) fn checked_indices(&self, op: &'static str, size: usize, ignored: Option<i32>) -> Result<Tensor> {
        if self.dtype() != DType::I32 {
            return Err(Tensor::refuse(op, &[self], "indices must be integers"));
        }
        let out_of_range =
            |what: String| Error::Value { op, reason: format!("{what} is out of range for an axis of size {size}") };
        if self.is_known_to_index(size) {
            log::note(|log| log.bounds.push((self.view.node.id, size)));
            return Ok(self.clone());
        }
        if let Known::Range(least, greatest) = self.known {
            let mut wrong = [least, greatest].into_iter().filter(|&index| !(0..size as i32).contains(&index));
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
