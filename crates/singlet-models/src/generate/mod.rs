//! Choosing tokens one after another: greedily, at random, or by beam search.

mod beams;
mod cache;
mod config;
mod penalties;
mod sampling;

use singlet::Tensor;

use self::beams::Beams;
pub(crate) use self::cache::{KeysAndValues, Past};
pub(crate) use self::config::{GenerationConfig, TokenIds};
pub(crate) use self::sampling::Sampling;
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

/// How to generate for one batch.
#[derive(Clone, Copy)]
pub(crate) struct Search<'a> {
    pub beams: usize,
    pub max_new_tokens: usize,
    /// A limit on a prompt and its output together.
    pub max_length: Option<usize>,
    pub sampling: Option<Sampling>,
    /// When sampling, the place of each of the batch's inputs among all of them.
    inputs: &'a [usize],
    config: &'a GenerationConfig,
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

impl<'a> Search<'a> {
    const MAX_BEAMS: usize = 1024;

    pub fn new(beams: usize, max_new_tokens: usize, config: &'a GenerationConfig) -> Result<Self> {
        let most = Self::MAX_BEAMS;
        require((1..=most).contains(&beams), format!("the number of beams must be from 1 to {most}, not {beams}"))?;
        require(max_new_tokens > 0, "the limit on new tokens must be at least 1")?;
        Ok(Self { beams, max_new_tokens, max_length: None, sampling: None, inputs: &[], config })
    }

    pub fn for_inputs(self, inputs: &'a [usize]) -> Self {
        Self { inputs, ..self }
    }

    /// The best sequence after each of the `prompts`, which are what the decoder reads first.
    pub fn run(self, decoder: &mut impl Decoder, prompts: &[&[i32]]) -> Result<Vec<Generated>> {
        match self.beams {
            1 => self.one_path(decoder, prompts),
            _ => self.beam_search(decoder, prompts),
        }
    }

    /// The most tokens that may follow `prompt`.
    fn limit(self, prompt: &[i32]) -> usize {
        let room = self.max_length.map_or(usize::MAX, |length| length.saturating_sub(prompt.len()));
        room.clamp(1, self.max_new_tokens)
    }

    fn one_path(self, decoder: &mut impl Decoder, prompts: &[&[i32]]) -> Result<Vec<Generated>> {
        let is_over = |(output, prompt): (&Generated, &&[i32])| {
            output.tokens.len() == self.limit(prompt)
                || output.tokens.last().is_some_and(|last| self.config.ends().contains(last))
        };
        let mut outputs = vec![Generated::default(); prompts.len()];
        while !outputs.iter().zip(prompts).all(is_over) {
            let last: Vec<i32> =
                outputs.iter().zip(prompts).map(|(output, prompt)| last_token(prompt, output)).collect();
            let choices = self.choose(&decoder.step(&last)?, prompts, &outputs)?;
            for ((output, prompt), choice) in outputs.iter_mut().zip(prompts).zip(choices) {
                if !is_over((output, prompt)) {
                    output.push(choice);
                }
            }
        }
        Ok(outputs)
    }

    /// The next token of each of the `outputs`.
    fn choose(self, logits: &Tensor, prompts: &[&[i32]], outputs: &[Generated]) -> Result<Vec<Choice>> {
        if self.sampling.is_none() && !self.config.has_penalties() {
            return likeliest(logits);
        }
        let mut choices = Vec::with_capacity(outputs.len());
        for (row, scores) in read_scores(logits)?.chunks_mut(logits.size(-1)?).enumerate() {
            let (prompt, tokens) = (prompts[row], &outputs[row].tokens);
            self.config.penalise(scores, prompt, tokens, tokens.len() + 1 == self.limit(prompt));
            normalise(scores);
            choices.push(match self.sampling {
                Some(sampling) => sampling.draw(scores, self.inputs[row], tokens.len()),
                None => likeliest_of(scores, 1)[0],
            });
        }
        Ok(choices)
    }

