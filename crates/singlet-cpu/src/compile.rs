//! Turning a map or a row kernel into a [`Program`].

use singlet_ir::{Arithmetic, DType, Pointwise};
use singlet_plan::{Instruction, Kernel, Store, Unsupported};

use crate::pointwise;
use crate::program::{Action, Level, Place, Program, REGISTER_ALIGNMENT, Register, Stage, Step, Strided};
use crate::rows::{Reducer, spread};
use crate::simd::Function;
use crate::tiling::{Direction, Tiling};

pub fn compile(kernel: &Kernel) -> Result<Program, Unsupported> {
    let tiling = Tiling::new(kernel);
    let program = Program {
        tiling,
        registers: Vec::new(),
        prologue: Vec::new(),
        stages: Vec::new(),
        scratch_bytes: 0,
        cycles: 0.0,
    };
    let unknown = vec![None; kernel.program.len()];
    let mut compiler = Compiler { kernel, program, stage: Stage::default(), values: unknown.clone(), spread: unknown };

    let passes = kernel.passes();
    for pass in &passes.loops {
        pass.opening.iter().chain(&pass.body).try_for_each(|&value| compiler.compute(value))?;
        let totals: Vec<_> = pass.reductions.iter().map(|&value| compiler.accumulate(value)).collect();
        pass.stores.iter().for_each(|store| compiler.store(store, Level::Element));
        compiler.end_stage();
        for (&value, (total, dtype)) in pass.reductions.iter().zip(totals) {
            compiler.values[value] = Some(compiler.convert(total, dtype, kernel.program[value].dtype));
        }
    }
    passes.closing.iter().try_for_each(|&value| compiler.compute(value))?;
    passes.row_stores.iter().for_each(|store| compiler.store(store, Level::Row));
    compiler.end_stage();

    let mut program = compiler.program;
    assign_scratch(&mut program);
    Ok(program)
}

struct Compiler<'a> {
    kernel: &'a Kernel,
    program: Program,
    /// The stage being written.
    stage: Stage,
    /// The register of each of the kernel's values, while it holds that value.
    values: Vec<Option<usize>>,
    /// Likewise for a row's value that has been spread over the tile.
    spread: Vec<Option<usize>>,
}

