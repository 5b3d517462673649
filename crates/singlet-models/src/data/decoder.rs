//! Bytes to UTF-8. `encoding_rs_io` converts, and `chardetng` names an encoding that the file does not.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::{self, BufReader, Cursor, Read};
use std::rc::Rc;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::Fault;
use crate::error::quoted;

pub(super) const SAVE_AS_UTF8: &str = "help: save the file as UTF-8";

/// An encoding is guessed from this much of a file, starting where it leaves ASCII.
const SAMPLE_BYTES: usize = 1 << 18;
/// Fewer distinct words outside ASCII than this cannot tell one Latin code page from another.
const ENOUGH_WORDS: usize = 48;
const BUFFER_BYTES: usize = 1 << 16;
const LONGEST_CHARACTER: usize = 4;

/// How files start that are not text.
const SIGNATURES: [(&[u8], &str); 4] = [
    (b"PK\x03\x04", "this is a workbook or an archive\nhelp: export the table as CSV"),
    (b"\xd0\xcf\x11\xe0", "this is a workbook\nhelp: export the table as CSV"),
    (super::parquet::SIGNATURE, "this is a Parquet file, and lines of text are needed"),
    (b"\x1f\x8b", "the file is compressed\nhelp: unpack it with gunzip"),
];

/// A file's text. Its first `fill_buf` gives the file's opening, even from a pipe.
pub(super) type Text<'a> = BufReader<Decoder<'a>>;

/// UTF-8 passes through unchecked, so that its reader can name the line of a fault.
pub(super) struct Decoder<'a> {
    stream: Box<dyn Read + 'a>,
    /// Absent while all has been ASCII.
    encoding: Option<&'static Encoding>,
    /// What to tell the user, if the encoding was guessed.
    warning: Option<String>,
    /// Whether a U+FFFD that comes out may be the file's own, and not the mark of bytes that could not be converted.
    has_own_replacement: Rc<Cell<bool>>,
    is_broken: bool,
    has_ended: bool,
}

impl<'a> Decoder<'a> {
    pub fn open(mut stream: impl Read + 'a) -> Result<Text<'a>, Fault> {
        let start = super::read_start(&mut stream)?;
        if let Some((_, cause)) = SIGNATURES.iter().find(|(signature, _)| start.starts_with(signature)) {
            return Err(Fault::whole(cause));
        }
        let mut decoder = Self {
            stream: Box::new(Cursor::new(start.clone()).chain(stream)),
            encoding: None,
            warning: None,
            has_own_replacement: Default::default(),
            is_broken: false,
            has_ended: false,
        };
        // Neither library knows UTF-16 without a byte-order mark.
        match (Encoding::for_bom(&start), &start[..]) {
            (Some((encoding, _)), _) => decoder.convert_from(encoding),
            (None, [1..=0xff, 0, _, 0, ..]) => decoder.convert_from(UTF_16LE),
            (None, [0, 1..=0xff, 0, ..]) => decoder.convert_from(UTF_16BE),
            _ => {}
        }
        Ok(BufReader::with_capacity(BUFFER_BYTES, decoder))
    }

    /// The encoding, if it is a guess.
    pub fn guess(&self) -> Option<&'static Encoding> {
        self.encoding.filter(|_| self.warning.is_some())
    }

    pub fn warning(&self) -> Option<String> {
        self.warning.clone()
    }

