//! Moving elements between a strided operand and a dense register.

use std::cell::Cell;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use pulp::Arch;
use singlet_ir::{Arithmetic, DType};

use crate::halves;
use crate::memory::View;
use crate::simd::vectorized;
use crate::walk::{Points, Walk};

/// Runs a vectorised block on each run of an [`Access`], given its first address and its place in the register.
macro_rules! for_each_run {
    ($access:ident, |$first:ident, $run:ident| $body:block) => {
        vectorized!($access.arch, {
            $access.walk.for_each_run(
                $access.points,
                #[inline(always)]
                |address, $run| {
                    let $first = $access.offset + address;
                    $body
                },
            )
        })
    };
}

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
        let (register, stride) = (cells_of::<i32>(register), self.walk.stride() as i32);
        for_each_run!(self, |first, run| {
            let mut next = first as i32;
            for value in &register[run] {
                value.set(next);
                next = next.wrapping_add(stride);
            }
        });
    }

    /// Fills `register` with the elements, in their arithmetic type.
    pub fn load(self, dtype: DType, memory: View<'_>, register: &mut [u8]) {
        match dtype {
            DType::F16 => self.read(memory, register, halves::f16_to_f32),
            DType::BF16 => self.read(memory, register, halves::bf16_to_f32),
            DType::F64 => self.read(memory, register, |bits: u64| bits),
            _ => self.read(memory, register, |bits: u32| bits),
        }
    }

    /// The same for addresses that may leave the buffer. Only a plan for a GPU has them, so this need not be fast.
    pub fn load_clamped(self, dtype: DType, memory: View<'_>, register: &mut [u8]) {
        let (last, stride) = ((memory.len() / dtype.bytes()) as isize - 1, self.walk.stride());
        self.walk.for_each_run(self.points, |first, run| {
            for (step, at) in (0..).zip(run) {
                let element = element_at(memory, dtype, (self.offset + first + step * stride).clamp(0, last));
                match Arithmetic::of(dtype) {
                    Arithmetic::F32 => cells_of(register)[at].set(element as f32),
                    Arithmetic::F64 => cells_of(register)[at].set(element),
                    Arithmetic::I32 => cells_of(register)[at].set(element as i32),
                }
            }
        });
    }

    /// Writes `register` to the elements.
    pub fn store(self, dtype: DType, memory: View<'_>, register: &[u8]) {
        match dtype {
            DType::F16 => self.write(memory, register, halves::f32_to_f16),
            DType::BF16 => self.write(memory, register, halves::f32_to_bf16),
            DType::F64 => self.write(memory, register, |bits: u64| bits),
            _ => self.write(memory, register, |bits: u32| bits),
        }
    }

    fn read<T: Pod, U: Pod>(self, memory: View<'_>, register: &mut [u8], widen: impl Fn(T) -> U + Copy) {
        let (cells, register) = (memory.cells::<T>(), cells_of::<U>(register));
        match self.walk.stride() {
            0 => for_each_run!(self, |first, run| {
                let value = widen(cells[first as usize].get());
                convert(&register[run.clone()], &register[run], |_| value);
            }),
            1 => for_each_run!(self, |first, run| {
                convert(&cells[first as usize..][..run.len()], &register[run], |cell| widen(cell.get()));
            }),
            stride => for_each_run!(self, |first, run| {
                for (index, value) in register[run].iter().enumerate() {
                    value.set(widen(cells[(first + index as isize * stride) as usize].get()));
                }
            }),
        }
    }

    fn write<T: Pod, U: Pod>(self, memory: View<'_>, register: &[u8], narrow: impl Fn(U) -> T + Copy) {
        let (cells, register) = (memory.cells::<T>(), cast_slice::<_, U>(register));
        match self.walk.stride() {
            1 => for_each_run!(self, |first, run| {
                convert(&register[run.clone()], &cells[first as usize..][..run.len()], |&value| narrow(value));
            }),
            stride => for_each_run!(self, |first, run| {
                for (index, &value) in register[run].iter().enumerate() {
                    cells[(first + index as isize * stride) as usize].set(narrow(value));
                }
            }),
        }
    }
}

/// One element of any dtype, for code that need not be fast.
pub fn element_at(memory: View<'_>, dtype: DType, address: isize) -> f64 {
    let at = address as usize;
    match dtype {
        DType::F16 => halves::f16_to_f32(memory.cells()[at].get()).into(),
        DType::BF16 => halves::bf16_to_f32(memory.cells()[at].get()).into(),
        DType::F32 => memory.cells::<f32>()[at].get().into(),
        DType::F64 => memory.cells()[at].get(),
        _ => memory.cells::<i32>()[at].get().into(),
    }
}

/// The same the other way.
pub fn set_element(memory: View<'_>, dtype: DType, address: isize, value: f64) {
    let at = address as usize;
    match dtype {
        DType::F16 => memory.cells()[at].set(halves::f32_to_f16(value as f32)),
        DType::BF16 => memory.cells()[at].set(halves::f32_to_bf16(value as f32)),
        DType::F32 => memory.cells()[at].set(value as f32),
        DType::F64 => memory.cells()[at].set(value),
        _ => memory.cells()[at].set(value as i32),
    }
}

#[inline(always)]
fn cells_of<T: Pod>(register: &mut [u8]) -> &[Cell<T>] {
    Cell::from_mut(cast_slice_mut(register)).as_slice_of_cells()
}

/// Sets each of `to` from its like in `from`. The last vector overlaps the one before it, so a short run has no slow tail.
#[inline(always)]
fn convert<T, U: Pod>(from: &[T], to: &[Cell<U>], function: impl Fn(&T) -> U + Copy) {
    #[inline(always)]
    fn vector<const N: usize, T, U: Pod>(from: &[T], to: &[Cell<U>], start: usize, function: impl Fn(&T) -> U) {
        let (from, to) = (&from[start..][..N], &to[start..][..N]);
        let mut values = [U::zeroed(); N];
        for lane in 0..N {
            values[lane] = function(&from[lane]);
        }
        for lane in 0..N {
            to[lane].set(values[lane]);
        }
    }

    match to.len() {
        len @ 4..8 => {
            vector::<4, _, _>(from, to, 0, function);
            vector::<4, _, _>(from, to, len - 4, function);
        }
        len @ 8..16 => {
            vector::<8, _, _>(from, to, 0, function);
            vector::<8, _, _>(from, to, len - 8, function);
        }
        len @ 16..256 => {
            for start in (0..len).step_by(16) {
                vector::<16, _, _>(from, to, start.min(len - 16), function);
            }
        }
        _ => from.iter().zip(to).for_each(|(from, to)| to.set(function(from))),
    }
}