impl Compiler<'_> {
    fn compute(&mut self, value: usize) -> Result<(), Unsupported> {
        if self.values[value].is_some() {
            return Ok(());
        }
        let (dtype, arithmetic) = (self.kernel.program[value].dtype, self.kernel.arithmetic_of(value));
        let (register, found) = match &self.kernel.program[value].instruction {
            &Instruction::Scalar(index) => {
                (self.define(Level::Launch, arithmetic, Action::Scalar(index, arithmetic), Vec::new()), dtype)
            }
            &Instruction::Load(operand) => (self.load(operand), self.kernel.dtype_of(operand)),
            Instruction::Map(Pointwise::Cast, arguments) => {
                (self.register_of(arguments[0]), self.kernel.program[arguments[0]].dtype)
            }
            Instruction::Map(op, arguments) => self.map(*op, arguments)?,
            Instruction::Reduce(..) | Instruction::Product(_) => {
                unreachable!("reductions and products have no single step")
            }
        };
        self.values[value] = Some(self.convert(register, found, dtype));
        Ok(())
    }

    fn load(&mut self, operand: usize) -> usize {
        let level = match &self.kernel.operands[operand].strides {
            _ if self.kernel.moves_in_row(operand) => Level::Element,
            strides if strides.iter().any(|&stride| stride != 0) => Level::Row,
            _ => Level::Launch,
        };
        let source = self.strided(operand, level);
        let arithmetic = Arithmetic::of(source.dtype);
        let is_range = level != Level::Element || self.program.tiling.tiles_are_ranges();
        let is_laid_out = source.walk.is_dense() && is_range && !source.dtype.is_half() && !source.is_clamped;
        // What is written in place is copied, so that one store cannot spoil the value of the next.
        match source.binding.filter(|&binding| is_laid_out && !self.kernel.bindings[binding].writable) {
            Some(binding) => self.new_register(Place::Operand { operand, binding }, level, arithmetic),
            None => self.define(level, arithmetic, Action::Load(source), Vec::new()),
        }
    }

    /// The register of the result before it is rounded, and the dtype that it has then.
    fn map(&mut self, op: Pointwise, arguments: &[usize]) -> Result<(usize, DType), Unsupported> {
        let arithmetic = self.kernel.arithmetic_of(arguments[arguments.len() - 1]);
        let function = pointwise::of(op, arithmetic).ok_or_else(|| Unsupported {
            op: op.name(),
            dtype: arithmetic.dtype(),
            reason: format!("it is not defined on {arithmetic}"),
        })?;
        let level = arguments.iter().map(|&argument| self.level_of(argument)).fold(Level::Launch, Level::max);
        // Pointwise loops take a register of one element as it is.
        let inputs = arguments.iter().map(|&argument| match self.elements_at(self.level_of(argument)) {
            1 => self.register_of(argument),
            _ => self.filled(argument, level),
        });
        let inputs = inputs.collect();
        self.charge(level, pointwise::cycles(op, arithmetic));
        let dtype = if op.is_comparison() { DType::Bool } else { arithmetic.dtype() };
        Ok((self.define(level, Arithmetic::of(dtype), Action::Apply(function), inputs), dtype))
    }

    /// The register of a reduction's totals, which are complete once the stage has ended, and their dtype.
    fn accumulate(&mut self, value: usize) -> (usize, DType) {
        let Instruction::Reduce(reduction, argument) = self.kernel.program[value].instruction else {
            unreachable!("a pass accumulates only reductions")
        };
        let reducer = Reducer::new(reduction, self.kernel.arithmetic_of(argument), self.program.tiling.direction);
        let totals = self.define(Level::Row, reducer.total, Action::Apply(reducer.reset), Vec::new());
        let inputs = vec![self.filled(argument, Level::Element)];
        self.charge(Level::Element, 0.3);
        self.stage.per_tile.push(Step { action: Action::Apply(reducer.accumulate), register: totals, inputs });
        (totals, reducer.total.dtype())
    }

    fn store(&mut self, store: &Store, level: Level) {
        let register = self.filled(store.value, level);
        let action = Action::Store(self.strided(store.operand, level));
        self.steps_at(level).push(Step { action, register, inputs: Vec::new() });
    }

    fn end_stage(&mut self) {
        self.program.stages.push(std::mem::take(&mut self.stage));
        if !self.program.tiling.holds_whole_rows() {
            // The next loop starts at the first tile again, and the registers hold the last.
            for known in self.values.iter_mut().chain(&mut self.spread) {
                known.take_if(|register| self.program.registers[*register].level == Level::Element);
            }
        }
    }

    fn convert(&mut self, register: usize, from: DType, to: DType) -> usize {
        let level = self.program.registers[register].level;
        pointwise::conversions(from, to)
            .fold(register, |from, function| self.apply(function, from, level, Arithmetic::of(to)))
    }

    /// A register that has `value` at every point of `level`.
    fn filled(&mut self, value: usize, level: Level) -> usize {
        let (register, arithmetic) = (self.register_of(value), self.kernel.arithmetic_of(value));
        match self.level_of(value) {
            Level::Launch => self.apply(spread(arithmetic, Direction::Along), register, level, arithmetic),
            Level::Row if level == Level::Element => self.spread[value].unwrap_or_else(|| {
                let tile = self.apply(spread(arithmetic, self.program.tiling.direction), register, level, arithmetic);
                *self.spread[value].insert(tile)
            }),
            _ => register,
        }
    }

    fn strided(&mut self, operand: usize, level: Level) -> Strided {
        let walk = match level {
            Level::Element => self.program.tiling.element_walk(self.kernel, operand),
            Level::Launch | Level::Row => self.program.tiling.row_walk(self.kernel, operand),
        };
        self.charge(level, walk.cycles(self.program.tiling.longest_run()));
        let (binding, dtype) = (self.kernel.operands[operand].binding, self.kernel.dtype_of(operand));
        Strided { operand, binding, dtype, walk, is_clamped: self.kernel.clamped.contains(&operand) }
    }

    fn apply(&mut self, function: Function, input: usize, level: Level, arithmetic: Arithmetic) -> usize {
        self.charge(level, 0.2);
        self.define(level, arithmetic, Action::Apply(function), vec![input])
    }

    /// Adds a step that writes a new register, which gets its place in [`assign_scratch`].
    fn define(&mut self, level: Level, arithmetic: Arithmetic, action: Action, inputs: Vec<usize>) -> usize {
        let register = self.new_register(Place::Scratch(0), level, arithmetic);
        self.steps_at(level).push(Step { action, register, inputs });
        register
    }

    fn new_register(&mut self, place: Place, level: Level, arithmetic: Arithmetic) -> usize {
        self.program.registers.push(Register { place, level, element_bytes: arithmetic.dtype().bytes() });
        self.program.registers.len() - 1
    }

    fn steps_at(&mut self, level: Level) -> &mut Vec<Step> {
        match level {
            Level::Launch => &mut self.program.prologue,
            Level::Row => &mut self.stage.per_band,
            Level::Element => &mut self.stage.per_tile,
        }
    }

    fn charge(&mut self, level: Level, cycles_per_element: f32) {
        let Tiling { rows, columns, .. } = self.program.tiling;
        self.program.cycles += cycles_per_element * [1, rows, rows * columns][level as usize] as f32;
    }

    fn register_of(&self, value: usize) -> usize {
        self.values[value].expect("a value is computed before its uses")
    }

    fn level_of(&self, value: usize) -> Level {
        self.program.registers[self.register_of(value)].level
    }

    fn elements_at(&self, level: Level) -> usize {
        capacity(&self.program.tiling, level)
    }
}

