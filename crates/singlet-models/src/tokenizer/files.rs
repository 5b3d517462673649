//! Loading a tokenizer as `AutoTokenizer` does, and saving it so that `AutoTokenizer` gives the same tokens.

use std::path::PathBuf;

use serde_json::{Map, Value, json};
use tokenizers::models::bpe::BPE;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::{ModelWrapper, TruncationDirection};

use super::Tokenizer;
use super::class::{Class, set_template};
use super::settings::{Settings, Side};
use crate::error::{Error, Result, quoted};
use crate::files::{
    BPE_MERGES, BPE_VOCABULARY, BYTE_ORDER_MARK, CHAT_TEMPLATE, Pretrained, Source, Staging, TOKENIZER,
    TOKENIZER_CONFIG, WORD_PIECES, parse_tokenizer, use_tokenizer,
};

const MAX_TOKENIZER_BYTES: u64 = 256 << 20;
const MAX_TEMPLATE_BYTES: u64 = 1 << 20;

impl Tokenizer {
    /// Loads the tokenizer of a model that has `vocabulary_size` embeddings.
    pub fn load(files: &Pretrained, vocabulary_size: usize) -> Result<Self> {
        let source = files.tokenizer_source()?;
        let mut settings = Settings::read(source)?;
        let given = settings.tokenizer_class.as_deref().or(files.config["tokenizer_class"].as_str());
        let (is_given, name) =
            (given.is_some(), given.unwrap_or(Class::usual_name(&files.config["model_type"])).to_owned());
        let class = Class::named(&name);
        settings.name_tokens(class.unwrap_or(Class::Generic));

        let (path, definition, mut inner) = read_vocabulary(source, class, &settings, &name)?;
        let class = class.filter(|class| class.suits(inner.get_model()) && !files.is_first_release);
        if class.is_none() && is_given && !files.is_first_release {
            let name = quoted(&name);
            tracing::warn!("the tokenizer is not built as `transformers` builds a {name}, but as {TOKENIZER} has it");
        }
        let cuts_left = inner.get_truncation().is_some_and(|own| own.direction == TruncationDirection::Left);
        use_tokenizer(&path, || {
            // The file can carry its own padding and truncation, which would overrule the model's.
            inner.with_padding(None).with_truncation(None)?;
            class.map_or(Ok(()), |class| {
                settings.add_tokens(&mut inner, vocabulary_size).and_then(|()| class.rebuild(&mut inner, &settings))
            })
        })?;
        let tokens = inner.get_vocab(true).into_values().max().map_or(0, |last| last as usize + 1);
        if tokens > vocabulary_size {
            let cause = format!("it has {tokens} tokens, and the model has embeddings for {vocabulary_size}");
            return Err(Error::model_file(&path, cause));
        }

        let side = settings.truncation_side.unwrap_or(if cuts_left { Side::Left } else { Side::Right });
        let template_file = source.find(CHAT_TEMPLATE)?.map(|_| read_text(source, CHAT_TEMPLATE, MAX_TEMPLATE_BYTES));
        Ok(Self {
            cuts_left: side == Side::Left && class.is_some(),
            template_file: template_file.transpose()?.map(|(_, text)| text),
            class_name: if class.is_some() { name } else { Class::GENERIC_NAME.into() },
            inner,
            path,
            definition,
            settings,
            class,
        })
    }

    /// Makes a tokenizer that no class accounts for, and that adds no special token, close each text with `end`.
    pub fn close_texts_with(&mut self, end: i32) -> Result<()> {
        if self.class.is_none() && self.special_tokens(false) == 0 {
            use_tokenizer(&self.path, || set_template(&mut self.inner, "$A last", "$A last $B last", [end as u32; 2]))?;
            self.definition = None;
        }
        Ok(())
    }

    /// Writes its files. With a `max_length`, that is where `transformers` will truncate.
    pub fn save(&self, folder: &mut Staging, max_length: Option<usize>) -> Result<()> {
        match &self.definition {
            Some(definition) => {
                folder.write(TOKENIZER, definition.strip_prefix(BYTE_ORDER_MARK).unwrap_or(definition))?
            }
            None => folder.write(TOKENIZER, use_tokenizer(&self.path, || self.inner.to_string(false))?.as_bytes())?,
        }
        if let Some(template) = &self.template_file {
            folder.write(CHAT_TEMPLATE, template.as_bytes())?;
        }
        let mut files = self.settings.files.clone();
        let config = files.entry(TOKENIZER_CONFIG).or_default();
        // An adapter's folder has no `config.json` to tell the class by.
        config.insert("tokenizer_class".into(), json!(self.class_name));
        config.extend(max_length.map(|length| ("model_max_length".into(), json!(length))));
        if self.class.is_none() {
            self.spell_out_defaults(config, max_length.is_some());
        }
        files.iter().try_for_each(|(file, keys)| folder.write_json(file, keys))
    }

