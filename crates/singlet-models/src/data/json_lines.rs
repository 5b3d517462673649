//! JSON Lines: one object a line.

use serde_json::{Map, Value};

use super::header::find_column;
use super::{Fault, Field, Row};

pub(super) fn read(contents: &str, fields: &[Field]) -> Result<Vec<Row>, Fault> {
    (1..)
        .zip(contents.lines())
        .filter(|(_, text)| !text.trim().is_empty())
        .map(|(line, text)| Ok(Row { line, cells: cells(text, fields).map_err(|cause| Fault::at(line, cause))? }))
        .collect()
}

fn cells(line: &str, fields: &[Field]) -> Result<Vec<String>, String> {
    let object: Map<String, Value> = serde_json::from_str(line).map_err(|error| {
        // The parser saw this line alone, so its own line number would mislead.
        let cause = error.to_string().replace(" at line 1 column ", " at character ");
        format!("{cause}\nhelp: JSON Lines has one whole object on each line")
    })?;
    let keys: Vec<&String> = object.keys().collect();
    let cell = |field| {
        let key = keys[find_column(&keys, field)?];
        match &object[key] {
            Value::String(text) => Ok(text.clone()),
            Value::Null => Ok(String::new()),
            value @ (Value::Number(_) | Value::Bool(_)) => Ok(value.to_string()),
            Value::Array(_) | Value::Object(_) => Err(format!("`{key}` holds a list or an object, and text is needed")),
        }
    };
    fields.iter().map(cell).collect()
}
