//! Choosing tokens one after another: greedily, or by beam search.

mod beams;
mod cache;

use singlet::Tensor;

use self::beams::Beams;
pub(crate) use self::cache::{KeysAndValues, Past};
use crate::error::{Error, Result, require};

/// The tokens that a model generated for one input.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Generated {
    /// The ids, with the end token if it was reached.
    pub tokens: Vec<i32>,
    /// The sum of their log-probabilities.
    pub log_probability: f32,
}

impl Generated {
    pub(crate) fn mean_log_probability(&self) -> f32 {
        self.log_probability / self.tokens.len() as f32
    }

    fn push(&mut self, choice: Choice) {
        self.tokens.push(choice.token);
        self.log_probability += choice.log_probability;
    }
}

/// A model part-way through generating, with `beams` consecutive rows for each input.
pub(crate) trait Decoder {
    /// Takes one more token for each row, and gives the logits of the next as `[rows, vocabulary]`.
    fn step(&mut self, tokens: &[i32]) -> Result<Tensor>;

    /// Makes row `i` go on from what was row `parents[i]`, a row of the same input.
    fn reorder(&mut self, parents: &[i32]) -> Result<()>;
}

/// The tokens that start and end a sequence.
#[derive(Clone, Copy)]
pub(crate) struct Delimiters<'a> {
    pub start: i32,
    pub ends: &'a [i32],
}

#[derive(Clone, Copy)]
pub(crate) struct Search {
    pub beams: usize,
    max_new_tokens: usize,
}

#[derive(Clone, Copy)]
struct Choice {
    token: i32,
    log_probability: f32,
}

impl From<(i32, f32)> for Choice {
    fn from((token, log_probability): (i32, f32)) -> Self {
        Self { token, log_probability }
    }
}

impl Search {
    const MAX_BEAMS: usize = 1024;

    pub fn new(beams: usize, max_new_tokens: usize) -> Result<Self> {
        let most = Self::MAX_BEAMS;
        require((1..=most).contains(&beams), format!("the number of beams must be from 1 to {most}, not {beams}"))?;
        require(max_new_tokens > 0, "the limit on new tokens must be at least 1")?;
        Ok(Self { beams, max_new_tokens })
    }

    /// The best sequence for each of the decoder's `inputs`.
    pub fn run(self, decoder: &mut impl Decoder, inputs: usize, delimiters: Delimiters) -> Result<Vec<Generated>> {
        match self.beams {
            1 => self.greedy(decoder, inputs, delimiters),
            _ => self.beam_search(decoder, inputs, delimiters),
        }
    }

    fn greedy(self, decoder: &mut impl Decoder, inputs: usize, delimiters: Delimiters) -> Result<Vec<Generated>> {
        let ended = |output: &Generated| output.tokens.last().is_some_and(|last| delimiters.ends.contains(last));
        let mut outputs = vec![Generated::default(); inputs];
        for _ in 0..self.max_new_tokens {
            let last: Vec<i32> = outputs.iter().map(|output| last_token(output, delimiters)).collect();
            for (output, choice) in outputs.iter_mut().zip(likeliest(&decoder.step(&last)?)?) {
                if !ended(output) {
                    output.push(choice);
                }
            }
            if outputs.iter().all(ended) {
                break;
            }
        }
        Ok(outputs)
    }

    fn beam_search(self, decoder: &mut impl Decoder, inputs: usize, delimiters: Delimiters) -> Result<Vec<Generated>> {
        let mut searches: Vec<Beams> = (0..inputs).map(|_| Beams::new(self.beams, delimiters.ends)).collect();
        for length in 1..=self.max_new_tokens {
            let last: Vec<i32> = searches.iter().flat_map(Beams::rows).map(|row| last_token(row, delimiters)).collect();
            // Some of a row's choices may end it, and it may still have to fill every beam.
            let choices = several_likeliest(&decoder.step(&last)?, self.beams + delimiters.ends.len())?;
            let mut parents = Vec::with_capacity(last.len());
            for (input, (search, choices)) in searches.iter_mut().zip(choices.chunks(self.beams)).enumerate() {
                let beams = search.advance(choices, length == self.max_new_tokens);
                parents.extend(beams.into_iter().map(|beam| (input * self.beams + beam) as i32));
            }
            if searches.iter().all(Beams::is_done) {
                break;
            }
            decoder.reorder(&parents)?;
        }
        Ok(searches.into_iter().map(Beams::into_best).collect())
    }
}

fn last_token(output: &Generated, delimiters: Delimiters) -> i32 {
    output.tokens.last().copied().unwrap_or(delimiters.start)
}

/// Each row's likeliest token. It is picked on the device, so that nothing else is read back.
fn likeliest(logits: &Tensor) -> Result<Vec<Choice>> {
    let tokens = logits.argmax(-1, true)?;
    let log_probabilities = logits.log_softmax(-1)?.gather(-1, &tokens)?;
    Tensor::materialize(&[&tokens, &log_probabilities])?;
    Ok(tokens.to_vec()?.into_iter().zip(read_scores(&log_probabilities)?).map(Choice::from).collect())
}

/// Each row's `count` likeliest tokens, in no order.
fn several_likeliest(logits: &Tensor, count: usize) -> Result<Vec<Vec<Choice>>> {
    let select = |row: &[f32]| {
        let mut choices: Vec<Choice> = (0..).zip(row.iter().copied()).map(Choice::from).collect();
        let last = count.min(choices.len()) - 1;
        choices.select_nth_unstable_by(last, |a, b| b.log_probability.total_cmp(&a.log_probability));
        choices[..=last].to_vec()
    };
    Ok(read_scores(&logits.log_softmax(-1)?)?.chunks(logits.size(-1)?).map(select).collect())
}

/// Reads probabilities or their logarithms, which must be numbers for a choice among them to mean anything.
pub(crate) fn read_scores(scores: &Tensor) -> Result<Vec<f32>> {
    let scores = scores.to_vec::<f32>()?;
    if scores.iter().any(|score| score.is_nan()) {
        return Err(Error::NonFinite("the model's logits are not finite; its weights may be damaged".into()));
    }
    Ok(scores)
}
