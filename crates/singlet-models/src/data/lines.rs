//! Bytes to lines of text, whatever the encoding and the line ends.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::{Fault, MAX_ROW_BYTES};

const SAVE_AS_UTF8: &str = "help: save the file as UTF-8";

/// How files start that are not text.
const SIGNATURES: [(&[u8], &str); 4] = [
    (b"PK\x03\x04", "this is a workbook or an archive\nhelp: export the table as CSV"),
    (b"\xd0\xcf\x11\xe0", "this is a workbook\nhelp: export the table as CSV"),
    (b"PAR1\x15", "this is a Parquet file\nhelp: export the table as CSV or JSON Lines"),
    (b"\x1f\x8b", "the file is compressed\nhelp: unpack it with gunzip"),
];

/// No word of a Western language has this many accented letters in a row, while most in other alphabets do.
const FOREIGN_RUN: usize = 5;

#[derive(Clone)]
pub(super) struct Line {
    pub number: usize,
    /// Without its line end.
    pub text: String,
}

pub(super) struct Lines<'a> {
    stream: Box<dyn BufRead + 'a>,
    count: usize,
    /// Whether the last line end turned out to be two.
    owes_empty_line: bool,
    /// The first line outside ASCII, which decides the encoding. 0 stands for a byte-order mark.
    first_utf8: Option<usize>,
    first_legacy: Option<Line>,
}

impl<'a> Lines<'a> {
    pub fn new(mut stream: impl Read + 'a) -> Result<Self, Fault> {
        let mut start = Vec::new();
        stream.by_ref().take(5).read_to_end(&mut start).map_err(Fault::whole)?;
        if let Some((_, cause)) = SIGNATURES.iter().find(|(signature, _)| start.starts_with(signature)) {
            return Err(Fault::whole(cause));
        }
        let utf16 = match start[..] {
            [0xff, 0xfe, ..] | [1..=0xff, 0, _, 0, ..] => Some(UTF_16LE),
            [0xfe, 0xff, ..] | [0, 1..=0xff, 0, ..] => Some(UTF_16BE),
            _ => None,
        };
        let first_utf8 = start.starts_with("\u{feff}".as_bytes()).then_some(0);
        let stream = BufReader::new(Cursor::new(start).chain(stream));
        let stream: Box<dyn BufRead> = match utf16 {
            Some(encoding) => Box::new(BufReader::new(Utf16::new(stream, encoding))),
            None => Box::new(stream),
        };
        Ok(Self { stream, count: 0, owes_empty_line: false, first_utf8, first_legacy: None })
    }

    /// The first line that was read as Windows-1252.
    pub fn first_legacy(&self) -> Option<&Line> {
        self.first_legacy.as_ref()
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

    /// A file is UTF-8 or Windows-1252 throughout. To take a mixture for either would garble some of its lines.
    fn decode(&mut self, bytes: Vec<u8>) -> Result<String, String> {
        let error = match (String::from_utf8(bytes), &self.first_legacy) {
            (Ok(text), _) if text.is_ascii() => return Ok(text),
            (Ok(_), Some(legacy)) => {
                return Err(format!("this line is UTF-8, and line {} is not\n{SAVE_AS_UTF8}", legacy.number));
            }
            (Ok(text), None) => {
                self.first_utf8.get_or_insert(self.count);
                // Files that were joined keep a byte-order mark at each seam.
                return Ok(if text.starts_with('\u{feff}') {
                    text.trim_start_matches('\u{feff}').into()
                } else {
                    text
                });
            }
            (Err(error), _) => error,
        };
        let bytes = error.as_bytes();
        let not_utf8 = format!("byte {:#04x} is not UTF-8", bytes[error.utf8_error().valid_up_to()]);
        match self.first_utf8 {
            Some(0) => return Err(format!("{not_utf8}, which the file's byte-order mark promises\n{SAVE_AS_UTF8}")),
            Some(line) => return Err(format!("{not_utf8}, though line {line} is\n{SAVE_AS_UTF8}")),
            None => {}
        }
        let text = WINDOWS_1252.decode_without_bom_handling(bytes).0.into_owned();
        let is_undefined = |c: char| ('\u{80}'..='\u{9f}').contains(&c);
        let is_foreign = bytes.windows(FOREIGN_RUN).any(|run| run.iter().all(|&byte| byte >= 0xa1));
        if is_foreign || text.contains(is_undefined) {
            return Err(format!("{not_utf8}, and the line does not read as Windows-1252 either\n{SAVE_AS_UTF8}"));
        }
        self.first_legacy.get_or_insert_with(|| Line { number: self.count, text: text.clone() });
        Ok(text)
    }
}

impl Iterator for Lines<'_> {
    type Item = Result<Line, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        let bytes = self.read_bytes().transpose()?;
        self.count += 1;
        let number = self.count;
        let text = bytes.map_err(|error| error.to_string()).and_then(|bytes| self.decode(bytes));
        Some(text.map(|text| Line { number, text }).map_err(|cause| Fault::at(number, cause)))
    }
}

/// Reads UTF-16 as UTF-8.
struct Utf16<R> {
    stream: R,
    /// Absent once the stream has ended or broken.
    decoder: Option<Decoder>,
    is_broken: bool,
}

impl<R> Utf16<R> {
    fn new(stream: R, encoding: &'static Encoding) -> Self {
        Self { stream, decoder: Some(encoding.new_decoder_with_bom_removal()), is_broken: false }
    }
}

impl<R: BufRead> Read for Utf16<R> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder {
            let input = self.stream.fill_buf()?;
            let is_last = input.is_empty();
            let (result, read, written) = decoder.decode_to_utf8_without_replacement(input, output, is_last);
            self.stream.consume(read);
            self.is_broken = matches!(result, DecoderResult::Malformed(..));
            if is_last || self.is_broken {
                self.decoder = None;
            }
            // What came before a fault is delivered first, so that the fault is reported on its own line.
            if written > 0 {
                return Ok(written);
            }
        }
        if self.is_broken {
            return Err(io::Error::other(format!("the file starts as UTF-16 and does not go on so\n{SAVE_AS_UTF8}")));
        }
        Ok(0)
    }
}
