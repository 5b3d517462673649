//! The struct `p` that a shader reads its sizes, offsets and scalars from.

use singlet_ir::Arithmetic;
use smallvec::SmallVec;

#[derive(Clone, Default)]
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

    /// The struct's bytes for one launch.
    pub fn encode(&self, offsets: &[isize], scalars: &[f64]) -> SmallVec<[u8; 256]> {
        let mut bytes = SmallVec::new();
        for &(_, source) in &self.fields {
            match source {
                Source::Fixed(value) => bytes.extend_from_slice(&value.to_le_bytes()),
                Source::Offset(operand) => bytes.extend_from_slice(&(offsets[operand] as u32).to_le_bytes()),
                Source::Scalar(index, Arithmetic::F32) => {
                    bytes.extend_from_slice(&(scalars[index] as f32).to_le_bytes())
                }
                Source::Scalar(index, Arithmetic::F64) => bytes.extend_from_slice(&scalars[index].to_le_bytes()),
                Source::Scalar(index, Arithmetic::I32) => {
                    bytes.extend_from_slice(&(scalars[index] as i32).to_le_bytes())
                }
            }
        }
        bytes
    }
}
