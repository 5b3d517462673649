//! The arguments of an op that are not tensors.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Stop;

#[derive(Clone, Default, Deserialize)]
pub struct Attributes(Map<String, Value>);

/// A type that an attribute can be read as.
pub trait Attribute: Sized {
    /// `None` if `value` is of another kind. The inner `None` is a value of the right kind that the type cannot hold.
    fn read(value: &Value) -> Option<Option<Self>>;
}

impl Attributes {
    pub fn get<T: Attribute>(&self, name: &str) -> Result<T, Stop> {
        let value = self.0.get(name).ok_or_else(|| Stop::Failed(format!("the case has no attribute `{name}`")))?;
        let read = T::read(value).ok_or_else(|| Stop::Failed(format!("the case's `{name}` cannot be {value}")))?;
        read.ok_or_else(|| Stop::Refused(format!("the API cannot express {value} for `{name}`")))
    }

    /// The meaning of an attribute that is one of a few words.
    pub fn choice<T: Copy>(&self, name: &str, meanings: &[(&str, T)]) -> Result<T, Stop> {
        let word: String = self.get(name)?;
        let meaning = meanings.iter().find(|(known, _)| *known == word).map(|&(_, meaning)| meaning);
        meaning.ok_or_else(|| Stop::Refused(format!("the API cannot express \"{word}\" for `{name}`")))
    }
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Attribute for $integer {
            fn read(value: &Value) -> Option<Option<Self>> {
                value.as_number()?.as_i128().map(|integer| integer.try_into().ok())
            }
        }
    )*};
}
integers!(i32 isize usize);

impl Attribute for f64 {
    /// JSON has no infinity or NaN, so those are strings.
    fn read(value: &Value) -> Option<Option<Self>> {
        value.as_f64().or_else(|| value.as_str()?.parse().ok()).map(Some)
    }
}

impl Attribute for bool {
    fn read(value: &Value) -> Option<Option<Self>> {
        value.as_bool().map(Some)
    }
}

impl Attribute for String {
    fn read(value: &Value) -> Option<Option<Self>> {
        value.as_str().map(|text| Some(text.into()))
    }
}

impl<T: Attribute> Attribute for Option<T> {
    fn read(value: &Value) -> Option<Option<Self>> {
        if value.is_null() { Some(Some(None)) } else { Some(T::read(value)?.map(Some)) }
    }
}

impl<T: Attribute> Attribute for Vec<T> {
    fn read(value: &Value) -> Option<Option<Self>> {
        value.as_array()?.iter().map(T::read).collect::<Option<Vec<_>>>().map(|items| items.into_iter().collect())
    }
}

impl<T: Attribute, const N: usize> Attribute for [T; N] {
    fn read(value: &Value) -> Option<Option<Self>> {
        Some(Vec::read(value)?.and_then(|items| items.try_into().ok()))
    }
}