    fn beam_search(self, decoder: &mut impl Decoder, prompts: &[&[i32]]) -> Result<Vec<Generated>> {
        let start = |prompt: &&[i32]| Beams::new(self.beams, self.limit(prompt), self.config);
        let mut searches: Vec<Beams> = prompts.iter().map(start).collect();
        loop {
            let rows: Vec<(&[i32], &Generated)> = searches
                .iter()
                .zip(prompts)
                .flat_map(|(search, &prompt)| search.rows().map(move |row| (prompt, row)))
                .collect();
            let last: Vec<i32> = rows.iter().map(|(prompt, row)| last_token(prompt, row)).collect();
            let logits = decoder.step(&last)?;

            let mut choices = Vec::with_capacity(rows.len());
            for (scores, (prompt, row)) in read_scores(&logits.log_softmax(-1)?)?.chunks_mut(logits.size(-1)?).zip(rows)
            {
                if self.config.has_penalties() {
                    self.config.penalise(scores, prompt, &row.tokens, row.tokens.len() + 1 == self.limit(prompt));
                    if self.config.renormalize_logits == Some(true) {
                        normalise(scores);
                    }
                }
                // Some of a row's choices may end it, and it may still have to fill every beam.
                choices.push(likeliest_of(scores, self.beams + self.config.ends().len()));
            }
            let mut parents = Vec::with_capacity(last.len());
            for (input, (search, choices)) in searches.iter_mut().zip(choices.chunks(self.beams)).enumerate() {
                parents.extend(search.advance(choices).into_iter().map(|beam| (input * self.beams + beam) as i32));
            }
            if searches.iter().all(Beams::is_done) {
                return Ok(searches.into_iter().map(Beams::into_best).collect());
            }
            decoder.reorder(&parents)?;
        }
    }
}

fn last_token(prompt: &[i32], output: &Generated) -> i32 {
    output.tokens.last().or(prompt.last()).copied().unwrap_or_default()
}

/// Turns logits into log-probabilities.
fn normalise(scores: &mut [f32]) {
    let most = scores.iter().copied().fold(f32::MIN, f32::max);
    let total: f64 = scores.iter().map(|score| f64::from(score - most).exp()).sum();
    let shift = most + total.max(f64::MIN_POSITIVE).ln() as f32;
    scores.iter_mut().for_each(|score| *score -= shift);
}

/// Each row's likeliest token. It is picked on the device, so that nothing else is read back.
fn likeliest(logits: &Tensor) -> Result<Vec<Choice>> {
    let tokens = logits.argmax(-1, true)?;
    let log_probabilities = logits.log_softmax(-1)?.gather(-1, &tokens)?;
    Tensor::materialize(&[&tokens, &log_probabilities])?;
    Ok(tokens.to_vec()?.into_iter().zip(read_scores(&log_probabilities)?).map(Choice::from).collect())
}

/// The `count` likeliest tokens, in no order. Of two that are equally likely, the first counts as likelier.
fn likeliest_of(log_probabilities: &[f32], count: usize) -> Vec<Choice> {
    let mut choices: Vec<Choice> = (0..).zip(log_probabilities.iter().copied()).map(Choice::from).collect();
    let last = count.min(choices.len()) - 1;
    choices.select_nth_unstable_by(last, |a, b| {
        b.log_probability.total_cmp(&a.log_probability).then(a.token.cmp(&b.token))
    });
    choices[..=last].to_vec()
}

/// Reads probabilities or their logarithms, which must be numbers for a choice among them to mean anything.
pub(crate) fn read_scores(scores: &Tensor) -> Result<Vec<f32>> {
    let scores = scores.to_vec::<f32>()?;
    if scores.iter().any(|score| score.is_nan()) {
        return Err(Error::NonFinite("the model's logits are not finite; its weights may be damaged".into()));
    }
    Ok(scores)
}
