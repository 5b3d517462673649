//! The `parquet` crate reserves memory for as many values as a page claims, and a failure to do so cannot be caught.
//! So the claims are checked here first.

use parquet::basic::Encoding;
use parquet::column::page::{Page, PageReader};
use parquet::file::metadata::ColumnChunkMetaData;

use super::{Fault, damaged};

/// Checks the `pages` of one column of one row group.
pub(super) fn check(pages: Box<dyn PageReader>, chunk: &ColumnChunkMetaData) -> Result<(), Fault> {
    for page in pages {
        let page = page?;
        let (claimed, possible) = match &page {
            Page::DictionaryPage { buf, num_values, .. } => (u64::from(*num_values), buf.len() as u64 * 8),
            _ => (claimed_lengths(&page, chunk).unwrap_or(0), u64::try_from(chunk.num_values()).unwrap_or(0)),
        };
        if claimed > possible {
            return Err(damaged(format!("a page claims {claimed} values, and can hold {possible}")));
        }
    }
    Ok(())
}

/// How many lengths a page of delta-encoded texts says that it has. Other faults are left for the crate to find.
fn claimed_lengths(page: &Page, chunk: &ColumnChunkMetaData) -> Option<u64> {
    let mut bytes = match page.encoding() {
        Encoding::DELTA_LENGTH_BYTE_ARRAY | Encoding::DELTA_BYTE_ARRAY => after_levels(page, chunk)?,
        _ => return None,
    };
    let first = DeltaHeader::read(&mut bytes)?;
    if page.encoding() == Encoding::DELTA_LENGTH_BYTE_ARRAY {
        return Some(first.count);
    }
    // The lengths of the prefixes are followed by those of the suffixes.
    let second = first.skip_blocks(&mut bytes).and_then(|()| DeltaHeader::read(&mut bytes));
    Some(first.count.max(second.map_or(0, |second| second.count)))
}

/// A data page's values, which follow its repetition and definition levels.
fn after_levels<'a>(page: &'a Page, chunk: &ColumnChunkMetaData) -> Option<&'a [u8]> {
    let mut bytes = &page.buffer()[..];
    if let Page::DataPageV2 { def_levels_byte_len, rep_levels_byte_len, .. } = *page {
        return bytes.get(def_levels_byte_len as usize + rep_levels_byte_len as usize..);
    }
    for highest_level in [chunk.column_descr().max_rep_level(), chunk.column_descr().max_def_level()] {
        if highest_level > 0 {
            let (length, rest) = bytes.split_first_chunk()?;
            bytes = rest.get(u32::from_le_bytes(*length) as usize..)?;
        }
    }
    Some(bytes)
}

/// The start of a run of integers in the `DELTA_BINARY_PACKED` encoding.
struct DeltaHeader {
    values_per_block: u64,
    miniblocks_per_block: u64,
    count: u64,
}

impl DeltaHeader {
    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let header =
            Self { values_per_block: varint(bytes)?, miniblocks_per_block: varint(bytes)?, count: varint(bytes)? };
        let _first_value = varint(bytes)?;
        Some(header)
    }

    /// A block is its least delta, a bit width for each miniblock, and the miniblocks that are needed.
    fn skip_blocks(&self, bytes: &mut &[u8]) -> Option<()> {
        let values_per_miniblock = self.values_per_block.checked_div(self.miniblocks_per_block)?;
        let mut left = self.count.saturating_sub(1);
        while left > 0 {
            let _least_delta = varint(bytes)?;
            for &width in bytes.split_off(..self.miniblocks_per_block as usize)? {
                if left > 0 {
                    bytes.split_off(..(values_per_miniblock.checked_mul(width.into())? / 8) as usize)?;
                    left = left.saturating_sub(values_per_miniblock);
                }
            }
        }
        Some(())
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
