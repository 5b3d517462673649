//! `generation_config.json`: how a checkpoint asks to be decoded.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::error::{Result, require};
use crate::files::{CONFIG, GENERATION_CONFIG, Pretrained, Staging, is_set};

/// The keys that are followed. A model with no file of its own has them in `config.json`.
const SUPPORTED: [&str; 24] = [
    "bos_token_id",
    "eos_token_id",
    "pad_token_id",
    "decoder_start_token_id",
    "max_length",
    "max_new_tokens",
    "min_length",
    "min_new_tokens",
    "num_beams",
    "length_penalty",
    "early_stopping",
    "renormalize_logits",
    "repetition_penalty",
    "no_repeat_ngram_size",
    "bad_words_ids",
    "suppress_tokens",
    "begin_suppress_tokens",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "do_sample",
    "temperature",
    "top_k",
    "top_p",
    "min_p",
];

/// The other keys that change which tokens are chosen, each with the number, if any, at which it does not.
const UNSUPPORTED: [(&str, Option<f64>); 13] = [
    ("sequence_bias", None),
    ("guidance_scale", Some(1.0)),
    ("penalty_alpha", None),
    ("num_beam_groups", Some(1.0)),
    ("encoder_repetition_penalty", Some(1.0)),
    ("encoder_no_repeat_ngram_size", None),
    ("exponential_decay_length_penalty", None),
    ("stop_strings", None),
    ("force_words_ids", None),
    ("constraints", None),
    ("dola_layers", None),
    ("watermarking_config", None),
    ("token_healing", None),
];

/// Those that matter only when sampling.
const UNSUPPORTED_IN_SAMPLING: [(&str, Option<f64>); 4] =
    [("typical_p", Some(1.0)), ("top_h", None), ("epsilon_cutoff", None), ("eta_cutoff", None)];

/// One token id, a list of them, or null.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Option<OneOrSeveral>")]
pub(crate) struct TokenIds(pub Vec<i32>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a token id, or a list of them")]
enum OneOrSeveral {
    One(i32),
    Several(Vec<i32>),
}

impl From<Option<OneOrSeveral>> for TokenIds {
    fn from(ids: Option<OneOrSeveral>) -> Self {
        Self(match ids {
            None => Vec::new(),
            Some(OneOrSeveral::One(id)) => vec![id],
            Some(OneOrSeveral::Several(ids)) => ids,
        })
    }
}

/// The fields have the names that `transformers` gives them.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct GenerationConfig {
    eos_token_id: TokenIds,
    pub bos_token_id: Option<i32>,
    pub decoder_start_token_id: Option<i32>,
    pub max_length: Option<usize>,
    pub max_new_tokens: Option<usize>,
    pub(super) min_length: Option<usize>,
    pub(super) min_new_tokens: Option<usize>,
    pub num_beams: Option<usize>,
    pub(super) length_penalty: Option<f32>,
    /// True, false or "never".
    pub(super) early_stopping: Value,
    pub(super) renormalize_logits: Option<bool>,
    pub(super) repetition_penalty: Option<f32>,
    pub(super) no_repeat_ngram_size: Option<usize>,
    pub(super) bad_words_ids: Option<Vec<Vec<i32>>>,
    pub(super) suppress_tokens: TokenIds,
    pub(super) begin_suppress_tokens: TokenIds,
    pub(super) forced_bos_token_id: TokenIds,
    pub(super) forced_eos_token_id: TokenIds,
    pub do_sample: Option<bool>,
    pub(super) temperature: Option<f64>,
    pub(super) top_k: Option<i64>,
    pub(super) top_p: Option<f64>,
    pub(super) min_p: Option<f64>,
    /// Every key, to be saved again.
    #[serde(skip)]
    keys: Map<String, Value>,
}

impl GenerationConfig {
    /// The plain rules, with these end tokens.
    pub fn ending_at(ends: &[i32]) -> Self {
        Self { eos_token_id: TokenIds(ends.to_vec()), ..Self::default() }
    }

    /// Loads that of a model whose own config has these `ends`.
    pub fn load(files: &Pretrained, ends: &[i32], vocabulary_size: usize) -> Result<Self> {
        let source = files.source_of(GENERATION_CONFIG)?;
        let file = if source.find(GENERATION_CONFIG)?.is_some() { GENERATION_CONFIG } else { CONFIG };
        let mut this = Self { keys: source.json(file)?, ..source.json(file)? };
        if file == CONFIG {
            let unsupported = || UNSUPPORTED.iter().chain(&UNSUPPORTED_IN_SAMPLING).map(|(key, _)| *key);
            let is_known = |key: &str| SUPPORTED.into_iter().chain(unsupported()).any(|known| known == key);
            this.keys.retain(|key, value| is_known(key) && !value.is_null());
            ends.iter().for_each(|&end| this.add_end(end));
        }
        this.fault(vocabulary_size).map_or(Ok(this), |fault| Err(source.error(format!("in {file}, {fault}"))))
    }

    fn fault(&self, vocabulary_size: usize) -> Option<String> {
        let forced = self.forced_bos_token_id.0.iter().chain(&self.forced_eos_token_id.0);
        let is_token = |id: &&i32| usize::try_from(**id).is_ok_and(|id| id < vocabulary_size);
        if let Some(id) = forced.chain(&self.decoder_start_token_id).find(|id| !is_token(id)) {
            Some(format!("the special token {id} is outside the vocabulary of {vocabulary_size}"))
        } else if self.repetition_penalty.is_some_and(|penalty| penalty <= 0.0 || !penalty.is_finite()) {
            Some("`repetition_penalty` must be above 0".into())
        } else {
            None
        }
    }

    /// The tokens that end an output.
    pub fn ends(&self) -> &[i32] {
        &self.eos_token_id.0
    }

    /// Makes generation stop at `end` too, here and wherever the saved model goes.
    pub fn add_end(&mut self, end: i32) {
        let ends = &mut self.eos_token_id.0;
        if !ends.contains(&end) {
            ends.push(end);
            self.keys.insert("eos_token_id".into(), if ends.len() == 1 { json!(end) } else { json!(ends) });
        }
    }

    /// Drops its limits on the length, which a limit of the user's replaces.
    pub fn forget_limits(&mut self) {
        (self.max_length, self.max_new_tokens) = (None, None);
        self.keys.retain(|key, _| key != "max_length" && key != "max_new_tokens");
    }

    /// Refuses a key that would make `transformers` choose other tokens.
    pub fn require_supported(&self, samples: bool) -> Result<()> {
        let checked = UNSUPPORTED.iter().chain(UNSUPPORTED_IN_SAMPLING.iter().filter(|_| samples));
        for (key, neutral) in checked {
            let is_neutral = |value: &Value| !is_set(value) || (neutral.is_some() && value.as_f64() == *neutral);
            require(
                self.keys.get(*key).is_none_or(is_neutral),
                format!(
                    "the model asks to generate with `{key}`, which is not supported\nhelp: remove it from {GENERATION_CONFIG}"
                ),
            )?;
        }
        Ok(())
    }

    /// Writes the file, with those of the `defaults` that it lacks.
    pub fn save(&self, folder: &mut Staging, defaults: &[(&str, Value)]) -> Result<()> {
        let mut keys = self.keys.clone();
        for (key, value) in defaults {
            if keys.get(*key).is_none_or(Value::is_null) {
                keys.insert((*key).into(), value.clone());
            }
        }
        folder.write_json(GENERATION_CONFIG, &keys)
    }
}
