//! The [`Backend`] itself: buffers, and the checks that come before a kernel runs.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use pulp::Arch;
use singlet_ir::{DType, Error, Result, host_vec};
use singlet_plan::{Arguments, Backend, Binding, Buffer, Family, Instruction, Kernel, Limits, Prepared, Unsupported};
use smallvec::SmallVec;

use crate::Launch;
use crate::compile::compile;
use crate::indexed::Lookup;
use crate::matmul::Matmul;
use crate::memory::Memory;
use crate::program::Program;

const NAME: &str = "CPU";

/// Temporaries up to this size are kept, since fresh pages cost more than the work that is done in them.
const KEPT_TEMPORARY_BYTES: usize = 128 << 20;

/// The host's processor, which runs every kernel in every dtype.
///
/// Large kernels are shared among as many threads as the current rayon pool has. Results do not depend on their number.
#[derive(Default)]
pub struct Cpu {
    arch: Arch,
    temporaries: Mutex<Vec<Memory>>,
}

/// A kernel that is ready to launch.
struct Compiled {
    work: Work,
    bindings: Vec<Binding>,
    /// For each operand in memory: its binding, and the addresses that it reaches when its first is 0.
    reaches: Vec<Option<(usize, Range<isize>)>>,
    scalars: usize,
}

enum Work {
    Program(Program),
    Matmul(Box<Matmul>),
    Lookup(Lookup),
}

impl Cpu {
    /// Uses the widest vector instructions that the processor has.
    pub fn new() -> Self {
        Self::default()
    }

    fn multiply(&self, matmul: &Matmul, launch: &Launch<'_>) -> Result<()> {
        if matmul.temporaries.is_empty() {
            matmul.run(self.arch, launch, &[]);
            return Ok(());
        }
        // Taken out rather than locked, so that launches from several threads do not wait for each other.
        let kept = || self.temporaries.lock().unwrap_or_else(PoisonError::into_inner);
        let mut temporaries = std::mem::take(&mut *kept());
        for (index, &bytes) in matmul.temporaries.iter().enumerate() {
            if temporaries.get(index).is_none_or(|memory| memory.len() < bytes) {
                temporaries.truncate(index);
                let failure = || Error::OutOfMemory { device: NAME.into(), requested: bytes, held: 0, limit: None };
                temporaries.push(Memory::new(bytes).ok_or_else(failure)?);
            }
        }
        matmul.run(self.arch, launch, &temporaries[..matmul.temporaries.len()]);
        temporaries.retain(|memory| memory.len() <= KEPT_TEMPORARY_BYTES);
        *kept() = temporaries;
        Ok(())
    }
}

impl Backend for Cpu {
    fn name(&self) -> &str {
        NAME
    }

    fn limits(&self) -> Limits {
        Limits::NONE
    }

    fn holds(&self, _: DType) -> bool {
        true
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
        Ok(Compiled::new(kernel).map(|compiled| Box::new(compiled) as Prepared))
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Buffer>> {
        Ok(Memory::new(bytes).map(|memory| Arc::new(memory) as Buffer))
    }

    fn write(&self, buffer: &Buffer, data: &[u8]) -> Result<()> {
        memory_holding(buffer, &(0..data.len()))?.fill(data);
        Ok(())
    }

    fn read(&self, buffer: &Buffer, bytes: Range<usize>) -> Result<Vec<u8>> {
        let mut data = host_vec(bytes.len())?;
        data.extend_from_slice(&memory_holding(buffer, &bytes)?.frozen()[bytes]);
        Ok(data)
    }

    fn copy(&self, from: &Buffer, to: &Buffer, bytes: usize) -> Result<()> {
        let (from, to) = (memory_holding(from, &(0..bytes))?, memory_holding(to, &(0..bytes))?);
        if !std::ptr::eq(from, to) {
            to.fill(&from.frozen()[..bytes]);
        }
        Ok(())
    }

    fn launch(&self, kernel: &Prepared, arguments: &Arguments<'_>) -> Result<()> {
        let kernel: &Compiled = kernel.downcast_ref().ok_or_else(|| fault("a kernel belongs to another device"))?;
        let mut buffers = SmallVec::<[_; 16]>::new();
        for buffer in arguments.buffers {
            buffers.push(memory_of(buffer)?);
        }
        let launch = Launch { buffers: &buffers, offsets: arguments.offsets, scalars: arguments.scalars };
        kernel.check(&launch)?;
        match &kernel.work {
            Work::Program(program) => program.run(self.arch, &launch),
            Work::Lookup(lookup) => lookup.run(self.arch, &launch),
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
        };
        let reach = |operand: usize| Some((kernel.operands[operand].binding?, kernel.layout_of(operand, 0).span()));
        let scalars = kernel.program.iter().map(|value| match value.instruction {
            Instruction::Scalar(index) => index + 1,
            _ => 0,
        });
        Ok(Self {
            work,
            bindings: kernel.bindings.clone(),
            reaches: (0..kernel.operands.len()).map(reach).collect(),
            scalars: scalars.max().unwrap_or(0),
        })
    }

    /// Refuses a launch that would leave its buffers, or write one that it takes for constant.
    fn check(&self, launch: &Launch<'_>) -> Result<()> {
        let Launch { buffers, offsets, scalars } = *launch;
        if buffers.len() != self.bindings.len() || offsets.len() != self.reaches.len() || scalars.len() < self.scalars {
            return Err(fault("a launch's arguments do not match its kernel"));
        }
        for (binding, &memory) in self.bindings.iter().zip(buffers) {
            if binding.writable && buffers.iter().filter(|&&other| std::ptr::eq(other, memory)).count() > 1 {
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

fn memory_of(buffer: &Buffer) -> Result<&Memory> {
    buffer.downcast_ref().ok_or_else(|| fault("a buffer belongs to another device"))
}

fn memory_holding<'a>(buffer: &'a Buffer, bytes: &Range<usize>) -> Result<&'a Memory> {
    let memory = memory_of(buffer)?;
    if bytes.start > bytes.end || bytes.end > memory.len() {
        return Err(fault(format!("bytes {bytes:?} are not in a buffer of {}", memory.len())));
    }
    Ok(memory)
}

/// A call that breaks the contract of [`Backend`].
#[cold]
fn fault(reason: impl Into<String>) -> Error {
    Error::Driver { device: NAME.into(), reason: reason.into() }
}