    /// The generic class knows nothing of the one that it stands in for.
    fn spell_out_defaults(&self, config: &mut Map<String, Value>, is_encoder: bool) {
        for (key, token) in &self.settings.named {
            if self.inner.token_to_id(&token.content).is_some() {
                config.entry(key).or_insert(json!(token.content));
            }
        }
        config.insert("truncation_side".into(), json!("right"));
        if is_encoder {
            config.insert("model_input_names".into(), json!(["input_ids", "token_type_ids", "attention_mask"]));
        }
    }
}

/// The path of the file that has the vocabulary, the contents if that is `tokenizer.json`, and the tokenizer in it.
fn read_vocabulary(
    source: &Source,
    class: Option<Class>,
    settings: &Settings,
    class_name: &str,
) -> Result<(PathBuf, Option<Vec<u8>>, tokenizers::Tokenizer)> {
    if source.find(TOKENIZER)?.is_none() {
        match class {
            Some(Class::Bert) if source.find(WORD_PIECES)?.is_some() => {
                let (path, text) = read_text(source, WORD_PIECES, MAX_TOKENIZER_BYTES)?;
                let build = || WordPiece::builder().vocab(WordPiece::read_bytes(text.as_bytes())?).build();
                let tokenizer = tokenizers::Tokenizer::new(use_tokenizer(&path, build)?);
                return Ok((path, None, tokenizer));
            }
            Some(Class::Roberta | Class::Gpt2) if source.find(BPE_VOCABULARY)?.is_some() => {
                let (path, tokenizer) = read_pairs(source, settings)?;
                return Ok((path, None, tokenizer));
            }
            _ if source.is_offline() => {}
            _ => {
                return Err(source.error(format!(
                    "it has no {TOKENIZER}, and a {} cannot be built without one\n\
                     help: load it with `AutoTokenizer`, whose `save_pretrained` writes that file",
                    quoted(class_name)
                )));
            }
        }
    }
    let (path, definition) = source.read(TOKENIZER, MAX_TOKENIZER_BYTES)?;
    let tokenizer = parse_tokenizer(&path, &definition)?;
    Ok((path, Some(definition), tokenizer))
}

/// A byte-pair encoding from the two files that came before `tokenizer.json`.
fn read_pairs(source: &Source, settings: &Settings) -> Result<(PathBuf, tokenizers::Tokenizer)> {
    let vocabulary: tokenizers::models::bpe::Vocab = source.json(BPE_VOCABULARY)?;
    let (path, merges) = read_text(source, BPE_MERGES, MAX_TOKENIZER_BYTES)?;
    let tokenizer = use_tokenizer(&path, || {
        let lines = merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version"));
        let pair = |line: &str| line.split_once(' ').map(|(left, right)| (left.into(), right.into()));
        let merges = lines.map(pair).collect::<Option<_>>().ok_or("each line must have two tokens")?;
        let model = BPE::builder().vocab_and_merges(vocabulary, merges).build()?;
        let mut tokenizer = tokenizers::Tokenizer::new(ModelWrapper::BPE(model));
        let start = settings.token("bos").and_then(|token| tokenizer.token_to_id(token));
        if let Some(start) = start.filter(|_| settings.add_bos_token == Some(true)) {
            set_template(&mut tokenizer, "first $A", "first $A first:1 $B:1", [start; 2])?;
        }
        Ok(tokenizer)
    })?;
    Ok((path, tokenizer))
}

/// A text file, with its line ends as Python reads them.
fn read_text(source: &Source, file: &str, limit: u64) -> Result<(PathBuf, String)> {
    let (path, bytes) = source.read(file, limit)?;
    let text = str::from_utf8(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes));
    let text = text.map_err(|error| Error::model_file(&path, error))?.replace("\r\n", "\n");
    Ok((path, text))
}
