//! Words as token ids.

use std::collections::HashMap;

use crate::error::{Error, Result, require};
use crate::files::{BYTE_ORDER_MARK, Source, Staging, WORDS};

/// The id of every word that the vocabulary lacks. Padding uses it too, behind its mask.
pub(super) const UNKNOWN: i32 = 0;

/// The commonest words are kept, so that a large file cannot make the embedding huge.
const MAX_WORDS: usize = 30_000;
/// The limit on the saved file.
const MAX_BYTES: usize = 1 << 30;

/// Saved as the list of its words, whose ids count from 1.
pub(super) struct Vocabulary {
    words: Vec<String>,
    ids: HashMap<String, i32>,
}

impl Vocabulary {
    pub fn learn<'a>(texts: impl Iterator<Item = &'a str>) -> Result<Self> {
        let mut counts = HashMap::<String, usize>::new();
        for word in texts.flat_map(words) {
            *counts.entry(word).or_default() += 1;
        }
        let mut ranked: Vec<(String, usize)> = counts.into_iter().collect();
        ranked.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        let words: Vec<String> = ranked.into_iter().take(MAX_WORDS).map(|(word, _)| word).collect();
        // In the file each word has two quotes and a comma, and the list has its brackets.
        let bytes = words.iter().map(|word| word.len() + 3).sum::<usize>() + 2;
        require(bytes <= MAX_BYTES, format!("the commonest words take {} MiB, and the limit is 1 GiB", bytes >> 20))?;
        Ok(Self::of(words))
    }

    pub fn read(source: &Source) -> Result<Self> {
        let (path, json) = source.read(WORDS, MAX_BYTES as u64)?;
        let words = serde_json::from_slice(json.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&json));
        words.map(Self::of).map_err(|error| Error::model_file(&path, error))
    }

    pub fn save(&self, folder: &mut Staging) -> Result<()> {
        folder.write(WORDS, &serde_json::to_vec(&self.words).expect("strings can be written"))
    }

    fn of(words: Vec<String>) -> Self {
        Self { ids: words.iter().cloned().zip(1..).collect(), words }
    }

    /// The number of ids.
    pub fn len(&self) -> usize {
        self.words.len() + 1
    }

    pub fn encode(&self, text: &str) -> impl Iterator<Item = i32> {
        words(text).map(|word| self.ids.get(&word).copied().unwrap_or(UNKNOWN))
    }
}

/// Runs of letters and digits, in lower case. Chinese and Japanese put no spaces between words, so each of their
/// characters counts as one.
fn words(text: &str) -> impl Iterator<Item = String> {
    let stands_alone = |c: &char| matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}');
    let mut characters = text.chars().peekable();
    std::iter::from_fn(move || {
        let first = characters.find(|c| c.is_alphanumeric() || stands_alone(c))?;
        let mut word: String = first.to_lowercase().collect();
        while let Some(next) = characters.next_if(|c| c.is_alphanumeric() && !stands_alone(c) && !stands_alone(&first))
        {
            word.extend(next.to_lowercase());
        }
        Some(word)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_go_by_frequency_and_ignore_case_and_punctuation() {
        let vocabulary = Vocabulary::learn(["My card, my PIN.", "card? my 银行"].into_iter()).unwrap();
        assert_eq!(vocabulary.encode("MY pin-card was 银").collect::<Vec<_>>(), [1, 3, 2, UNKNOWN, 5]);
    }
}
