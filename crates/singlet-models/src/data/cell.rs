//! One value of a JSON or Parquet row, read in no more memory than its text takes.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

pub(super) enum Cell {
    Scalar(Scalar),
    /// A list of texts, numbers and booleans, as compact JSON.
    List(String),
    /// An object, or any other list.
    Nested,
}

/// A text, a number, a boolean or `null`.
pub(super) struct Scalar(Value);

impl Scalar {
    pub fn to_text(&self) -> String {
        match &self.0 {
            Value::String(text) => text.clone(),
            Value::Null => String::new(),
            value => value.to_string(),
        }
    }
}

impl Cell {
    /// Whether to leave it out loses nothing. Tables fill the keys that only other rows have in these ways.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Scalar(Scalar(value)) => value.is_null() || value == "" || value == "[]",
            Self::List(json) => json == "[]",
            Self::Nested => false,
        }
    }

    fn scalar(value: impl Into<Value>) -> Self {
        Self::Scalar(Scalar(value.into()))
    }
}

impl<'de> Deserialize<'de> for Cell {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        value.deserialize_any(CellVisitor)
    }
}

struct CellVisitor;

impl<'de> Visitor<'de> for CellVisitor {
    type Value = Cell;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Cell, E> {
        Ok(Cell::scalar(Value::Null))
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Cell, E> {
        Ok(Cell::scalar(value))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Cell, E> {
        Ok(Cell::scalar(value))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Cell, E> {
        Ok(Cell::scalar(value))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Cell, E> {
        Ok(Cell::scalar(value))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Cell, E> {
        Ok(Cell::scalar(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Cell, A::Error> {
        let mut json = Vec::from(b"[");
        while let Some(item) = list.next_element()? {
            let value = match item {
                Cell::Scalar(Scalar(value)) if !value.is_null() => value,
                _ => return IgnoredAny.visit_seq(list).map(|_| Cell::Nested),
            };
            if json.len() > 1 {
                json.push(b',');
            }
            serde_json::to_writer(&mut json, &value).map_err(de::Error::custom)?;
        }
        json.push(b']');
        String::from_utf8(json).map(Cell::List).map_err(de::Error::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, object: A) -> Result<Cell, A::Error> {
        IgnoredAny.visit_map(object).map(|_| Cell::Nested)
    }
}
