//! The struct `p` that a shader reads its sizes, offsets and scalars from.

use singlet_ir::Arithmetic;
use smallvec::SmallVec;

#[derive(Default)]
pub struct Uniforms {
    /// Those of eight bytes come first, so that none needs padding.
    fields: Vec<(String, Source)>,
}

#[derive(Clone, Copy)]
pub enum Source {
    Fixed(u32),
    /// The address of an operand's first element.
    Offset(usize),
    Scalar(usize, Arithmetic),
}

impl Source {
    fn is_wide(self) -> bool {
        matches!(self, Self::Scalar(_, Arithmetic::F64))
    }
}

impl Uniforms {
    /// Adds a field unless it is there, and returns the expression that reads it.
    pub fn add(&mut self, name: String, source: Source) -> String {
        let expression = format!("p.{name}");
        if self.fields.iter().all(|(known, _)| *known != name) {
            self.fields.insert(if source.is_wide() { 0 } else { self.fields.len() }, (name, source));
        }
        expression
    }

    pub fn bytes(&self) -> usize {
        self.fields.iter().map(|(_, source)| if source.is_wide() { 8 } else { 4 }).sum()
    }

    pub fn declaration(&self) -> String {
        let fields = self.fields.iter().map(|(name, source)| match source {
            Source::Scalar(_, arithmetic) => format!("    {name}: {arithmetic},\n"),
            Source::Fixed(_) | Source::Offset(_) => format!("    {name}: u32,\n"),
        });
        format!(
            "struct Uniforms {{\n{}}}\n\n@group(0) @binding(0) var<uniform> uniforms: Uniforms;\nvar<private> p: Uniforms;",
            fields.collect::<String>()
        )
    }

    pub fn into_form(self) -> Form {
        let mut form = Form::default();
        for (_, source) in self.fields {
            match source {
                Source::Fixed(value) => form.words.push(value),
                Source::Offset(_) | Source::Scalar(..) => {
                    form.blanks.push((form.words.len(), source));
                    form.words.extend(std::iter::repeat_n(0, if source.is_wide() { 2 } else { 1 }));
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
    blanks: Vec<(usize, Source)>,
}

impl Form {
    /// `offset` gives the address of an operand's first element.
    pub fn filled(&self, offset: impl Fn(usize) -> isize, scalars: &[f64]) -> SmallVec<[u32; 64]> {
        let mut words = SmallVec::from_slice(&self.words);
        for &(at, source) in &self.blanks {
            words[at] = match source {
                Source::Fixed(value) => value,
                Source::Offset(operand) => offset(operand) as u32,
                Source::Scalar(index, Arithmetic::F32) => (scalars[index] as f32).to_bits(),
                Source::Scalar(index, Arithmetic::I32) => (scalars[index] as i32).cast_unsigned(),
                Source::Scalar(index, Arithmetic::F64) => {
                    words[at + 1] = (scalars[index].to_bits() >> 32) as u32;
                    scalars[index].to_bits() as u32
                }
            };
        }
        words
    }
}
