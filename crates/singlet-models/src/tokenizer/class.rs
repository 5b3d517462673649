//! The tokenizer classes of `transformers` 5. Each takes only the vocabulary from `tokenizer.json`, and builds the
//! rest of the pipeline from `tokenizer_config.json`.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokenizers::models::unigram::Unigram;
use tokenizers::processors::template::{SpecialToken, TemplateProcessing};
use tokenizers::{DecoderWrapper, ModelWrapper, NormalizerWrapper, PreTokenizerWrapper, Result, Tokenizer};

use super::settings::Settings;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    Bert,
    Roberta,
    XlmRoberta,
    T5,
    Llama,
    Gpt2,
    /// It uses `tokenizer.json` as it is written.
    Generic,
}

impl Class {
    pub const GENERIC_NAME: &str = "PreTrainedTokenizerFast";

    pub fn named(name: &str) -> Option<Self> {
        Some(match name.strip_suffix("Fast").unwrap_or(name) {
            "BertTokenizer" | "ElectraTokenizer" => Self::Bert,
            "RobertaTokenizer" | "BartTokenizer" => Self::Roberta,
            "XLMRobertaTokenizer" => Self::XlmRoberta,
            "T5Tokenizer" => Self::T5,
            "LlamaTokenizer" => Self::Llama,
            "GPT2Tokenizer" => Self::Gpt2,
            "PreTrainedTokenizer" | "TokenizersBackend" | "PythonBackend" => Self::Generic,
            _ => return None,
        })
    }

