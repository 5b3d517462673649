//! `tokenizer_config.json`, and the two older files that it took over from.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use tokenizers::{AddedToken, Tokenizer};

use super::class::Class;
use crate::error::Result;
use crate::files::{ADDED_TOKENS, SPECIAL_TOKENS, Source, TOKENIZER_CONFIG, is_set};

/// The keys that change a result, by the names that `transformers` gives them.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Settings {
    pub tokenizer_class: Option<String>,
    #[serde(deserialize_with = "truth")]
    pub do_lower_case: Option<bool>,
    #[serde(deserialize_with = "truth")]
    pub strip_accents: Option<bool>,
    #[serde(deserialize_with = "truth")]
    pub tokenize_chinese_chars: Option<bool>,
    #[serde(deserialize_with = "truth")]
    pub add_prefix_space: Option<bool>,
    #[serde(deserialize_with = "truth")]
    pub add_bos_token: Option<bool>,
    #[serde(deserialize_with = "truth")]
    pub legacy: Option<bool>,
    #[serde(deserialize_with = "truth")]
    pub split_special_tokens: Option<bool>,
    pub truncation_side: Option<Side>,
    pub model_max_length: Value,
    pub model_input_names: Option<Vec<String>>,
    #[serde(deserialize_with = "truth")]
    pub clean_up_tokenization_spaces: Option<bool>,
    #[serde(rename = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output")]
    pub cleans_up_bpe: Option<bool>,
    added_tokens_decoder: Option<BTreeMap<u32, Value>>,

    /// The special tokens that have a key of their own, such as `eos_token`.
    #[serde(skip)]
    pub named: BTreeMap<String, AddedToken>,
    #[serde(skip)]
    unnamed: Vec<AddedToken>,
    /// The files as they were read, by name.
    #[serde(skip)]
    pub files: BTreeMap<&'static str, Map<String, Value>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Side {
    Left,
    Right,
}

impl Settings {
    pub fn read(source: &Source) -> Result<Self> {
        let mut this: Self = source.optional_json(TOKENIZER_CONFIG)?.unwrap_or_default();
        // A config that lists the added tokens makes the older files void.
        let older = [SPECIAL_TOKENS, ADDED_TOKENS].into_iter().filter(|_| this.added_tokens_decoder.is_none());
        for file in [TOKENIZER_CONFIG].into_iter().chain(older).collect::<Vec<_>>() {
            this.files.extend(source.optional_json(file)?.map(|keys| (file, keys)));
        }
        Ok(this)
    }

    /// Works out the special tokens, which the files give or leave to the `class`.
    pub fn name_tokens(&mut self, class: Class) {
        for (role, token) in class.special_tokens() {
            self.named.insert(format!("{role}_token"), AddedToken::from(*token, true));
        }
        for (key, value) in [TOKENIZER_CONFIG, SPECIAL_TOKENS].iter().filter_map(|file| self.files.get(file)).flatten()
        {
            match value {
                Value::Null => _ = self.named.remove(key),
                _ if key.ends_with("_token") => {
                    self.named.extend(parse_token(value, true).map(|one| (key.clone(), one)))
                }
                Value::Array(tokens) if key.ends_with("_special_tokens") => {
                    self.unnamed.extend(tokens.iter().filter_map(|token| parse_token(token, true)));
                }
                Value::Object(tokens) if key.ends_with("_special_tokens") => {
                    let parse = |(key, token): (&String, _)| Some((key.clone(), parse_token(token, true)?));
                    self.named.extend(tokens.iter().filter_map(parse));
                }
                _ => {}
            }
        }
        if class == Class::T5 {
            self.unnamed.extend((0..100).map(|number| AddedToken::from(format!("<extra_id_{number}>"), true)));
        }
    }

    /// The special token of a role, such as `eos`.
    pub fn token(&self, role: &str) -> Option<&str> {
        self.named.get(&format!("{role}_token")).map(|token| token.content.as_str())
    }

    /// Gives `tokenizer` the added and the special tokens that its own file lacks, if the model has embeddings for them.
    pub fn add_tokens(&self, tokenizer: &mut Tokenizer, vocabulary_size: usize) -> tokenizers::Result<()> {
        let mut special: Vec<AddedToken> = self.named.values().chain(&self.unnamed).cloned().collect();
        let mut added = BTreeMap::new();
        for (content, id) in self.files.get(ADDED_TOKENS).into_iter().flatten() {
            let is_special = special.iter().any(|token| token.content == *content);
            added.insert(id.as_u64(), AddedToken::from(content, is_special));
        }
        for (&id, token) in self.added_tokens_decoder.iter().flatten() {
            added.extend(parse_token(token, token["special"] == true).map(|token| (Some(id.into()), token)));
        }
        added.retain(|id, _| id.is_some_and(|id| id < vocabulary_size as u64));
        tokenizer.add_tokens(added.into_values())?;

        let present = tokenizer.get_added_vocabulary().get_vocab();
        special
            .retain(|token| !present.contains_key(&token.content) && tokenizer.token_to_id(&token.content).is_some());
        tokenizer.add_tokens(special)?;
        tokenizer.set_encode_special_tokens(self.split_special_tokens == Some(true));
        Ok(())
    }

    /// The chat template in the config, which has either one or a list of named ones.
    pub fn chat_template(&self) -> Option<&str> {
        match self.files.get(TOKENIZER_CONFIG)?.get("chat_template")? {
            Value::Array(templates) => templates.iter().find(|one| one["name"] == "default")?["template"].as_str(),
            template => template.as_str(),
        }
    }
}

/// A token that is written as its text, or as an object with its options.
fn parse_token(value: &Value, is_special: bool) -> Option<AddedToken> {
    let token = AddedToken::from(value.as_str().or(value["content"].as_str())?, is_special);
    let option = |key: &str| value[key] == true;
    let token = token.lstrip(option("lstrip")).rstrip(option("rstrip")).single_word(option("single_word"));
    Some(token.normalized(value["normalized"].as_bool().unwrap_or(!is_special)))
}

/// A switch as Python takes it, which may be written as 1 or 0.
fn truth<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<bool>, D::Error> {
    Ok(Option::<Value>::deserialize(deserializer)?.as_ref().map(is_set))
}
