//! A row whose values have types, as in JSON and Parquet: which columns are read, and what they become.

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer};

use super::Message;
use super::cell::Cell;
use super::fields::{self, MESSAGES, Parts, Request, TARGET, same_name};
use super::findings::Findings;
use super::messages::{Conversation, lost};
use crate::error::quoted;

/// Columns beside `messages` that a chat template would show to the model.
const ATTACHMENTS: [&str; 5] = ["documents", "functions", "image", "images", "tools"];

/// The columns that are read.
pub(super) enum Layout {
    Parts { columns: Parts<Option<usize>>, required: Parts<bool> },
    Conversation { messages: usize, attachments: Vec<usize> },
}

impl Layout {
    pub fn new(request: Request, names: &[String], findings: &mut Findings) -> Result<Self, String> {
        let fields = request.fields_among(names);
        let Some(messages) = fields::conversations(&fields, names)? else {
            let columns = fields::by_name(&fields, names)?;
            findings.note_names(&fields);
            return Ok(Self::Parts { columns, required: fields.map(|field| field.is_required()) });
        };
        let is_attachment = |&column: &usize| ATTACHMENTS.iter().any(|name| same_name(&names[column], name));
        Ok(Self::Conversation { messages, attachments: (0..names.len()).filter(is_attachment).collect() })
    }

    pub fn reads(&self, column: usize) -> bool {
        match self {
            Self::Parts { columns, .. } => columns.contains(&Some(column)),
            Self::Conversation { messages, attachments } => *messages == column || attachments.contains(&column),
        }
    }

    /// Whether `column` is read only if it holds text.
    pub fn can_skip(&self, column: usize) -> bool {
        let Self::Parts { columns, required } = self else { return false };
        !columns.iter().zip(required).any(|(&at, &is_required)| at == Some(column) && is_required)
    }

    /// Reads the value of `column` into `record`.
    pub fn reader<'a>(&'a self, column: usize, name: &'a str, record: &'a mut Record) -> ValueReader<'a> {
        ValueReader { layout: self, column, name, record }
    }
}

#[derive(Default)]
pub(super) struct Record {
    parts: Parts<Option<String>>,
    messages: Option<Vec<Message>>,
}

impl Record {
    pub fn add_to(self, findings: &mut Findings, line: usize) {
        match self.messages {
            Some(messages) => findings.add_conversation(line, messages),
            None => findings.add(line, self.parts),
        }
    }
}

pub(super) struct ValueReader<'a> {
    layout: &'a Layout,
    column: usize,
    name: &'a str,
    record: &'a mut Record,
}

impl<'de> DeserializeSeed<'de> for ValueReader<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        let (columns, required) = match self.layout {
            Layout::Parts { columns, required } => (columns, required),
            Layout::Conversation { messages, .. } if *messages == self.column => {
                self.record.messages = Some(Conversation::deserialize(value)?.0);
                return Ok(());
            }
            Layout::Conversation { .. } if Cell::deserialize(value)?.is_empty() => return Ok(()),
            Layout::Conversation { .. } => return Err(de::Error::custom(lost(self.name))),
        };
        let cell = Cell::deserialize(value)?;
        for part in (0..columns.len()).filter(|&part| columns[part] == Some(self.column)) {
            self.record.parts[part] = match &cell {
                Cell::Scalar(scalar) => Some(scalar.to_text()),
                Cell::List(json) if part == TARGET => Some(json.clone()),
                _ if !required[part] => None,
                _ => return Err(de::Error::custom(not_text(self.name, part))),
            };
        }
        Ok(())
    }
}

fn not_text(name: &str, part: usize) -> String {
    let shown = quoted(name);
    if part == TARGET {
        return format!("{shown} must hold a text, a number or a list of those, with none of them missing");
    }
    let help = if same_name(name, MESSAGES) { "\nhelp: to read it as a conversation, choose no column" } else { "" };
    format!("{shown} holds a list or an object, and text is needed{help}")
}
