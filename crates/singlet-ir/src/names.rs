//! Reads the names of dtypes, features and cards, as users write them in flags and variables.

use std::fmt::Display;
use std::str::FromStr;

use crate::{Card, DType, Error, Feature, Result};

/// The one of `all` that has this name, in any case.
fn named<T: Copy + Display>(setting: &'static str, all: &[T], name: &str) -> Result<T> {
    all.iter().copied().find(|known| known.to_string().eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
        let mut names: Vec<String> = all.iter().map(T::to_string).collect();
        let last = names.pop().unwrap_or_default();
        Error::Setting { name: setting, value: name.into(), expected: format!("{} or {last}", names.join(", ")) }
    })
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        named("dtype", Self::ALL, name)
    }
}

impl FromStr for Feature {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        named("feature", Self::ALL, name)
    }
}

impl FromStr for Card {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        named("card", Self::ALL, name)
    }
}
