//! The [`Backend`] itself: buffers, and the checks that come before a kernel runs.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use pulp::Arch;
use singlet_ir::composite::Operands;
use singlet_ir::{Composite, DType, Error, Result, Target, host_vec};
use singlet_plan::attention::Flash;
use singlet_plan::lines::LinePass;
use singlet_plan::{Arguments, Backend, Binding, Buffer, Family, Instruction, Kernel, Prepared, Unsupported};
use smallvec::SmallVec;

use crate::claims::{Arrays, Claim};
use crate::compile::compile;
use crate::indexed::Lookup;
use crate::launch::Launch;
use crate::matmul::Matmul;
use crate::memory::{Memory, View};
use crate::overlap::Footprint;
use crate::program::Program;

const NAME: &str = "CPU";

/// Temporaries up to this size are kept, since fresh pages cost more than the work that is done in them.
const KEPT_TEMPORARY_BYTES: usize = 128 << 20;

/// The host's processor, which runs every kernel in every dtype.
///
/// Large kernels are shared among as many threads as the current rayon pool has. Results do not depend on their number.
pub struct Cpu {
    target: Target,
    arch: Arch,
    temporaries: Mutex<Vec<Memory>>,
}

/// A kernel that is ready to launch.
struct Compiled {
    work: Work,
    bindings: Vec<Binding>,
    /// For each operand in memory: its binding, and the addresses that it reaches when its first is 0.
    reaches: Vec<Option<(usize, Range<isize>)>>,
    /// `None` if its outer points may write over each other.
    writes: Option<Vec<Footprint>>,
    scalars: usize,
}

enum Work {
    Program(Program),
    Matmul(Box<Matmul>),
    Lookup(Lookup),
    Attention(Flash, Box<Kernel>),
    Lines(LinePass, Box<Kernel>),
}

impl Default for Cpu {
    fn default() -> Self {
        Self::with_target(Target::cpu())
    }
}

impl Cpu {
    /// One that follows the schedule of another device.
    pub fn with_target(target: Target) -> Self {
        Self { target, arch: Arch::default(), temporaries: Mutex::default() }
    }

    /// Uses the widest vector instructions that the processor has.
    pub fn new() -> Self {
        Self::default()
    }

    /// A claim's operands, of which the inputs have offsets. `None` if an output is in the buffer of another operand.
    fn arrays<'a>(
        &self,
        locked: &'a mut [MutexGuard<'_, Memory>],
        places: &[usize],
        offsets: &[isize],
    ) -> Option<Arrays<'a>> {
        let (inputs, outputs) = places.split_at_checked(offsets.len())?;
        let mut unused: PerBuffer<_> = locked.iter_mut().map(|memory| Some(memory.bytes())).collect();
        let outputs = outputs.iter().map(|&place| unused[place].take()).collect::<Option<_>>()?;
        let readable: PerBuffer<Option<&[u8]>> = unused.into_iter().map(|bytes| Some(&*bytes?)).collect();
        let inputs = inputs.iter().zip(offsets).map(|(&place, &offset)| Some((readable[place]?, offset)));
        Some(Arrays { arch: self.arch, inputs: inputs.collect::<Option<_>>()?, outputs })
    }

    fn multiply(&self, matmul: &Matmul, launch: &Launch<'_>) -> Result<()> {
        if matmul.temporaries.is_empty() {
            matmul.run(self.arch, launch, &mut []);
            return Ok(());
        }
        // Taken out rather than locked, so that launches from several threads do not wait for each other.
        let mut temporaries = std::mem::take(&mut *self.temporaries.lock());
        grow(&mut temporaries, &matmul.temporaries)?;
        matmul.run(self.arch, launch, &mut temporaries[..matmul.temporaries.len()]);
        *self.temporaries.lock() = temporaries;
        Ok(())
    }
}

/// Makes the first of `temporaries` at least as large as `sizes` says.
fn grow(temporaries: &mut Vec<Memory>, sizes: &[usize]) -> Result<()> {
    for (index, &bytes) in sizes.iter().enumerate() {
        if temporaries.get(index).is_some_and(|memory| memory.len() >= bytes) {
            continue;
        }
        if index < temporaries.len() {
            temporaries.remove(index);
        }
        let failure = || Error::OutOfMemory { device: NAME.into(), requested: bytes, held: 0, limit: None };
        temporaries.insert(index, Memory::new(bytes).ok_or_else(failure)?);
    }
    Ok(())
}

