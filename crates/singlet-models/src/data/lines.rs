//! Text to lines, whatever the line ends.

use std::io::{self, BufRead};

use encoding_rs::WINDOWS_1252;

use super::decoder::{SAVE_AS_UTF8, Text};
use super::{Fault, MAX_ROW_BYTES};

#[derive(Clone)]
pub(super) struct Line {
    pub number: usize,
    /// Without its line end.
    pub text: String,
}

pub(super) struct Lines<'a, 'b> {
    stream: &'a mut Text<'b>,
    count: usize,
    /// Whether the last line end turned out to be two.
    owes_empty_line: bool,
    /// The first line outside ASCII, which decides the encoding. 0 stands for a byte-order mark.
    deciding_line: Option<usize>,
}

impl<'a, 'b> Lines<'a, 'b> {
    pub fn new(stream: &'a mut Text<'b>) -> Self {
        Self { stream, count: 0, owes_empty_line: false, deciding_line: None }
    }

    fn read_bytes(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        if std::mem::take(&mut self.owes_empty_line) {
            return Ok(Some(line));
        }
        loop {
            let buffer = self.stream.fill_buf()?;
            let length = buffer.iter().position(|byte| matches!(byte, b'\n' | b'\r' | 0)).unwrap_or(buffer.len());
            let stop = buffer.get(length).copied();
            line.extend_from_slice(&buffer[..length]);
            self.stream.consume(length + usize::from(stop.is_some()));
            match stop {
                _ if line.len() > MAX_ROW_BYTES => {
                    return Err(io::Error::other(format!("the line is longer than {} MiB", MAX_ROW_BYTES >> 20)));
                }
                Some(0) => return Err(io::Error::other(format!("a zero byte is not text\n{SAVE_AS_UTF8}"))),
                Some(stop) => {
                    // Python's `csv` ends lines with CR CR LF on Windows, unless it is told not to.
                    if stop == b'\r' && !self.skip(b'\n')? && self.skip(b'\r')? {
                        self.owes_empty_line = !self.skip(b'\n')?;
                    }
                    return Ok(Some(line));
                }
                None if length == 0 => {
                    line.pop_if(|last| *last == 0x1a); // The end-of-file mark of DOS.
                    return Ok(Some(line).filter(|line| !line.is_empty()));
                }
                None => {}
            }
        }
    }

    fn skip(&mut self, byte: u8) -> io::Result<bool> {
        let is_next = self.stream.fill_buf()?.first() == Some(&byte);
        self.stream.consume(usize::from(is_next));
        Ok(is_next)
    }

    /// A file has one encoding throughout. To take a mixture for either would garble some of its lines.
    fn check(&mut self, bytes: Vec<u8>) -> Result<String, String> {
        if self.count == 1 && bytes.starts_with("\u{feff}".as_bytes()) {
            self.deciding_line = Some(0);
        }
        let text = String::from_utf8(bytes).map_err(|error| {
            let byte = error.as_bytes()[error.utf8_error().valid_up_to()];
            let evidence = match self.deciding_line {
                Some(0) => ", which the file's byte-order mark promises".into(),
                Some(line) => format!(", though line {line} is"),
                None => String::new(),
            };
            format!("byte {byte:#04x} is not UTF-8{evidence}\n{SAVE_AS_UTF8}")
        })?;
        if text.is_ascii() {
            return Ok(text);
        }
        let first = *self.deciding_line.get_or_insert(self.count);
        // Every byte has a meaning in Windows-1252, so the decoder finds no fault. Western text is not UTF-8 by chance.
        if self.stream.get_ref().guess() == Some(WINDOWS_1252) && str::from_utf8(&WINDOWS_1252.encode(&text).0).is_ok()
        {
            return Err(format!("this line is UTF-8, and line {first} is not\n{SAVE_AS_UTF8}"));
        }
        // Files that were joined keep a byte-order mark at each seam.
        Ok(if text.starts_with('\u{feff}') { text.trim_start_matches('\u{feff}').into() } else { text })
    }
}

impl Iterator for Lines<'_, '_> {
    type Item = Result<Line, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        let bytes = self.read_bytes().transpose()?;
        self.count += 1;
        let number = self.count;
        let text = bytes.map_err(|error| error.to_string()).and_then(|bytes| self.check(bytes));
        Some(text.map(|text| Line { number, text }).map_err(|cause| Fault::at(number, cause)))
    }
}
