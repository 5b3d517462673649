//! Predictions, and their evaluation against targets.

use singlet::no_grad;

use super::Model;
use crate::data::Example;
use crate::encoded::{Encoded, count_terms};
use crate::error::{Error, Result, require};
use crate::generate::{GenerationConfig, Sampling, Search};
use crate::metrics::{Evaluation, Outcome, Scores, Tally};
use crate::task::Prediction;

/// How predictions are made. [`Model::decoding`] gives those that a checkpoint asks for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decoding {
    /// The most texts in one forward pass. The default is 32. It is halved whenever the device runs out of memory.
    pub batch_size: usize,
    /// The width of the beam search. The default, 1, is greedy.
    pub beams: usize,
    /// The most tokens to generate. The default is the checkpoint's own limit, or else the model's
    /// [`max_target_length`](crate::Preprocessing::max_target_length).
    pub max_new_tokens: Option<usize>,
    /// Sample each token at this temperature, unless it is 0.
    pub temperature: Option<f64>,
    /// Sample each token from the likeliest ones that together have this probability.
    pub top_p: Option<f64>,
    /// The seed of the sampling.
    pub seed: u64,
}

impl Default for Decoding {
    fn default() -> Self {
        Self { batch_size: 32, beams: 1, max_new_tokens: None, temperature: None, top_p: None, seed: 0 }
    }
}

impl Model {
    /// The default decoding, with as many beams as the checkpoint's generation config asks for.
    pub fn decoding(&self) -> Decoding {
        let beams = self.architecture.generation().and_then(|generation| generation.num_beams);
        Decoding { beams: beams.unwrap_or(1), ..Decoding::default() }
    }

    /// One prediction for each example, in order. Texts and outputs that were cut off are counted in a warning.
    ///
    /// A conversation gets the assistant's next turn or, if it ends with one, another in its place.
    pub fn predict(&self, examples: &[Example], decoding: &Decoding) -> Result<Vec<Prediction>> {
        self.predict_with(examples, decoding, |_| ())
    }

    /// Like [`predict`](Self::predict), and tells `progress` after each batch how many examples are done.
    pub fn predict_with(
        &self,
        examples: &[Example],
        decoding: &Decoding,
        mut progress: impl FnMut(usize),
    ) -> Result<Vec<Prediction>> {
        self.check_generation(decoding)?;
        let encoded = self.encode_inputs(examples)?;
        let (mut predictions, mut done) = (vec![None; encoded.len()], 0);
        self.in_batches(&encoded, decoding, |indices, batch, search| {
            for (&index, prediction) in indices.iter().zip(self.predict_batch(batch, search)?) {
                predictions[index] = Some(prediction);
            }
            done += indices.len();
            progress(done);
            Ok(())
        })?;
        let predictions: Vec<Prediction> = predictions.into_iter().flatten().collect();
        self.warn_of_cuts(predictions.iter().filter(|prediction| prediction.cut_off).count(), encoded.len(), decoding);
        Ok(predictions)
    }

    /// The loss and the metrics on `examples`.
    pub fn evaluate(&self, examples: &[Example], decoding: &Decoding) -> Result<Evaluation> {
        Ok(self.evaluate_with(examples, decoding, |_| ())?.evaluation)
    }

    /// Like [`evaluate`](Self::evaluate), with each class's scores too. It tells `progress` after each batch how many
    /// examples are done.
    pub fn evaluate_with(
        &self,
        examples: &[Example],
        decoding: &Decoding,
        progress: impl FnMut(usize),
    ) -> Result<Scores> {
        if examples.iter().any(|example| example.target.is_some()) {
            self.check_generation(decoding)?;
        }
        let tally = self.tally(examples, &self.encode(examples, "evaluation")?, decoding, progress)?;
        Ok(Outcome::of(self.task(), &[tally]).scores(self.labels()))
    }

    pub(crate) fn tally(
        &self,
        examples: &[Example],
        encoded: &[Encoded],
        decoding: &Decoding,
        mut progress: impl FnMut(usize),
    ) -> Result<Tally> {
        let (mut tally, mut done, mut cut_off) = (Tally::default(), 0, 0);
        // Either all examples have a target or none has. Whole texts and conversations leave nothing to predict.
        let has_targets = examples.iter().all(|example| example.target.is_some());
        self.in_batches(encoded, decoding, |indices, batch, search| {
            let predictions = if has_targets { self.predict_batch(batch, search)? } else { Vec::new() };
            let known: Vec<&Encoded> = batch.iter().copied().filter(|example| example.target.terms() > 0).collect();
            if !known.is_empty() {
                tally.add_loss(no_grad(|| self.loss(&known, 0.0))?.item::<f64>()?, count_terms(&known));
            }
            for (&index, prediction) in indices.iter().zip(&predictions) {
                match self.architecture.outputs() {
                    Some(outputs) => tally.score_outputs(outputs, prediction, &encoded[index].target),
                    None => tally.score_text(&prediction.text, examples[index].target.as_deref().unwrap_or_default()),
                }
                cut_off += usize::from(prediction.cut_off);
            }
            done += indices.len();
            progress(done);
            Ok(())
        })?;
        self.warn_of_cuts(cut_off, encoded.len(), decoding);
        tally.require_finite()
    }