impl Backend for Cpu {
    fn name(&self) -> &str {
        NAME
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn holds(&self, _: DType) -> bool {
        true
    }

    fn claim(&self, composite: &Composite, inputs: Operands<'_>) -> Option<Prepared> {
        Some(Arc::new(Claim::of(composite, inputs).filter(|_| !self.target.is_hardware())?))
    }

    fn prepare(&self, kernel: &Kernel) -> Result<Result<Prepared, Unsupported>> {
        let is_writable =
            |operand: usize| kernel.operands[operand].binding.is_some_and(|b| kernel.bindings[b].writable);
        let indexed_out = match kernel.family {
            Family::Gather(operands) | Family::ScatterAdd(operands) => Some(operands.out),
            _ => None,
        };
        if !kernel.stores.iter().map(|store| store.operand).chain(indexed_out).all(is_writable) {
            return Err(fault("a kernel stores to a binding that is not writable"));
        }
        Ok(Compiled::new(kernel).map(|compiled| Arc::new(compiled) as Prepared))
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Buffer>> {
        Ok(Memory::new(bytes).map(|memory| Arc::new(Mutex::new(memory)) as Buffer))
    }

    fn reserve_workspace(&self, kernel: &Prepared) -> Result<()> {
        match kernel.downcast_ref() {
            Some(Compiled { work: Work::Matmul(matmul), .. }) => {
                grow(&mut self.temporaries.lock(), &matmul.temporaries)
            }
            _ => Ok(()),
        }
    }

    fn trim_workspace(&self) {
        self.temporaries.lock().retain(|memory| memory.len() <= KEPT_TEMPORARY_BYTES);
    }

    fn write(&self, buffer: &Buffer, data: &[u8]) -> Result<()> {
        part_of(&mut memory_of(buffer)?.lock(), 0..data.len())?.copy_from_slice(data);
        Ok(())
    }

    fn read(&self, buffer: &Buffer, bytes: Range<usize>) -> Result<Vec<u8>> {
        let mut data = host_vec(bytes.len())?;
        data.extend_from_slice(part_of(&mut memory_of(buffer)?.lock(), bytes)?);
        Ok(data)
    }

    fn copy(&self, from: &Buffer, to: &Buffer, bytes: usize) -> Result<()> {
        let (mut locked, places) = lock_all(&[from, to])?;
        locked.iter_mut().try_for_each(|memory| part_of(memory, 0..bytes).map(drop))?;
        if let Ok([from, to]) = locked.get_disjoint_mut([places[0], places[1]]) {
            to.bytes()[..bytes].copy_from_slice(&from.bytes()[..bytes]);
        }
        Ok(())
    }

    fn launch(&self, kernel: &Prepared, arguments: &Arguments<'_>) -> Result<()> {
        let &Arguments { buffers, offsets, scalars } = arguments;
        let (mut locked, places) = lock_all(buffers)?;
        if let Some(claim) = kernel.downcast_ref::<Claim>() {
            let arrays =
                self.arrays(&mut locked, &places, offsets).filter(|arrays| arrays.inputs.len() == claim.inputs);
            return (claim.run)(arrays.ok_or_else(|| fault("a launch's arguments do not match its kernel"))?);
        }
        let views: PerBuffer<View<'_>> = locked.iter_mut().map(|memory| memory.view()).collect();
        let buffers: PerBuffer<View<'_>> = places.iter().map(|&place| views[place]).collect();
        let mut launch = Launch { buffers: &buffers, offsets, scalars, points_are_independent: false };
        let kernel: &Compiled = kernel.downcast_ref().ok_or_else(|| fault("a kernel belongs to another device"))?;
        kernel.check(&launch)?;
        launch.points_are_independent =
            kernel.writes.as_ref().is_some_and(|writes| writes.iter().all(|footprint| footprint.keeps_apart(offsets)));
        match &kernel.work {
            Work::Program(program) => program.run(self.arch, &launch),
            Work::Lookup(lookup) => lookup.run(self.arch, &launch),
            Work::Attention(flash, kernel) => crate::attention::run(*flash, kernel, &launch),
            Work::Lines(pass, kernel) => crate::lines::run(*pass, kernel, &launch),
            Work::Matmul(matmul) => self.multiply(matmul, &launch)?,
        }
        Ok(())
    }
}

impl Compiled {
    fn new(kernel: &Kernel) -> Result<Self, Unsupported> {
        let work = match kernel.family {
            Family::Map | Family::Rows { .. } => Work::Program(compile(kernel)?),
            Family::Matmul { lhs, axes, .. } => Work::Matmul(Box::new(Matmul::new(kernel, lhs, axes)?)),
            Family::Gather(operands) | Family::ScatterAdd(operands) => Work::Lookup(Lookup::new(kernel, operands)?),
            Family::Attention(flash) => Work::Attention(flash, Box::new(kernel.clone())),
            Family::Lines(pass) => Work::Lines(pass, Box::new(kernel.clone())),
        };
        let reach = |operand: usize| {
            let binding = kernel.operands[operand].binding.filter(|_| !kernel.overreaches(operand))?;
            Some((binding, kernel.layout_of(operand, 0).span()))
        };
        let scalars = kernel.program.iter().map(|value| match value.instruction {
            Instruction::Scalar(index) => index + 1,
            _ => 0,
        });
        Ok(Self {
            work,
            bindings: kernel.bindings.clone(),
            reaches: (0..kernel.operands.len()).map(reach).collect(),
            writes: Footprint::of_writes(kernel),
            scalars: scalars.max().unwrap_or(0),
        })
    }

    /// Refuses a launch that would leave its buffers, or write one that it takes for constant.
    fn check(&self, launch: &Launch<'_>) -> Result<()> {
        let Launch { buffers, offsets, scalars, .. } = *launch;
        if buffers.len() != self.bindings.len() || offsets.len() != self.reaches.len() || scalars.len() < self.scalars {
            return Err(fault("a launch's arguments do not match its kernel"));
        }
        for (binding, &memory) in self.bindings.iter().zip(buffers) {
            if binding.writable && buffers.iter().filter(|other| other.is_same(memory)).count() > 1 {
                return Err(fault("a launch binds a writable buffer twice"));
            }
        }
        for (reach, offset) in self.reaches.iter().zip(offsets) {
            let Some((binding, reach)) = reach else { continue };
            let (start, end) = (offset.saturating_add(reach.start), offset.saturating_add(reach.end));
            let (dtype, bytes) = (self.bindings[*binding].dtype, buffers[*binding].len());
            if start < 0 || (end as usize).saturating_mul(dtype.bytes()) > bytes {
                return Err(fault(format!(
                    "a kernel addresses {dtype} elements {start}..{end} of a buffer of {bytes} bytes"
                )));
            }
        }
        Ok(())
    }
}

fn memory_of(buffer: &Buffer) -> Result<&Mutex<Memory>> {
    buffer.downcast_ref().ok_or_else(|| fault("a buffer belongs to another device"))
}

type PerBuffer<T> = SmallVec<[T; 16]>;

/// Locks each distinct buffer, and says where among those each of `buffers` is.
fn lock_all<'a>(buffers: &[&'a Buffer]) -> Result<(PerBuffer<MutexGuard<'a, Memory>>, PerBuffer<usize>)> {
    let address = |buffer: &&Buffer| Arc::as_ptr(buffer).addr();
    // Every call locks in the order of the addresses, so no two can wait for each other.
    let mut distinct = PerBuffer::from_slice(buffers);
    distinct.sort_unstable_by_key(address);
    distinct.dedup_by_key(|buffer| address(buffer));
    let places =
        buffers.iter().map(|buffer| distinct.partition_point(|other| address(other) < address(buffer))).collect();
    let locked = distinct.iter().map(|&buffer| Ok(memory_of(buffer)?.lock())).collect::<Result<_>>()?;
    Ok((locked, places))
}

fn part_of(memory: &mut Memory, bytes: Range<usize>) -> Result<&mut [u8]> {
    let len = memory.len();
    memory.bytes().get_mut(bytes.clone()).ok_or_else(|| fault(format!("bytes {bytes:?} are not in a buffer of {len}")))
}

/// A call that breaks the contract of [`Backend`].
#[cold]
fn fault(reason: impl Into<String>) -> Error {
    Error::Driver { device: NAME.into(), reason: reason.into() }
}
