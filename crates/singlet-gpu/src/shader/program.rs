//! Writes a kernel's fused program as WGSL statements. The value in register `n` is called `vn`.

use singlet_ir::{Arithmetic, DType, Pointwise};
use singlet_plan::{Instruction, Register, Store};

use super::Writer;
use super::hooks::{Coordinate, Point};
use super::uniforms::Uniform;

impl Writer<'_> {
    /// The whole program and its stores.
    pub(super) fn whole_program(&mut self, point: Point<'_>) -> Vec<String> {
        let kernel = self.kernel;
        let mut lines = self.values(&(0..kernel.program.len()).collect::<Vec<_>>(), point);
        lines.extend(self.stores(&kernel.stores, point));
        lines
    }

    pub(super) fn values(&mut self, registers: &[Register], point: Point<'_>) -> Vec<String> {
        registers.iter().map(|&register| format!("let v{register} = {};", self.expression(register, point))).collect()
    }

    pub(super) fn stores(&mut self, stores: &[Store], point: Point<'_>) -> Vec<String> {
        let line = |&Store { operand, value }: &Store| match self.vector_address(operand, point) {
            Some(first) => format!("{}({first}, w, v{value});", self.hook("store_vec4", operand)),
            None => format!("{}({}, v{value});", self.hook("store", operand), self.address(operand, point)),
        };
        stores.iter().map(line).collect()
    }

    /// The address of the vector around a point, if the operand is walked in vectors. The point is part `w` of the one
    /// that begins at `first`. All four parts load it with the same expression, which a compiler does once.
    fn vector_address(&mut self, operand: usize, point: Point<'_>) -> Option<String> {
        self.kernel.operands[operand].binding.filter(|binding| self.vectors.contains(binding))?;
        let coordinates = &[Coordinate::of(self.kernel.shape.len() - 1, "first")];
        Some(self.address(operand, Point { coordinates, ..point }))
    }

    fn expression(&mut self, register: Register, point: Point<'_>) -> String {
        let kernel = self.kernel;
        let dtype = kernel.program[register].dtype;
        match kernel.program[register].instruction {
            Instruction::Load(operand) => match self.vector_address(operand, point) {
                Some(first) => format!("{}({first})[w]", self.hook("load_vec4", operand)),
                None => format!("{}({})", self.hook("load", operand), self.load_address(operand, point)),
            },
            Instruction::Scalar(index) => {
                self.uniforms.add(format!("scalar_{index}"), Uniform::Scalar(index, Arithmetic::of(dtype)))
            }
            Instruction::Product(rhs) => {
                let part = kernel.right_factors().take_while(|&other| other != rhs).count();
                rounded(format!("products[{part}]"), dtype)
            }
            Instruction::Reduce(..) => unreachable!("a row kernel's passes compute its reductions"),
            Instruction::Map(Pointwise::Cast, ref from) => {
                let source = kernel.arithmetic_of(from[0]);
                let value = cast(format!("v{}", from[0]), source, dtype);
                rounded(if source == Arithmetic::I32 { self.opaque(value, dtype) } else { value }, dtype)
            }
            Instruction::Map(Pointwise::Select, ref from) => {
                rounded(format!("select(v{}, v{}, v{} != 0)", from[2], from[1], from[0]), dtype)
            }
            Instruction::Map(function, ref from) => {
                let arguments: Vec<_> = from.iter().map(|argument| format!("v{argument}")).collect();
                let value = format!("{}_{}({})", function.name(), kernel.arithmetic_of(from[0]), arguments.join(", "));
                // These give a literal 0 in their special cases.
                let has_literals = function == Pointwise::Sign || function.needs_float();
                rounded(if has_literals { self.opaque(value, dtype) } else { value }, dtype)
            }
        }
    }

    /// The same value, mixed with a zero that only the host knows to be one. A compiler that can see a float being 0,
    /// as a mask is where it is false, folds products and quotients with it to 0, and so loses a NaN.
    fn opaque(&mut self, value: String, dtype: DType) -> String {
        match Arithmetic::of(dtype) {
            Arithmetic::I32 => value,
            Arithmetic::F32 => format!("flip_sign({value}, {})", self.fixed("zero", 0)),
            Arithmetic::F64 => format!("({value} - f64({}))", self.fixed("zero", 0)),
        }
    }
}

/// Fusion rounds wherever the unfused ops would have.
pub fn rounded(expression: String, dtype: DType) -> String {
    if dtype.is_half() { format!("round_{dtype}({expression})") } else { expression }
}

fn cast(value: String, from: Arithmetic, to: DType) -> String {
    match Arithmetic::of(to) {
        _ if to == DType::Bool => format!("ne_{from}({value}, {from}())"),
        same if same == from => value,
        Arithmetic::I32 => format!("{from}_to_i32({value})"),
        float => format!("{float}({value})"),
    }
}
