//! A pretrained model's tokenizer: from texts to token ids, and back.

mod chat;
mod class;
mod files;
mod settings;

use std::path::PathBuf;

use tokenizers::{
    Encoding, ModelWrapper, PostProcessor, Token, TruncationDirection, TruncationParams, truncate_encodings,
};

pub(crate) use self::chat::Chat;
use self::class::Class;
use self::settings::Settings;
use crate::encoded::{Target, Tokens};
use crate::error::{Result, require};
use crate::files::use_tokenizer;
use crate::generate::Generated;
use crate::task::Prediction;

/// What loses the space before it under `clean_up_tokenization_spaces`.
const CLITICS: [&str; 10] = [".", "?", "!", ",", "' ", "n't", "'m", "'s", "'ve", "'re"];

/// Tokenising takes hundreds of bytes of memory for each byte of text. So a text is first cut to this many bytes for
/// each token that can be kept, which is far more than any real token has.
const BYTES_PER_TOKEN: usize = 256;
/// Texts up to this size are tokenised whole, so that the longer of a pair is known.
const LEAST_WINDOW: usize = 64 << 10;

pub(crate) struct Tokenizer {
    inner: tokenizers::Tokenizer,
    path: PathBuf,
    /// `tokenizer.json` as it was read, if it can be saved unchanged.
    definition: Option<Vec<u8>>,
    settings: Settings,
    /// Absent when `tokenizer.json` is used as it is written, though `transformers` might not do so.
    class: Option<Class>,
    /// The class to save it as.
    class_name: String,
    /// Whether a text that is too long loses its start, and not its end.
    cuts_left: bool,
    template_file: Option<String>,
}

impl Tokenizer {
    /// The length that `transformers` truncates to.
    pub fn max_length(&self) -> Option<usize> {
        let length = self.settings.model_max_length.as_f64().filter(|&length| length >= 1.0 && self.class.is_some());
        length.map(|length| length as usize)
    }

    pub fn end_token(&self) -> Option<i32> {
        self.inner.token_to_id(self.settings.token("eos")?).map(|id| id as i32)
    }

    /// A text or a pair among its special tokens, in at most `limit` ids, and each id's token type. As in
    /// `transformers`, the longer of a pair is shortened first.
    pub fn encode_segments(&self, text: &str, pair: Option<&str>, limit: usize) -> Result<(Tokens, Vec<i32>)> {
        let room = self.room(limit, self.special_tokens(pair.is_some()), 1 + usize::from(pair.is_some()))?;
        let [first, second] = [Some(text), pair].map(|text| text.map(|text| window(text, limit, self.cuts_left)));
        let was_cut = first != Some(text) || second != pair;
        let direction = if self.cuts_left { TruncationDirection::Left } else { TruncationDirection::Right };

        let (encoding, truncated) = use_tokenizer(&self.path, || {
            let encode = |text| self.inner.encode_fast(text, false);
            let room = TruncationParams { max_length: room, direction, ..TruncationParams::default() };
            let (first, second) = (encode(first.unwrap_or_default())?, second.map(encode).transpose()?);
            let (mut first, mut second) = truncate_encodings(first, second, &room)?;
            // What was cut off must go, or each piece of one text would be joined with each piece of the other.
            let pieces: usize = second.iter_mut().chain([&mut first]).map(|part| part.take_overflowing().len()).sum();
            Ok((self.inner.post_process(first, second, true)?, was_cut || pieces > 0))
        })?;
        let types = if self.has_token_types() { signed(encoding.get_type_ids()) } else { vec![0; encoding.len()] };
        Ok((Tokens { ids: signed(encoding.get_ids()), truncated }, types))
    }

    /// The start of a text for a causal model: the special tokens that open it, once, and none that would close it.
    pub fn encode_prompt(&self, text: &str, limit: usize) -> Result<Tokens> {
        let opening = self.opening_tokens()?;
        let room = self.room(limit, opening.len(), 1)?;
        let Tokens { ids, truncated } = self.encode_plain(text, limit, self.cuts_left)?;
        let ids = ids.strip_prefix(&opening[..]).unwrap_or(&ids);
        let excess = ids.len().saturating_sub(room);
        let kept = if self.cuts_left { &ids[excess..] } else { &ids[..ids.len() - excess] };
        Ok(Tokens { ids: [&opening, kept].concat(), truncated: truncated || excess > 0 })
    }