    fn take_stream(&mut self) -> Box<dyn Read + 'a> {
        std::mem::replace(&mut self.stream, Box::new(io::empty()))
    }

    fn convert_from(&mut self, encoding: &'static Encoding) {
        self.encoding = Some(encoding);
        if encoding == UTF_16LE || encoding == UTF_16BE {
            let found = self.has_own_replacement.clone();
            self.stream = Box::new(ReplacementFinder { stream: self.take_stream(), previous: 0, found });
        }
        if encoding != UTF_8 {
            self.stream = Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(self.take_stream()));
        }
    }

    /// Picks the encoding by `start`, which was just read and is not ASCII, and by what follows it.
    fn detect(&mut self, start: &[u8]) -> io::Result<()> {
        let mut sample = start.to_vec();
        let is_whole = self.stream.by_ref().take(SAMPLE_BYTES as u64).read_to_end(&mut sample)? < SAMPLE_BYTES;
        let is_utf8 = |line: &[u8]| match str::from_utf8(line) {
            Ok(_) => true,
            Err(error) => error.error_len().is_none() && !is_whole,
        };
        let lines = || sample.split_inclusive(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_ascii());
        // The first line decides, so that one damaged byte further on is an error and does not garble the whole file.
        let first = lines().next().unwrap_or_default();
        let mut encoding = UTF_8;
        if !is_utf8(first) {
            encoding = guess(lines().filter(|line| !is_utf8(line)));
            self.warning = Some(warning(encoding, first));
        }
        let rest = if is_whole { Box::new(io::empty()) } else { self.take_stream() };
        self.stream = Box::new(Cursor::new(sample).chain(rest));
        self.convert_from(encoding);
        Ok(())
    }

    /// Where `text` shows that the file had bytes that its encoding does not.
    fn find_damage(&self, text: &[u8]) -> Option<usize> {
        let is_converted = self.encoding.is_some_and(|encoding| encoding != UTF_8);
        if !is_converted || self.has_own_replacement.get() {
            return None;
        }
        text.windows(3).position(|bytes| bytes == "\u{fffd}".as_bytes())
    }
}

impl Read for Decoder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while !self.has_ended && !self.is_broken && buffer.len() - filled >= LONGEST_CHARACTER {
            let length = self.stream.read(&mut buffer[filled..])?;
            let text = &buffer[filled..filled + length];
            if self.encoding.is_none() && !text.is_ascii() {
                self.detect(text)?;
                continue;
            }
            let damage = self.find_damage(text);
            (self.has_ended, self.is_broken) = (length == 0, damage.is_some());
            filled += damage.unwrap_or(length);
        }
        // What came before the damage is delivered first, so that the error falls on its own line.
        match self.encoding {
            Some(encoding) if self.is_broken && filled == 0 => {
                let name = name(encoding);
                Err(io::Error::other(format!("the file starts as {name} and does not go on so\n{SAVE_AS_UTF8}")))
            }
            _ => Ok(filled),
        }
    }
}

/// The code page of `lines`, going by their distinct words: to `chardetng`, a column of prices in `£` looks Japanese.
fn guess<'a>(lines: impl Iterator<Item = &'a [u8]>) -> &'static Encoding {
    // No byte below `@` is part of a letter, even in the code pages of East Asia.
    let words = lines.flat_map(|line| line.split(|&byte| byte < b'@'));
    let words: BTreeSet<&[u8]> = words.filter(|word| !word.is_ascii()).collect();
    // Signs such as `£` and `€` lie below 0xc0, and a lone accent is no word of another alphabet.
    let is_foreign = |run: &[u8]| run.len() >= 3 && run.iter().any(|&byte| byte >= 0xc0);
    if words.len() < ENOUGH_WORDS && !words.iter().any(|word| word.split(u8::is_ascii).any(is_foreign)) {
        return WINDOWS_1252;
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    for word in &words {
        detector.feed(word, false);
        detector.feed(b" ", false);
    }
    // A Western domain makes it take Latin letters for Windows-1252, and still find other alphabets.
    let domain = (words.len() < ENOUGH_WORDS).then_some(&b"fr"[..]);
    detector.guess(domain, Utf8Detection::Deny)
}

fn name(encoding: &'static Encoding) -> String {
    if encoding == UTF_16LE || encoding == UTF_16BE { "UTF-16".into() } else { encoding.name().replace("win", "Win") }
}

/// A guess can be wrong, so the user is shown a word to judge by.
fn warning(encoding: &'static Encoding, line: &[u8]) -> String {
    let line = encoding.decode_without_bom_handling(line).0;
    let mut words = line.split(|c: char| c.is_ascii() && !c.is_alphanumeric());
    let word = quoted(words.find(|word| !word.is_ascii()).unwrap_or_default());
    format!("it is not UTF-8, and was read as {}; if {word} is wrong, save it as UTF-8", name(encoding))
}

/// Notes whether UTF-16, of either byte order, holds U+FFFD.
struct ReplacementFinder<R> {
    stream: R,
    previous: u8,
    found: Rc<Cell<bool>>,
}

impl<R: Read> Read for ReplacementFinder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.stream.read(buffer)?;
        for &byte in &buffer[..length] {
            if matches!((self.previous, byte), (0xfd, 0xff) | (0xff, 0xfd)) {
                self.found.set(true);
            }
            self.previous = byte;
        }
        Ok(length)
    }
}
