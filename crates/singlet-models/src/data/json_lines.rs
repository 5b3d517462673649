//! JSON Lines: one object a line.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;

use super::Fault;
use super::fields::{self, Field, Parts};
use super::findings::Findings;
use super::lines::Line;
use crate::error::quoted;

pub(super) fn read(
    lines: impl Iterator<Item = Result<Line, Fault>>,
    fields: &Parts<Field>,
    findings: &mut Findings,
) -> Result<(), Fault> {
    for line in lines {
        let Line { number, text } = line?;
        if !text.trim().is_empty() {
            findings.add(number, parts(&text, fields).map_err(|cause| Fault::at(number, cause))?);
        }
    }
    Ok(())
}

fn parts(line: &str, fields: &Parts<Field>) -> Result<Parts<Option<String>>, String> {
    let mut parser = serde_json::Deserializer::from_str(line);
    let members = parser.deserialize_map(Members).and_then(|members| parser.end().map(|()| members));
    let (keys, values) = members.map_err(|error| {
        // The parser saw this line alone, so its own line number would mislead.
        let cause = error.to_string().replace(" at line 1 column ", " at character ");
        format!("{cause}\nhelp: JSON Lines has one whole object on each line")
    })?;
    let mut parts = Parts::default();
    for ((part, field), column) in parts.iter_mut().zip(fields).zip(fields::by_name(fields, &keys)?) {
        let Some(column) = column else { continue };
        *part = match &values[column] {
            Value::String(text) => Some(text.clone()),
            Value::Null => Some(String::new()),
            value @ (Value::Number(_) | Value::Bool(_)) => Some(value.to_string()),
            _ if !field.is_required() => None,
            _ => return Err(format!("{} holds a list or an object, and text is needed", quoted(&keys[column]))),
        };
    }
    Ok(parts)
}

/// Reads an object's keys and values. Unlike a map, it keeps both of two members with one key.
struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = (Vec<String>, Vec<Value>);

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| object.next_entry::<String, Value>().transpose()).collect()
    }
}
