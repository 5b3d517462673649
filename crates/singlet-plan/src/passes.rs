//! The order in which a row kernel does its work, shared by the backends.

use crate::{Instruction, Kernel, Register, Store};

/// A row kernel as loops over the row. Softmax has three: the maximum, the sum, and the division.
#[derive(Debug, Default, PartialEq)]
pub struct Passes {
    /// The loops, in order.
    pub loops: Vec<Pass>,
    /// Values that are the same along the row, computed after the last loop.
    pub closing: Vec<Register>,
    /// Written once for each row, at the end.
    pub row_stores: Vec<Store>,
}

/// One loop over the row.
#[derive(Debug, Default, PartialEq)]
pub struct Pass {
    /// Values that are the same along the row, computed before the loop. They stay valid to the end.
    pub opening: Vec<Register>,
    /// Values computed at each element. Those that an earlier loop had are computed again, not kept.
    pub body: Vec<Register>,
    /// The reductions that the loop accumulates. They too stay valid to the end.
    pub reductions: Vec<Register>,
    /// Written at each element. Only the last loop has any, so that writing in place spoils no later load.
    pub stores: Vec<Store>,
}

impl Kernel {
    /// Arranges a [`Family::Rows`](crate::Family::Rows) kernel into as few loops as its reductions allow.
    pub fn passes(&self) -> Passes {
        // For each value: whether it changes along the row, and how many loops must end before it is known.
        let mut varies = Vec::with_capacity(self.program.len());
        let mut depth: Vec<usize> = Vec::with_capacity(self.program.len());
        for value in &self.program {
            let arguments = value.instruction.arguments();
            let is_reduction = matches!(value.instruction, Instruction::Reduce(..));
            varies.push(match value.instruction {
                Instruction::Load(operand) => self.moves_in_row(operand),
                _ => !is_reduction && arguments.iter().any(|&argument| varies[argument]),
            });
            depth
                .push(arguments.iter().map(|&argument| depth[argument]).max().unwrap_or(0) + usize::from(is_reduction));
        }

        let (stores, row_stores): (Vec<Store>, _) =
            self.stores.iter().partition(|store| self.moves_in_row(store.operand));
        let count = depth.iter().copied().chain(stores.iter().map(|store| depth[store.value] + 1)).max().unwrap_or(0);
        let mut passes =
            Passes { loops: (0..count).map(|_| Pass::default()).collect(), closing: Vec::new(), row_stores };
        if let Some(last) = passes.loops.last_mut() {
            last.stores = stores;
        }
        for (register, value) in self.program.iter().enumerate().filter(|&(register, _)| !varies[register]) {
            match (&value.instruction, depth[register]) {
                (Instruction::Reduce(..), depth) => passes.loops[depth - 1].reductions.push(register),
                (_, depth) if depth == count => passes.closing.push(register),
                (_, depth) => passes.loops[depth].opening.push(register),
            }
        }
        for pass in &mut passes.loops {
            pass.body = self.varying_ancestors(pass, &varies);
        }
        passes
    }

    fn varying_ancestors(&self, pass: &Pass, varies: &[bool]) -> Vec<Register> {
        let arguments = |register: Register| self.program[register].instruction.arguments().iter().copied();
        let mut needed = vec![false; self.program.len()];
        let reduced = pass.reductions.iter().flat_map(|&reduction| arguments(reduction));
        reduced.chain(pass.stores.iter().map(|store| store.value)).for_each(|register| needed[register] = true);
        for register in (0..needed.len()).rev() {
            if needed[register] && varies[register] {
                arguments(register).for_each(|argument| needed[argument] = true);
            }
        }
        (0..needed.len()).filter(|&register| needed[register] && varies[register]).collect()
    }
}
