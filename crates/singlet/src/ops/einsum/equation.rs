//! Reads an equation such as `"...ij,jk->...ik"` against its operands' shapes.

use singlet_ir::Dims;

/// The labels below this are the letters, as their ASCII codes. From it on they are the axes under `...`, the last
/// axis first, since those line up as in broadcasting.
const FIRST_ELLIPSIS_LABEL: usize = 128;

/// An equation that fits its operands, with a label for each of their axes.
pub struct Equation {
    pub inputs: Vec<Dims>,
    pub output: Dims,
    /// By label, after broadcasting.
    pub sizes: Vec<usize>,
}

/// What is written for one operand, or for the output.
struct Subscripts {
    letters: Dims,
    /// How many letters come before `...`.
    ellipsis_at: Option<usize>,
}

impl Subscripts {
    fn parse(text: &str) -> Result<Self, String> {
        let parts: Vec<&str> = text.split("...").collect();
        if parts.len() > 2 {
            return Err(format!("`{text}` has more than one `...`"));
        }
        let letters = parts.concat();
        if let Some(other) = letters.chars().find(|letter| !letter.is_ascii_alphabetic()) {
            return Err(format!("a subscript is a letter from a to z or A to Z, or `...`, and `{other}` is not"));
        }
        let ellipsis_at = (parts.len() == 2).then(|| parts[0].len());
        Ok(Self { letters: letters.bytes().map(usize::from).collect(), ellipsis_at })
    }

    /// The labels, if `...` stands for `count` axes.
    fn labels(&self, count: usize) -> Dims {
        let mut labels = self.letters.clone();
        if let Some(at) = self.ellipsis_at {
            labels.insert_many(at, (FIRST_ELLIPSIS_LABEL..FIRST_ELLIPSIS_LABEL + count).rev());
        }
        labels
    }
}

impl Equation {
    /// The error is the reason why `text` is no equation for these shapes.
    pub fn parse(text: &str, shapes: &[&[usize]]) -> Result<Self, String> {
        let text: String = text.split_whitespace().collect();
        let (left, right) = text.split_once("->").map_or((&*text, None), |(left, right)| (left, Some(right)));
        let terms: Vec<&str> = left.split(',').collect();
        if terms.len() != shapes.len() {
            return Err(format!("it has subscripts for {} operands, and got {}", terms.len(), shapes.len()));
        }

        let (mut inputs, mut ellipsis_rank) = (Vec::new(), 0);
        for (term, shape) in terms.into_iter().zip(shapes) {
            let subscripts = Subscripts::parse(term)?;
            let unnamed = shape.len().saturating_sub(subscripts.letters.len());
            let labels = subscripts.labels(unnamed);
            if labels.len() != shape.len() {
                return Err(format!("`{term}` names {} axes of an operand that has {}", labels.len(), shape.len()));
            }
            ellipsis_rank = ellipsis_rank.max(unnamed);
            inputs.push(labels);
        }

        let uses = |label: usize| inputs.iter().flatten().filter(|&&other| other == label).count();
        let output = match right {
            Some(right) => Subscripts::parse(right)?,
            None => Subscripts {
                letters: (0..FIRST_ELLIPSIS_LABEL).filter(|&letter| uses(letter) == 1).collect(),
                ellipsis_at: Some(0),
            },
        };
        for (at, &letter) in output.letters.iter().enumerate() {
            if uses(letter) == 0 {
                return Err(format!("{} is in the output, but in no operand", describe(letter)));
            }
            if output.letters[..at].contains(&letter) {
                return Err(format!("{} is in the output twice", describe(letter)));
            }
        }
        let sizes = sizes_by_label(&inputs, shapes, FIRST_ELLIPSIS_LABEL + ellipsis_rank)?;
        Ok(Self { inputs, output: output.labels(ellipsis_rank), sizes })
    }

    /// The shape of a tensor whose axes have these labels.
    pub fn shape(&self, labels: &[usize]) -> Dims {
        labels.iter().map(|&label| self.sizes[label]).collect()
    }
}

fn sizes_by_label(inputs: &[Dims], shapes: &[&[usize]], label_count: usize) -> Result<Vec<usize>, String> {
    let mut sizes = vec![1; label_count];
    for (labels, shape) in inputs.iter().zip(shapes) {
        for (axis, (&label, &size)) in labels.iter().zip(*shape).enumerate() {
            if let Some(earlier) = (0..axis).find(|&earlier| labels[earlier] == label && shape[earlier] != size) {
                return Err(format!("{} has the sizes {} and {size} in one operand", describe(label), shape[earlier]));
            }
            if sizes[label] == 1 {
                sizes[label] = size;
            } else if size != 1 && size != sizes[label] {
                let known = sizes[label];
                return Err(format!("{} has the sizes {known} and {size}, which do not broadcast", describe(label)));
            }
        }
    }
    Ok(sizes)
}

fn describe(label: usize) -> String {
    if label < FIRST_ELLIPSIS_LABEL { format!("`{}`", char::from(label as u8)) } else { "an axis under `...`".into() }
}
