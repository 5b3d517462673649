//! The `tokenizers` crate trusts its input, and panics at some kinds of damage. They are found here first.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use base64::Engine;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::error::{Error, Result};

/// The parts of `tokenizer.json` that the crate parses with `expect`.
#[derive(Deserialize)]
struct Outline {
    normalizer: Option<Value>,
    #[serde(rename = "decoder")]
    _decoder: Option<Map<String, Value>>,
}

/// Parses the `definition` that was read from `path`.
pub(crate) fn parse_tokenizer(path: &Path, definition: &[u8]) -> Result<tokenizers::Tokenizer> {
    let definition = definition.strip_prefix(super::BYTE_ORDER_MARK).unwrap_or(definition);
    let outline: Outline = serde_json::from_slice(definition).map_err(|error| Error::model_file(path, error))?;
    if !outline.normalizer.as_ref().is_none_or(is_sound_normalizer) {
        return Err(Error::model_file(path, "the normalizer's `precompiled_charsmap` is damaged"));
    }
    use_tokenizer(path, || tokenizers::Tokenizer::from_bytes(definition))
}

/// Makes a call to the tokenizer from `path`, and blames that file for any failure.
pub(crate) fn use_tokenizer<T>(path: &Path, call: impl FnOnce() -> tokenizers::Result<T>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|_| Err("its parts contradict each other".into()));
    result.map_err(|error| Error::model_file(path, error))
}

fn is_sound_normalizer(normalizer: &Value) -> bool {
    let charsmap = &normalizer["precompiled_charsmap"];
    if normalizer["type"] != "Precompiled" && charsmap.is_null() {
        return normalizer["normalizers"].as_array().is_none_or(|sequence| sequence.iter().all(is_sound_normalizer));
    }
    let bytes = charsmap.as_str().and_then(|text| base64::engine::general_purpose::STANDARD.decode(text).ok());
    bytes.is_some_and(|bytes| walk_charsmap(&bytes).is_some())
}

/// Follows every link of SentencePiece's table of replacements, and gives `None` if one leads outside it. The table is
/// a size, a double-array trie of that many bytes, and the strings that its leaves point to.
fn walk_charsmap(bytes: &[u8]) -> Option<()> {
    let (size, rest) = bytes.split_first_chunk()?;
    let (trie, strings) = rest.split_at_checked(u32::from_le_bytes(*size) as usize / 4 * 4)?;
    let (units, strings) = (trie.as_chunks().0, str::from_utf8(strings).ok()?);
    let unit = |at: usize| units.get(at).map(|&unit| u32::from_le_bytes(unit) as usize);
    let offset = |unit: usize| (unit >> 10) << ((unit & 0x200) >> 6);

    let (mut seen, mut open) = (vec![false; units.len()], vec![offset(unit(0)?)]);
    while let Some(children) = open.pop() {
        for byte in 1..=0xff {
            let (at, child) = (children ^ byte, unit(children ^ byte)?);
            if child & 0x8000_00ff == byte && !std::mem::replace(&mut seen[at], true) {
                open.push(at ^ offset(child));
                if child & 0x100 != 0 {
                    strings.get(unit(at ^ offset(child))? & 0x7fff_ffff..)?;
                }
            }
        }
    }
    Some(())
}
