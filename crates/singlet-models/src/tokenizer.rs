//! A pretrained model's `tokenizer.json`.

use std::path::PathBuf;

use serde_json::Value;
use tokenizers::{PostProcessor, TruncationParams, truncate_encodings};

use crate::architecture::{Prediction, Tokens};
use crate::error::{Error, Result, require};
use crate::files::{Source, Staging, parse_tokenizer, use_tokenizer};
use crate::generate::Generated;

const TOKENIZER: &str = "tokenizer.json";
const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
const MAX_TOKENIZER_BYTES: u64 = 256 << 20;

/// What loses the space before it under `clean_up_tokenization_spaces`.
const CLITICS: [&str; 10] = [".", "?", "!", ",", "' ", "n't", "'m", "'s", "'ve", "'re"];

pub(crate) struct Tokenizer {
    inner: tokenizers::Tokenizer,
    path: PathBuf,
    /// The files as they were read, to be saved unchanged.
    definition: Vec<u8>,
    config: Option<Value>,
}

impl Tokenizer {
    /// Loads the tokenizer of a model that has `vocabulary_size` embeddings.
    pub fn load(source: &Source, vocabulary_size: usize) -> Result<Self> {
        let (path, definition) = source.read(TOKENIZER, MAX_TOKENIZER_BYTES)?;
        let mut inner = parse_tokenizer(&path, &definition)?;
        // The file can carry its own padding and truncation, which would overrule the model's.
        inner.with_padding(None).with_truncation(None).map_err(|error| Error::model_file(&path, error))?;

        let tokens = inner.get_vocab(true).into_values().max().map_or(0, |last| last as usize + 1);
        if tokens > vocabulary_size {
            let cause = format!("it has {tokens} tokens, and the model has embeddings for {vocabulary_size}");
            return Err(Error::model_file(&path, cause));
        }
        Ok(Self { inner, path, definition, config: source.optional_json(TOKENIZER_CONFIG)? })
    }

    /// The ids of `text` and then `end`, with no other special token, and at most `limit` in all.
    pub fn encode_ending(&self, text: &str, end: i32, limit: usize) -> Result<Tokens> {
        let mut ids = signed(use_tokenizer(&self.path, || self.inner.encode_fast(text, false))?.get_ids());
        let truncated = ids.len() >= limit;
        ids.truncate(limit - 1);
        ids.push(end);
        Ok(Tokens { ids, truncated })
    }

    /// A text or a pair among its special tokens, in at most `limit` ids, and each id's token type. As in
    /// `transformers`, the longer of a pair is shortened first.
    pub fn encode_segments(&self, text: &str, pair: Option<&str>, limit: usize) -> Result<(Tokens, Vec<i32>)> {
        let special = self.inner.get_post_processor().map_or(0, |processor| processor.added_tokens(pair.is_some()));
        let least = special + 1 + usize::from(pair.is_some());
        require(
            limit >= least,
            format!("with its special tokens, this model needs a maximum length of {least} or more"),
        )?;

        let (encoding, truncated) = use_tokenizer(&self.path, || {
            let encode = |text| self.inner.encode_fast(text, false);
            let room = TruncationParams { max_length: limit - special, ..TruncationParams::default() };
            let (mut first, mut second) = truncate_encodings(encode(text)?, pair.map(encode).transpose()?, &room)?;
            // What was cut off must go, or each piece of one text would be joined with each piece of the other.
            let pieces: usize = second.iter_mut().chain([&mut first]).map(|part| part.take_overflowing().len()).sum();
            Ok((self.inner.post_process(first, second, true)?, pieces > 0))
        })?;
        Ok((Tokens { ids: signed(encoding.get_ids()), truncated }, signed(encoding.get_type_ids())))
    }

    /// What a model generated, as text. It is whole if it closes with one of the `ends`.
    pub fn prediction(&self, output: &Generated, ends: &[i32]) -> Result<Prediction> {
        let whole = output.tokens.split_last().filter(|(last, _)| ends.contains(last));
        Ok(Prediction {
            text: self.decode(whole.map_or(&output.tokens, |(_, text)| text))?,
            score: f64::from(output.mean_log_probability()).exp(),
            cut_off: whole.is_none(),
        })
    }

    /// The text of `ids`, without special tokens.
    fn decode(&self, ids: &[i32]) -> Result<String> {
        let ids: Vec<u32> = ids.iter().map(|&id| id as u32).collect();
        let text = use_tokenizer(&self.path, || self.inner.decode(&ids, true))?;
        if self.config.as_ref().is_some_and(|config| config["clean_up_tokenization_spaces"] == true) {
            return Ok(CLITICS
                .iter()
                .fold(text, |text, clitic| text.replace(&format!(" {clitic}"), clitic.trim_end())));
        }
        Ok(text)
    }

    pub fn save(&self, folder: &mut Staging) -> Result<()> {
        folder.write(TOKENIZER, &self.definition)?;
        self.config.as_ref().map_or(Ok(()), |config| folder.write_json(TOKENIZER_CONFIG, config))
    }
}

fn signed(ids: &[u32]) -> Vec<i32> {
    ids.iter().map(|&id| id as i32).collect()
}