    /// Refuses a generation config that cannot be followed, and says where it is overruled.
    pub(crate) fn check_generation(&self, decoding: &Decoding) -> Result<()> {
        let Some(generation) = self.architecture.generation() else { return Ok(()) };
        let asks_to_sample = decoding.temperature.or(decoding.top_p).is_some();
        if generation.do_sample == Some(true) && !asks_to_sample {
            tracing::warn!(
                "the model's `do_sample` is not followed: tokens are sampled only with --temperature or --top-p"
            );
        }
        generation.require_supported(asks_to_sample)
    }

    /// Gives `work` each batch: its places among the examples, the examples, and how to generate for them. A batch that
    /// does not fit in memory comes again in halves, so `work` must change nothing before it fails.
    fn in_batches(
        &self,
        encoded: &[Encoded],
        decoding: &Decoding,
        mut work: impl FnMut(&[usize], &[&Encoded], Search) -> Result<()>,
    ) -> Result<()> {
        require(decoding.batch_size > 0, "the batch size must be at least 1")?;
        let no_generation = GenerationConfig::default();
        let search = self.search(decoding, self.architecture.generation().unwrap_or(&no_generation))?;

        // Texts of similar length share a batch, so that little of the work is padding.
        let mut order: Vec<usize> = (0..encoded.len()).collect();
        order.sort_by_key(|&index| encoded[index].source.ids.len());
        let (mut rest, mut size) = (&order[..], decoding.batch_size);
        while !rest.is_empty() {
            let (indices, later) = rest.split_at(size.min(rest.len()));
            let batch: Vec<&Encoded> = indices.iter().map(|&index| &encoded[index]).collect();
            match work(indices, &batch, search.for_inputs(indices)) {
                Ok(()) => rest = later,
                Err(Error::Compute(singlet::Error::OutOfMemory { .. })) if indices.len() > 1 => {
                    size = indices.len() / 2;
                    tracing::info!("{} rows at once do not fit in memory, so going on with {size}", indices.len());
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn search<'a>(&self, decoding: &Decoding, config: &'a GenerationConfig) -> Result<Search<'a>> {
        let &Decoding { beams, max_new_tokens, temperature, top_p, seed, .. } = decoding;
        require(
            self.task().generates() || (beams == 1 && max_new_tokens.is_none() && temperature.or(top_p).is_none()),
            "this model generates no text, so beams, sampling and a limit on new tokens do not apply",
        )?;
        let mut search = Search::new(beams, self.max_new_tokens(decoding), config)?;
        search.max_length = config.max_length.filter(|_| max_new_tokens.or(config.max_new_tokens).is_none());
        search.sampling = Sampling::new(temperature, top_p, seed, config)?;
        require(beams == 1 || search.sampling.is_none(), "beam search does not sample\nhelp: leave out --beams")?;
        Ok(search)
    }

    fn max_new_tokens(&self, decoding: &Decoding) -> usize {
        let own = self.architecture.generation().and_then(|generation| generation.max_new_tokens);
        decoding.max_new_tokens.or(own).unwrap_or(self.preprocessing.max_target_length)
    }

    fn predict_batch(&self, batch: &[&Encoded], search: Search) -> Result<Vec<Prediction>> {
        no_grad(|| self.precision.run(|| self.architecture.predict(batch, search)))
    }

    fn warn_of_cuts(&self, count: usize, total: usize, decoding: &Decoding) {
        if count == 0 {
            return;
        }
        let limit = self.max_new_tokens(decoding);
        let own = self.architecture.generation().and_then(|generation| generation.max_length);
        match own.filter(|&length| decoding.max_new_tokens.is_none() && length <= limit) {
            Some(length) => {
                tracing::warn!("{count} of {total} outputs were cut off at the model's `max_length` of {length}")
            }
            None => tracing::warn!("{count} of {total} outputs were cut off at {limit} tokens"),
        }
    }
}
