//! Words as token ids.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

/// The id of every word that the vocabulary lacks. Padding uses it too, behind its mask.
pub(super) const UNKNOWN: i32 = 0;

/// The commonest words are kept, so that a large file cannot make the embedding huge.
const MAX_WORDS: usize = 30_000;

/// Saved as the list of its words, whose ids count from 1.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub(super) struct Vocabulary {
    words: Vec<String>,
    ids: HashMap<String, i32>,
}

impl Vocabulary {
    pub fn learn<'a>(texts: impl Iterator<Item = &'a str>) -> Self {
        let mut counts = HashMap::<String, usize>::new();
        for word in texts.flat_map(words) {
            *counts.entry(word).or_default() += 1;
        }
        let mut ranked: Vec<(String, usize)> = counts.into_iter().collect();
        ranked.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        ranked.into_iter().take(MAX_WORDS).map(|(word, _)| word).collect::<Vec<_>>().into()
    }

    /// The number of ids.
    pub fn len(&self) -> usize {
        self.words.len() + 1
    }

    pub fn encode(&self, text: &str) -> impl Iterator<Item = i32> {
        words(text).into_iter().map(|word| self.ids.get(&word).copied().unwrap_or(UNKNOWN))
    }
}

impl From<Vec<String>> for Vocabulary {
    fn from(words: Vec<String>) -> Self {
        Self { ids: words.iter().cloned().zip(1..).collect(), words }
    }
}

impl From<Vocabulary> for Vec<String> {
    fn from(vocabulary: Vocabulary) -> Self {
        vocabulary.words
    }
}

/// Runs of letters and digits, in lower case. Chinese and Japanese put no spaces between words, so each of their
/// characters counts as one.
fn words(text: &str) -> Vec<String> {
    let mut spaced = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' => spaced.extend([' ', c, ' ']),
            _ if c.is_alphanumeric() => spaced.extend(c.to_lowercase()),
            _ => spaced.push(' '),
        }
    }
    spaced.split_whitespace().map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_go_by_frequency_and_ignore_case_and_punctuation() {
        let vocabulary = Vocabulary::learn(["My card, my PIN.", "card? my 银行"].into_iter());
        assert_eq!(vocabulary.encode("MY pin-card was 银").collect::<Vec<_>>(), [1, 3, 2, UNKNOWN, 5]);
    }
}
