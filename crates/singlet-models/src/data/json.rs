//! JSON Lines, and JSON arrays of objects.
//!
//! Each object is parsed twice: for its keys, and then for the values that are wanted. So no other value is ever built.

use std::cell::RefCell;
use std::fmt;
use std::io::{self, BufRead, Read};

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::decoder::{SAVE_AS_UTF8, Text};
use super::fields::Request;
use super::findings::Findings;
use super::lines::Line;
use super::record::{Layout, Record};
use super::{Fault, MAX_COLUMNS, MAX_ROW_BYTES};

pub(super) fn read_lines(
    lines: impl Iterator<Item = Result<Line, Fault>>,
    request: Request,
    findings: &mut Findings,
) -> Result<(), Fault> {
    for line in lines {
        let Line { number, text } = line?;
        if text.trim().is_empty() {
            findings.skip_blank(number);
            continue;
        }
        let keys = keys(&text).map_err(|error| {
            // The parser saw this line alone, so its own line number would mislead.
            let cause = error.to_string().replace(" at line 1 column ", " at character ");
            Fault::at(number, format!("{cause}\nhelp: give one array of objects, or one whole object on each line"))
        })?;
        add(&text, &keys, number, request, findings)?;
    }
    Ok(())
}

pub(super) fn read_array(text: &mut Text, request: Request, findings: &mut Findings) -> Result<(), Fault> {
    let opening = text.fill_buf().map_err(Fault::whole)?;
    // Most programs write an array on one line.
    findings.counts_rows = !opening.trim_ascii().contains(&b'\n');
    if opening.starts_with("\u{feff}".as_bytes()) {
        text.consume("\u{feff}".len());
    }
    let recording = RefCell::new(Recording { bytes: Vec::new(), line: 1 });
    let mut parser = serde_json::Deserializer::from_reader(Recorder { text, recording: &recording });
    let mut fault = None;
    let rows = Rows { recording: &recording, request, findings, fault: &mut fault };
    let parsed = parser.deserialize_seq(rows).and_then(|()| parser.end());
    parsed.map_err(|error| {
        let cause = match error.is_io() {
            true => without_position(&error),
            false => format!("{} at character {}", without_position(&error), error.column()),
        };
        fault.unwrap_or_else(|| Fault::at(recording.borrow().line, cause))
    })
}

/// The keys of the `object`. Unlike a map, it keeps both of two that are the same.
fn keys(object: &str) -> serde_json::Result<Vec<String>> {
    let mut parser = serde_json::Deserializer::from_str(object);
    let keys = parser.deserialize_map(Keys)?;
    parser.end()?;
    Ok(keys)
}

fn add(object: &str, keys: &[String], line: usize, request: Request, findings: &mut Findings) -> Result<(), Fault> {
    let layout = Layout::new(request, keys, findings).map_err(|cause| findings.fault(line, cause))?;
    let record = serde_json::Deserializer::from_str(object).deserialize_map(Values { layout: &layout, keys });
    record.map_err(|error| findings.fault(line, without_position(&error)))?.add_to(findings, line);
    Ok(())
}

fn without_position(error: &serde_json::Error) -> String {
    let (message, position) = (error.to_string(), format!(" at line {} column {}", error.line(), error.column()));
    message.strip_suffix(&position).unwrap_or(&message).to_owned()
}

struct Keys;

impl<'de> Visitor<'de> for Keys {
    type Value = Vec<String>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut keys = Vec::new();
        while let Some((key, IgnoredAny)) = object.next_entry()? {
            if keys.len() == MAX_COLUMNS {
                return Err(de::Error::custom(format!("the row has more than {MAX_COLUMNS} columns")));
            }
            keys.push(key);
        }
        Ok(keys)
    }
}

struct Values<'a> {
    layout: &'a Layout,
    keys: &'a [String],
}

impl<'de> Visitor<'de> for Values<'_> {
    type Value = Record;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Record, A::Error> {
        let mut record = Record::default();
        for (column, name) in self.keys.iter().enumerate() {
            object.next_key::<IgnoredAny>()?;
            if self.layout.reads(column) {
                object.next_value_seed(self.layout.reader(column, name, &mut record))?;
            } else {
                object.next_value::<IgnoredAny>()?;
            }
        }
        Ok(record)
    }
}

/// What the parser of an array has read since the start of a row, and the line that it has reached.
struct Recording {
    bytes: Vec<u8>,
    line: usize,
}

struct Recorder<'a, R> {
    text: R,
    recording: &'a RefCell<Recording>,
}

impl<R: Read> Read for Recorder<'_, R> {
    /// `serde_json` reads a byte at a time, and never further than the byte that it looks at.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.text.read(buffer)?;
        let mut recording = self.recording.borrow_mut();
        if recording.bytes.len() + length > MAX_ROW_BYTES {
            return Err(io::Error::other(format!("the row is longer than {} MiB", MAX_ROW_BYTES >> 20)));
        }
        for &byte in &buffer[..length] {
            recording.bytes.push(byte);
            recording.line += usize::from(byte == b'\n');
        }
        Ok(length)
    }
}

/// Passes over one element of an array, and gives its first line and its text.
struct Element<'a>(&'a RefCell<Recording>);

impl<'de> DeserializeSeed<'de> for Element<'_> {
    type Value = (usize, Vec<u8>);

    fn deserialize<D: Deserializer<'de>>(self, element: D) -> Result<Self::Value, D::Error> {
        let line = {
            // The parser has looked at the element's first byte.
            let mut recording = self.0.borrow_mut();
            recording.bytes = recording.bytes.pop().into_iter().collect();
            recording.line
        };
        IgnoredAny::deserialize(element)?;
        Ok((line, std::mem::take(&mut self.0.borrow_mut().bytes)))
    }
}

struct Rows<'a> {
    recording: &'a RefCell<Recording>,
    request: Request<'a>,
    findings: &'a mut Findings,
    /// What was wrong with a row. The parser's own errors cannot carry it.
    fault: &'a mut Option<Fault>,
}

impl Rows<'_> {
    fn add(&mut self, line: usize, element: &[u8]) -> Result<(), Fault> {
        let fault = |cause: String| self.findings.fault(line, cause);
        if !element.starts_with(b"{") {
            return Err(fault("each row of the array must be an object, such as {\"text\": \"...\"}".into()));
        }
        let object = str::from_utf8(element).map_err(|_| fault(format!("the row is not UTF-8\n{SAVE_AS_UTF8}")))?;
        let keys = keys(object).map_err(|error| fault(without_position(&error)))?;
        add(object, &keys, line, self.request, self.findings)
    }
}

impl<'de> Visitor<'de> for Rows<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<(), A::Error> {
        let mut row = 0;
        while let Some((line, element)) = array.next_element_seed(Element(self.recording))? {
            row += 1;
            if let Err(fault) = self.add(if self.findings.counts_rows { row } else { line }, &element) {
                *self.fault = Some(fault);
                return Err(de::Error::custom("a row is at fault"));
            }
        }
        Ok(())
    }
}
