//! The names of the files in a model's folder.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::Value;

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
pub(super) const WEIGHTS: &str = "model.safetensors";
pub(super) const WEIGHTS_INDEX: &str = "model.safetensors.index.json";
pub(super) const PYTORCH_WEIGHTS: &str = "pytorch_model.bin";

pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(crate) const SPECIAL_TOKENS: &str = "special_tokens_map.json";
pub(crate) const ADDED_TOKENS: &str = "added_tokens.json";
pub(crate) const CHAT_TEMPLATE: &str = "chat_template.jinja";
pub(crate) const WORD_PIECES: &str = "vocab.txt";
pub(crate) const BPE_VOCABULARY: &str = "vocab.json";
pub(crate) const BPE_MERGES: &str = "merges.txt";
/// The vocabulary of the small transformer.
pub(crate) const WORDS: &str = "words.json";

/// What Singlet knows of a model and other libraries do not.
pub(crate) const SETTINGS: &str = "singlet.json";
pub(super) const CHECKPOINT: &str = "checkpoint.singlet";

/// A folder of its own, since `transformers` would add an adapter that it found beside the weights to them again.
pub(crate) const ADAPTER_FOLDER: &str = "adapter";
pub(crate) const ADAPTER_CONFIG: &str = "adapter_config.json";
pub(crate) const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";

/// What Singlet may write, in a model's folder or in its adapter's.
const SAVED: [&str; 12] = [
    CONFIG,
    GENERATION_CONFIG,
    WEIGHTS,
    TOKENIZER,
    TOKENIZER_CONFIG,
    SPECIAL_TOKENS,
    ADDED_TOKENS,
    CHAT_TEMPLATE,
    WORDS,
    SETTINGS,
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
];

/// What only other libraries write.
const FOREIGN: [&str; 18] = [
    WORD_PIECES,
    BPE_VOCABULARY,
    BPE_MERGES,
    "spiece.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
    "chat_template.json",
    PYTORCH_WEIGHTS,
    "adapter_model.bin",
    "training_args.bin",
    "tf_model.h5",
    "flax_model.msgpack",
    "rust_model.ot",
    "model.onnx",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "1_Pooling/config.json",
];

/// Every file that saving a model may write.
pub(super) fn saved_files() -> impl Iterator<Item = String> {
    SAVED.into_iter().flat_map(|file| [file.to_owned(), format!("{ADAPTER_FOLDER}/{file}")])
}

/// The files that another library may have saved a model as in `folder`, with the shards that its index names.
pub(super) fn foreign_files(folder: &Path) -> BTreeSet<String> {
    let mut files = BTreeSet::from(FOREIGN.map(String::from));
    for (index, extension) in [(WEIGHTS_INDEX, ".safetensors"), ("pytorch_model.bin.index.json", ".bin")] {
        let path = folder.join(index);
        let contents = path.is_file().then(|| fs::read(&path).ok()).flatten().unwrap_or_default();
        let contents: Value = serde_json::from_slice(&contents).unwrap_or_default();
        let shards = contents["weight_map"].as_object().into_iter().flatten().filter_map(|(_, file)| file.as_str());
        files.extend(shards.filter(|file| is_file_name(file) && file.ends_with(extension)).map(String::from));
        files.insert(index.into());
    }
    files
}

/// Whether `text` names a file and no folder, on any system and as part of a URL.
pub(super) fn is_file_name(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.contains(|c: char| c.is_control() || "/\\:%?#".contains(c))
}
