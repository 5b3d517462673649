//! The struct `p` that a shader reads its sizes, offsets and scalars from.

use singlet_ir::Arithmetic;
use smallvec::SmallVec;

#[derive(Default)]
pub struct Uniforms {
    /// Those of eight bytes come first, so that none needs padding.
    fields: Vec<(String, Uniform)>,
}

#[derive(Clone, Copy)]
pub enum Uniform {
    Fixed(u32),
    /// The address of an operand's first element.
    Offset(usize),
    Scalar(usize, Arithmetic),
}

impl Uniform {
    fn is_wide(self) -> bool {
        matches!(self, Self::Scalar(_, Arithmetic::F64))
    }
}

impl Uniforms {
    /// Adds a field unless it is there, and returns the expression that reads it.
    pub fn add(&mut self, name: String, uniform: Uniform) -> String {
        let expression = format!("p.{name}");
        if self.fields.iter().all(|(known, _)| *known != name) {
            self.fields.insert(if uniform.is_wide() { 0 } else { self.fields.len() }, (name, uniform));
        }
        expression
    }

    pub fn bytes(&self) -> usize {
        self.fields.iter().map(|(_, uniform)| if uniform.is_wide() { 8 } else { 4 }).sum()
    }

    pub fn declaration(&self) -> String {
        let fields = self.fields.iter().map(|(name, uniform)| match uniform {
            Uniform::Scalar(_, arithmetic) => format!("    {name}: {arithmetic},\n"),
            Uniform::Fixed(_) | Uniform::Offset(_) => format!("    {name}: u32,\n"),
        });
        format!(
            "struct Uniforms {{\n{}}}\n\n@group(0) @binding(0) var<uniform> uniforms: Uniforms;\nvar<private> p: Uniforms;",
            fields.collect::<String>()
        )
    }

    pub fn into_form(self) -> Form {
        let mut form = Form::default();
        for (_, uniform) in self.fields {
            match uniform {
                Uniform::Fixed(value) => form.words.push(value),
                Uniform::Offset(_) | Uniform::Scalar(..) => {
                    form.blanks.push((form.words.len(), uniform));
                    form.words.extend(std::iter::repeat_n(0, if uniform.is_wide() { 2 } else { 1 }));
                }
            }
        }
        form
    }
}

/// The struct's words, with blanks for what changes from one launch to the next.
#[derive(Clone, Default)]
pub struct Form {
    words: Vec<u32>,
    blanks: Vec<(usize, Uniform)>,
}

impl Form {
    /// `offset` gives the address of an operand's first element.
    pub fn filled(&self, offset: impl Fn(usize) -> isize, scalars: &[f64]) -> SmallVec<[u32; 64]> {
        let mut words = SmallVec::from_slice(&self.words);
        for &(at, uniform) in &self.blanks {
            words[at] = match uniform {
                Uniform::Fixed(value) => value,
                Uniform::Offset(operand) => offset(operand) as u32,
                Uniform::Scalar(index, Arithmetic::F32) => (scalars[index] as f32).to_bits(),
                Uniform::Scalar(index, Arithmetic::I32) => (scalars[index] as i32).cast_unsigned(),
                Uniform::Scalar(index, Arithmetic::F64) => {
                    words[at + 1] = (scalars[index].to_bits() >> 32) as u32;
                    scalars[index].to_bits() as u32
                }
            };
        }
        words
    }
}
