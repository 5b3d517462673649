//! The characters and the features that a pointer-generator knows.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::data::Example;

pub(super) const PADDING: i32 = 0;
pub(super) const UNKNOWN: i32 = 1;
pub(super) const START: i32 = 2;
pub(super) const END: i32 = 3;
const SPECIAL_SYMBOLS: usize = 4;

/// Both lists are sorted, and their ids follow those of the special symbols.
#[derive(Serialize, Deserialize)]
pub(super) struct Alphabet {
    characters: Vec<char>,
    features: Vec<String>,
}

impl Alphabet {
    pub fn learn(examples: &[Example]) -> Self {
        let texts = examples.iter().flat_map(|example| example.target.iter().chain([&example.text]));
        let features = examples.iter().filter_map(|example| example.features.as_deref()).flat_map(split);
        Self {
            characters: BTreeSet::from_iter(texts.flat_map(|text| text.chars())).into_iter().collect(),
            features: BTreeSet::from_iter(features).into_iter().map(Into::into).collect(),
        }
    }

    pub fn is_sorted(&self) -> bool {
        self.characters.is_sorted_by(|a, b| a < b) && self.features.is_sorted_by(|a, b| a < b)
    }

    /// How many ids of characters have an embedding.
    pub fn character_ids(&self) -> usize {
        SPECIAL_SYMBOLS + self.characters.len()
    }

    /// How many ids of features there are, if there were any features to learn.
    pub fn feature_ids(&self) -> Option<usize> {
        (!self.features.is_empty()).then_some(SPECIAL_SYMBOLS + self.features.len())
    }

    /// A character that was never seen has an id too, past those with an embedding, so that it can be copied.
    pub fn character_id(&self, character: char) -> i32 {
        let index = self.characters.binary_search(&character).unwrap_or(self.characters.len() + character as usize);
        (SPECIAL_SYMBOLS + index) as i32
    }

    /// The character with this id, unless it is a special symbol's.
    pub fn character(&self, id: i32) -> Option<char> {
        let index = (id as usize).checked_sub(SPECIAL_SYMBOLS)?;
        self.characters.get(index).copied().or_else(|| char::from_u32((index - self.characters.len()) as u32))
    }

    pub fn encode_features<'a>(&'a self, features: &'a str) -> impl Iterator<Item = i32> + 'a {
        let index = |feature| self.features.binary_search_by(|known| known.as_str().cmp(feature));
        split(features).map(move |feature| index(feature).map_or(UNKNOWN, |index| (SPECIAL_SYMBOLS + index) as i32))
    }
}

fn split(features: &str) -> impl Iterator<Item = &str> {
    features.split(';').map(str::trim).filter(|feature| !feature.is_empty())
}

/// The columns of one batch's output: the ids with an embedding, and then the others that its sources have.
pub(super) struct Outputs {
    embedded: i32,
    strangers: Vec<i32>,
}

impl Outputs {
    pub fn new(embedded: usize, sources: &[&[i32]]) -> Self {
        let strangers = sources.iter().copied().flatten().copied().filter(|&id| id as usize >= embedded);
        Self { embedded: embedded as i32, strangers: BTreeSet::from_iter(strangers).into_iter().collect() }
    }

    /// How many columns there are past the embedded ids.
    pub fn strangers(&self) -> usize {
        self.strangers.len()
    }

    /// The row of the embedding for an id or a column.
    pub fn row(&self, id: i32) -> i32 {
        if id < self.embedded { id } else { UNKNOWN }
    }

    pub fn column(&self, id: i32) -> i32 {
        self.strangers.binary_search(&id).map_or(self.row(id), |index| self.embedded + index as i32)
    }

    pub fn id(&self, column: i32) -> i32 {
        usize::try_from(column - self.embedded).map_or(column, |index| self.strangers[index])
    }
}
