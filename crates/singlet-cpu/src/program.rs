//! A map or a row kernel as steps over registers, and the interpreter that runs them.
//!
//! Each step is a vectorised loop over a whole tile, so choosing the next step costs little for each element, and the
//! values in between never leave the cache.

use std::cell::RefCell;

use bytemuck::{bytes_of, cast_slice_mut};
use pulp::Arch;
use singlet_ir::{Arithmetic, DType};

use crate::access::Access;
use crate::launch::Launch;
use crate::simd::Function;
use crate::threads::Tasks;
use crate::tiling::Tiling;
use crate::walk::{Points, Walk};

/// The boundary on which each register starts.
pub const REGISTER_ALIGNMENT: usize = 64;

/// How often a value changes, which is how many elements its register has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// One element for the whole launch.
    Launch,
    /// One for each row of the tile.
    Row,
    /// One for each element of the tile.
    Element,
}

/// Where a value is held.
#[derive(Clone, Copy, Debug)]
pub struct Register {
    pub place: Place,
    pub level: Level,
    pub element_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Place {
    /// At this byte of the thread's scratch memory.
    Scratch(usize),
    /// Where it lies in a dense operand, which nothing writes.
    Operand { operand: usize, binding: usize },
}

/// An operand that is copied to or from a register.
pub struct Strided {
    pub operand: usize,
    pub binding: Option<usize>,
    pub dtype: DType,
    pub walk: Walk,
    pub is_clamped: bool,
}

/// One loop. Its registers are indices into [`Program::registers`].
pub struct Step {
    pub action: Action,
    /// What the step writes, or for a store what it reads.
    pub register: usize,
    pub inputs: Vec<usize>,
}

pub enum Action {
    Scalar(usize, Arithmetic),
    Load(Strided),
    Apply(Function),
    Store(Strided),
}

/// Steps that run once for a band of rows, and then steps that run for each of its tiles.
#[derive(Default)]
pub struct Stage {
    pub per_band: Vec<Step>,
    pub per_tile: Vec<Step>,
}

pub struct Program {
    pub tiling: Tiling,
    pub registers: Vec<Register>,
    /// Run once by each thread.
    pub prologue: Vec<Step>,
    pub stages: Vec<Stage>,
    pub scratch_bytes: usize,
    /// Roughly what a launch takes on one thread.
    pub cycles: f32,
}

thread_local! {
    static SCRATCH: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

impl Program {
    pub fn run(&self, arch: Arch, launch: &Launch<'_>) {
        let worker = |launch: &Launch<'_>, bands: &Tasks| {
            SCRATCH.with_borrow_mut(|words| {
                let scratch = aligned(words, self.scratch_bytes);
                let mut interpreter =
                    Interpreter { arch, launch, program: self, scratch, points: [Points::range(0, 1); 3] };
                interpreter.run(&self.prologue);
                bands.take().flatten().for_each(|band| interpreter.run_band(band));
            });
        };
        // SAFETY: a task is one band of rows, which are outer points, and its steps load and store only at those.
        unsafe { launch.share(self.tiling.bands(), self.cycles, worker) };
    }
}

fn aligned(words: &mut Vec<u64>, bytes: usize) -> &mut [u8] {
    words.resize(words.len().max((bytes + REGISTER_ALIGNMENT).div_ceil(size_of::<u64>())), 0);
    let padding = words.as_ptr().addr().wrapping_neg() % REGISTER_ALIGNMENT;
    &mut cast_slice_mut(words)[padding..]
}

struct Interpreter<'a> {
    arch: Arch,
    launch: &'a Launch<'a>,
    program: &'a Program,
    scratch: &'a mut [u8],
    /// The current points at each [`Level`].
    points: [Points; 3],
}

impl Interpreter<'_> {
    fn run_band(&mut self, band: usize) {
        let Program { tiling, stages, .. } = self.program;
        let band = tiling.band(band);
        self.points[Level::Row as usize] = band;
        for stage in stages {
            self.run(&stage.per_band);
            let mut column = 0;
            while column < tiling.columns && !stage.per_tile.is_empty() {
                self.points[Level::Element as usize] = tiling.tile(band, column);
                self.run(&stage.per_tile);
                column += tiling.tile_columns;
            }
        }
    }

    fn run(&mut self, steps: &[Step]) {
        let Self { arch, launch, program, ref points, .. } = *self;
        let bytes_in = |register: &Register| points[register.level as usize].count() * register.element_bytes;
        for step in steps {
            // The scratch memory is split around the step's result, which shares no byte with its inputs.
            let register = &program.registers[step.register];
            let (start, len) = match (&step.action, register.place) {
                (Action::Store(_), _) | (_, Place::Operand { .. }) => (0, 0),
                (_, Place::Scratch(start)) => (start, bytes_in(register)),
            };
            let (before, rest) = self.scratch.split_at_mut(start);
            let (out, after) = rest.split_at_mut(len);
            let read = |register: &Register| {
                let from = match register.place {
                    Place::Scratch(at) if at < start => &before[at..],
                    Place::Scratch(at) => &after[at - start - len..],
                    Place::Operand { operand, binding } => {
                        let first = launch.offsets[operand] as usize + points[register.level as usize].start;
                        // SAFETY: a register lies only in a binding that the program does not store to, and the launch
                        // has checked that no writable binding is the same buffer.
                        let bytes = unsafe { launch.buffers[binding].frozen() };
                        &bytes[first * register.element_bytes..]
                    }
                };
                &from[..bytes_in(register)]
            };
            let points = points[register.level as usize];

            match &step.action {
                Action::Apply(function) => {
                    let mut inputs = [&[][..]; 3];
                    for (input, &index) in inputs.iter_mut().zip(&step.inputs) {
                        *input = read(&program.registers[index]);
                    }
                    function(arch, out, &inputs);
                }
                &Action::Scalar(index, arithmetic) => match arithmetic {
                    Arithmetic::F32 => out.copy_from_slice(bytes_of(&(launch.scalars[index] as f32))),
                    Arithmetic::F64 => out.copy_from_slice(bytes_of(&launch.scalars[index])),
                    Arithmetic::I32 => out.copy_from_slice(bytes_of(&(launch.scalars[index] as i32))),
                },
                Action::Load(Strided { operand, binding, dtype, walk, is_clamped }) => {
                    let access = Access { arch, walk, offset: launch.offsets[*operand], points };
                    match *binding {
                        Some(binding) if *is_clamped => access.load_clamped(*dtype, launch.buffers[binding], out),
                        Some(binding) => access.load(*dtype, launch.buffers[binding], out),
                        None => access.addresses(out),
                    }
                }
                Action::Store(Strided { operand, binding, dtype, walk, .. }) => {
                    let access = Access { arch, walk, offset: launch.offsets[*operand], points };
                    let binding = binding.expect("a stored operand has a binding");
                    access.store(*dtype, launch.buffers[binding], read(register));
                }
            }
        }
    }
}
