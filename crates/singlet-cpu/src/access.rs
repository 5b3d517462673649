//! Moving elements between a strided operand and a dense register.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use pulp::Arch;
use singlet_ir::DType;

use crate::halves;
use crate::memory::Memory;
use crate::simd::vectorized;
use crate::walk::{Points, Walk};

/// Some points of an operand.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub arch: Arch,
    pub walk: &'a Walk,
    pub offset: isize,
    pub points: Points,
}

impl Access<'_> {
    /// Fills `register` with the addresses themselves.
    pub fn addresses(self, register: &mut [u8]) {
        let (register, stride) = (cast_slice_mut::<_, i32>(register), self.walk.stride() as i32);
        vectorized!(self.arch, {
            for (address, run) in self.walk.runs(self.points) {
                let mut next = (self.offset + address) as i32;
                for value in &mut register[run] {
                    *value = next;
                    next = next.wrapping_add(stride);
                }
            }
        });
    }

    /// Fills `register` with the elements, in their arithmetic type.
    pub fn load(self, dtype: DType, memory: &Memory, register: &mut [u8]) {
        match dtype {
            DType::F16 => self.read(memory, register, halves::f16_to_f32),
            DType::BF16 => self.read(memory, register, halves::bf16_to_f32),
            DType::F64 => self.read(memory, register, |bits: u64| bits),
            _ => self.read(memory, register, |bits: u32| bits),
        }
    }

    /// Writes `register` to the elements.
    pub fn store(self, dtype: DType, memory: &Memory, register: &[u8]) {
        match dtype {
            DType::F16 => self.write(memory, register, halves::f32_to_f16),
            DType::BF16 => self.write(memory, register, halves::f32_to_bf16),
            DType::F64 => self.write(memory, register, |bits: u64| bits),
            _ => self.write(memory, register, |bits: u32| bits),
        }
    }

    fn read<T: Pod, U: Pod>(self, memory: &Memory, register: &mut [u8], widen: impl Fn(T) -> U) {
        let (cells, register, stride) = (memory.cells::<T>(), cast_slice_mut::<_, U>(register), self.walk.stride());
        vectorized!(self.arch, {
            for (address, run) in self.walk.runs(self.points) {
                let (first, values) = (self.offset + address, &mut register[run]);
                match stride {
                    0 => values.fill(widen(cells[first as usize].get())),
                    1 => {
                        let cells = &cells[first as usize..][..values.len()];
                        for (value, cell) in values.iter_mut().zip(cells) {
                            *value = widen(cell.get());
                        }
                    }
                    _ => {
                        for (index, value) in values.iter_mut().enumerate() {
                            *value = widen(cells[(first + index as isize * stride) as usize].get());
                        }
                    }
                }
            }
        });
    }

    fn write<T: Pod, U: Pod>(self, memory: &Memory, register: &[u8], narrow: impl Fn(U) -> T) {
        let (cells, register, stride) = (memory.cells::<T>(), cast_slice::<_, U>(register), self.walk.stride());
        vectorized!(self.arch, {
            for (address, run) in self.walk.runs(self.points) {
                let (first, values) = (self.offset + address, &register[run]);
                if stride == 1 {
                    for (cell, &value) in cells[first as usize..][..values.len()].iter().zip(values) {
                        cell.set(narrow(value));
                    }
                } else {
                    for (index, &value) in values.iter().enumerate() {
                        cells[(first + index as isize * stride) as usize].set(narrow(value));
                    }
                }
            }
        });
    }
}