/// The most elements that a register at `level` holds.
fn capacity(tiling: &Tiling, level: Level) -> usize {
    [1, tiling.tile_rows, tiling.tile_rows * tiling.tile_columns][level as usize]
}

/// Places the registers, giving each the most recently freed slot of its size: that one is still in the cache.
fn assign_scratch(program: &mut Program) {
    let Program { tiling, registers, prologue, stages, scratch_bytes, .. } = program;
    let sections = stages.iter().flat_map(|stage| [(&stage.per_band, Level::Row), (&stage.per_tile, Level::Element)]);
    let sections: Vec<_> = [(&*prologue, Level::Launch)].into_iter().chain(sections).collect();

    // A register that outlasts the section using it, as a row's does a tile's, is needed again in the next round.
    let mut last_use = vec![0; registers.len()];
    let mut time = 0;
    for &(steps, level) in &sections {
        let end = time + steps.len();
        for step in steps {
            time += 1;
            for &register in step.inputs.iter().chain([&step.register]) {
                last_use[register] = match registers[register].level {
                    Level::Launch => usize::MAX,
                    own if own < level => end,
                    _ => time,
                };
            }
        }
    }

    struct Slot {
        start: usize,
        bytes: usize,
        busy_until: usize,
    }
    let mut slots: Vec<Slot> = Vec::new();
    let mut placed = vec![false; registers.len()];
    for (step, time) in sections.iter().flat_map(|&(steps, _)| steps).zip(1..) {
        let Register { place: Place::Scratch(start), level, element_bytes } = &mut registers[step.register] else {
            continue;
        };
        if std::mem::replace(&mut placed[step.register], true) {
            continue;
        }
        let bytes = (capacity(tiling, *level) * *element_bytes).next_multiple_of(REGISTER_ALIGNMENT);
        let busy_until = last_use[step.register];
        let free = slots.iter_mut().filter(|slot| slot.bytes == bytes && slot.busy_until < time);
        if let Some(slot) = free.max_by_key(|slot| slot.busy_until) {
            (*start, slot.busy_until) = (slot.start, busy_until);
        } else {
            *start = *scratch_bytes;
            slots.push(Slot { start: *start, bytes, busy_until });
            *scratch_bytes += bytes;
        }
    }
}
