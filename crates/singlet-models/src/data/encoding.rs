//! Bytes to text.

use super::Fault;

const SAVE_AS_UTF8: &str = "help: save the file as UTF-8";

/// Decodes UTF-8, or UTF-16 that has a byte-order mark. Every line end becomes `\n`.
pub(super) fn decode(bytes: Vec<u8>) -> Result<String, Fault> {
    let text = match bytes.as_slice() {
        [b'P', b'K', 3, 4, ..] => {
            return Err(Fault::whole("this is a workbook or an archive\nhelp: export the table as CSV"));
        }
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let (valid, rest) = error.as_bytes().split_at(error.utf8_error().valid_up_to());
            let line = line_after(&unix_lines(&String::from_utf8_lossy(valid)));
            Fault::at(line, format!("byte {:#04x} is not UTF-8\n{SAVE_AS_UTF8}", rest[0]))
        })?,
    };
    // Files that were joined keep a byte-order mark at each seam.
    let text = unix_lines(text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}')).replace("\n\u{feff}", "\n");
    match text.find('\0') {
        Some(at) => Err(Fault::at(line_after(&text[..at]), format!("a zero byte is not text\n{SAVE_AS_UTF8}"))),
        None => Ok(text),
    }
}

/// The number of the line on which `text` ends.
pub(super) fn line_after(text: &str) -> usize {
    1 + text.bytes().filter(|&byte| byte == b'\n').count()
}

fn unix_lines(text: &str) -> String {
    text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n")
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Fault> {
    let (pairs, odd_byte) = bytes.as_chunks();
    char::decode_utf16(pairs.iter().copied().map(unit))
        .collect::<Result<String, _>>()
        .ok()
        .filter(|_| odd_byte.is_empty())
        .ok_or_else(|| Fault::whole(format!("the file starts as UTF-16 and does not go on so\n{SAVE_AS_UTF8}")))
}