    /// The name of the class of a model whose files name none.
    pub fn usual_name(model_type: &Value) -> &'static str {
        match model_type.as_str() {
            Some("bert") => "BertTokenizer",
            Some("roberta") => "RobertaTokenizer",
            Some("xlm-roberta") => "XLMRobertaTokenizer",
            Some("t5") => "T5Tokenizer",
            _ => Self::GENERIC_NAME,
        }
    }

    /// The special tokens that it has unless its config says otherwise, by role.
    pub fn special_tokens(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Bert => &[("unk", "[UNK]"), ("sep", "[SEP]"), ("pad", "[PAD]"), ("cls", "[CLS]"), ("mask", "[MASK]")],
            Self::Roberta | Self::XlmRoberta => &[
                ("bos", "<s>"),
                ("eos", "</s>"),
                ("sep", "</s>"),
                ("cls", "<s>"),
                ("unk", "<unk>"),
                ("pad", "<pad>"),
                ("mask", "<mask>"),
            ],
            Self::T5 => &[("eos", "</s>"), ("unk", "<unk>"), ("pad", "<pad>")],
            Self::Llama => &[("bos", "<s>"), ("eos", "</s>"), ("unk", "<unk>")],
            Self::Gpt2 => &[("bos", "<|endoftext|>"), ("eos", "<|endoftext|>"), ("unk", "<|endoftext|>")],
            Self::Generic => &[],
        }
    }

    /// Whether the vocabulary is of the kind that it is built on.
    pub fn suits(self, model: &ModelWrapper) -> bool {
        match self {
            Self::Bert => matches!(model, ModelWrapper::WordPiece(_)),
            Self::XlmRoberta | Self::T5 => matches!(model, ModelWrapper::Unigram(_)),
            Self::Roberta | Self::Llama | Self::Gpt2 => matches!(model, ModelWrapper::BPE(_)),
            Self::Generic => true,
        }
    }

    /// Replaces the pipeline around the vocabulary of a tokenizer that it [suits](Self::suits).
    pub fn rebuild(self, tokenizer: &mut Tokenizer, settings: &Settings) -> Result<()> {
        let prefix_space = settings.add_prefix_space.unwrap_or(matches!(self, Self::XlmRoberta | Self::Llama));
        let [normalizer, pre_tokenizer, decoder] = match self {
            Self::Generic => return Ok(()),
            Self::Bert => [
                json!({
                    "type": "BertNormalizer", "clean_text": true, "strip_accents": settings.strip_accents,
                    "handle_chinese_chars": settings.tokenize_chinese_chars.unwrap_or(true),
                    "lowercase": settings.do_lower_case.unwrap_or(true),
                }),
                json!({"type": "BertPreTokenizer"}),
                json!({"type": "WordPiece", "prefix": "##", "cleanup": true}),
            ],
            Self::Roberta | Self::Gpt2 => {
                let bytes = json!({"type": "ByteLevel", "add_prefix_space": prefix_space, "trim_offsets": true});
                [Value::Null, bytes.clone(), bytes]
            }
            Self::T5 | Self::XlmRoberta => {
                let spaces = metaspace(if self == Self::T5 || prefix_space { "always" } else { "never" }, true);
                let words = json!({"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, spaces]});
                [character_map(tokenizer)?, words, spaces]
            }
            Self::Llama => {
                let scheme = if settings.legacy == Some(true) { "always" } else { "first" };
                let steps = json!([
                    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
                    {"type": "ByteFallback"},
                    {"type": "Fuse"},
                    {"type": "Strip", "content": " ", "start": usize::from(prefix_space), "stop": 0},
                ]);
                let spaces = metaspace(if prefix_space { scheme } else { "never" }, false);
                [Value::Null, spaces, json!({"type": "Sequence", "decoders": steps})]
            }
        };
        self.reset_model(tokenizer, settings)?;
        tokenizer.with_normalizer(part::<NormalizerWrapper>(normalizer)?)?;
        tokenizer.with_pre_tokenizer(part::<PreTokenizerWrapper>(pre_tokenizer)?);
        tokenizer.with_decoder(part::<DecoderWrapper>(decoder)?);

        let (first, last, single, pair) = match self {
            Self::Bert => ("cls", "sep", "first $A last", "first $A last $B:1 last:1"),
            Self::Roberta => ("cls", "sep", "first $A last", "first $A last last $B last"),
            Self::XlmRoberta => ("bos", "eos", "first $A last", "first $A last last $B last"),
            Self::T5 => ("eos", "eos", "$A last", "$A last $B last"),
            // These keep the file's own special tokens around a text.
            Self::Llama | Self::Gpt2 | Self::Generic => return Ok(()),
        };
        let id = |role: &str| {
            let id = settings.token(role).and_then(|token| tokenizer.token_to_id(token));
            id.ok_or_else(|| format!("its `{role}_token` is not in the vocabulary"))
        };
        let ids = [id(first)?, id(last)?];
        set_template(tokenizer, single, pair, ids)
    }

    /// Puts the class's own options in place of those in the file.
    fn reset_model(self, tokenizer: &mut Tokenizer, settings: &Settings) -> Result<()> {
        let mut model = tokenizer.get_model().clone();
        match &mut model {
            ModelWrapper::WordPiece(pieces) => {
                pieces.unk_token = settings.token("unk").unwrap_or_default().into();
                (pieces.continuing_subword_prefix, pieces.max_input_chars_per_word) = ("##".into(), 100);
            }
            ModelWrapper::BPE(pairs) => {
                (pairs.dropout, pairs.unk_token, pairs.ignore_merges) = (None, None, false);
                (pairs.fuse_unk, pairs.byte_fallback) = (self == Self::Llama, self == Self::Llama);
            }
            ModelWrapper::Unigram(pieces) => {
                let unknown = if self == Self::T5 { 2 } else { 3 };
                *pieces = Unigram::from(pieces.iter().cloned().collect(), Some(unknown), false)?;
            }
            ModelWrapper::WordLevel(_) => {}
        }
        tokenizer.with_model(model);
        Ok(())
    }
}

/// Puts two special tokens, which the patterns call `first` and `last`, around a text or a pair.
pub(super) fn set_template(tokenizer: &mut Tokenizer, single: &str, pair: &str, [first, last]: [u32; 2]) -> Result<()> {
    let special =
        |name: &str, id| SpecialToken::new(name.into(), vec![id], vec![tokenizer.id_to_token(id).unwrap_or_default()]);
    let mut builder = TemplateProcessing::builder();
    builder.try_single(single)?.try_pair(pair)?.special_tokens(vec![special("first", first)?, special("last", last)?]);
    tokenizer.with_post_processor(Some(builder.build()?));
    Ok(())
}

fn metaspace(prepend_scheme: &str, split: bool) -> Value {
    json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": prepend_scheme, "split": split})
}

/// SentencePiece's table of replacements, which is the one normalizer that is kept, or null.
fn character_map(tokenizer: &Tokenizer) -> Result<Value> {
    let normalizer = serde_json::to_value(tokenizer.get_normalizer())?;
    let mut steps = normalizer["normalizers"].as_array().into_iter().flatten().chain([&normalizer]);
    Ok(steps.find(|step| step["type"] == "Precompiled").cloned().unwrap_or_default())
}

/// Through text, since some of the crate's parts borrow from what they are parsed from.
fn part<T: DeserializeOwned>(definition: Value) -> Result<Option<T>> {
    Ok(serde_json::from_str(&definition.to_string())?)
}