    /// The ids of `text` and then `end`, once, with no other special token, and at most `limit` in all.
    pub fn encode_target(&self, text: &str, end: Option<i32>, limit: usize) -> Result<Target> {
        let Tokens { mut ids, truncated } = self.encode_plain(text, limit, false)?;
        let was_ended = ids.pop_if(|last| Some(*last) == end).is_some();
        let room = limit - usize::from(end.is_some());
        let truncated = truncated || ids.len() > room;
        ids.truncate(room);
        let is_unreachable = !truncated && !was_ended && self.decode(&ids)?.trim() != text.trim();
        ids.extend(end);
        Ok(Target { ids, truncated, is_unreachable, ..Target::default() })
    }

    /// What a model generated, as text. It is whole if it closes with one of the `ends`.
    pub fn prediction(&self, output: &Generated, ends: &[i32]) -> Result<Prediction> {
        let whole = output.tokens.split_last().filter(|(last, _)| ends.contains(last));
        let text = self.decode(whole.map_or(&output.tokens, |(_, text)| text))?;
        Ok(Prediction::generated(text, output.mean_log_probability(), whole.is_none()))
    }

    /// The ids of as much of `text` as `limit` of them can come from, with no special tokens added.
    fn encode_plain(&self, text: &str, limit: usize, cuts_left: bool) -> Result<Tokens> {
        let kept = window(text, limit, cuts_left);
        let encoding = use_tokenizer(&self.path, || self.inner.encode_fast(kept, false))?;
        Ok(Tokens { ids: signed(encoding.get_ids()), truncated: kept.len() < text.len() })
    }

    /// The text of `ids`, without special tokens.
    fn decode(&self, ids: &[i32]) -> Result<String> {
        let ids: Vec<u32> = ids.iter().map(|&id| id as u32).collect();
        let text = use_tokenizer(&self.path, || self.inner.decode(&ids, true))?;
        // A byte-pair encoding keeps every space, so there are none to take back.
        let is_bpe = matches!(self.inner.get_model(), ModelWrapper::BPE(_));
        if self.settings.clean_up_tokenization_spaces != Some(true)
            || (is_bpe && self.settings.cleans_up_bpe != Some(true))
        {
            return Ok(text);
        }
        Ok(CLITICS.iter().fold(text, |text, clitic| text.replace(&format!(" {clitic}"), clitic.trim_end())))
    }

    /// How many special tokens go around a text or a pair.
    fn special_tokens(&self, is_pair: bool) -> usize {
        self.inner.get_post_processor().map_or(0, |processor| processor.added_tokens(is_pair))
    }

    /// The special tokens that go before a text.
    fn opening_tokens(&self) -> Result<Vec<i32>> {
        let one_token = Encoding::from_tokens(vec![Token::new(0, String::new(), (0, 0))], 0);
        let framed = use_tokenizer(&self.path, || self.inner.post_process(one_token, None, true))?;
        let count = framed.get_special_tokens_mask().iter().take_while(|&&is_special| is_special == 1).count();
        Ok(signed(&framed.get_ids()[..count]))
    }

    /// What `special` tokens leave of `limit`, which must be enough for one token of each of the `texts`.
    fn room(&self, limit: usize, special: usize, texts: usize) -> Result<usize> {
        let least = special + texts;
        require(
            limit >= least,
            format!("with its special tokens, this model needs a maximum length of {least} or more"),
        )?;
        Ok(limit - special)
    }

    /// Whether `transformers` tells the model which text of a pair each token is from.
    fn has_token_types(&self) -> bool {
        match (self.class, &self.settings.model_input_names) {
            (None, _) => true,
            (_, Some(names)) => names.iter().any(|name| name == "token_type_ids"),
            (Some(class), None) => class == Class::Bert,
        }
    }
}

/// The start of `text`, or its end, that is enough for `limit` tokens.
fn window(text: &str, limit: usize, cuts_left: bool) -> &str {
    let size = limit.saturating_mul(BYTES_PER_TOKEN).max(LEAST_WINDOW);
    match cuts_left {
        true => &text[text.ceil_char_boundary(text.len().saturating_sub(size))..],
        false => &text[..text.floor_char_boundary(size)],
    }
}

fn signed(ids: &[u32]) -> Vec<i32> {
    ids.iter().map(|&id| id as i32).collect()
}
