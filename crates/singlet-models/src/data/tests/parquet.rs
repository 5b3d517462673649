//! Parquet files, made by the crate's own writer.

use std::sync::Arc;

use ::parquet::basic::{Compression, Encoding};
use ::parquet::data_type::{ByteArray, ByteArrayType, FloatType, Int64Type};
use ::parquet::file::metadata::KeyValue;
use ::parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};
use ::parquet::file::writer::SerializedFileWriter;
use ::parquet::schema::parser::parse_message_type;

use super::*;

enum Values {
    Texts(&'static [&'static str]),
    Integers(&'static [i64]),
    Floats(&'static [f32]),
}

/// A leaf column: its values, definition levels and repetition levels.
type Leaf = (Values, &'static [i16], &'static [i16]);

/// A file with two row groups, each of these `leaves`.
fn write(columns: &str, leaves: &[Leaf], features: Option<&str>, compression: Compression) -> Vec<u8> {
    let metadata = features
        .map(|json| vec![KeyValue::new("huggingface".into(), format!(r#"{{"info": {{"features": {json}}}}}"#))]);
    let properties = WriterProperties::builder().set_compression(compression).set_key_value_metadata(metadata);
    write_with(columns, leaves, properties)
}

fn write_with(columns: &str, leaves: &[Leaf], properties: WriterPropertiesBuilder) -> Vec<u8> {
    let schema = Arc::new(parse_message_type(&format!("message schema {{ {columns} }}")).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties.build())).unwrap();
    for _ in 0..2 {
        let mut group = writer.next_row_group().unwrap();
        for &(ref values, definitions, repetitions) in leaves {
            let mut column = group.next_column().unwrap().unwrap();
            let [definitions, repetitions] =
                [definitions, repetitions].map(|all| Some(all).filter(|_| !all.is_empty()));
            let written = match values {
                Values::Texts(texts) => {
                    let texts: Vec<ByteArray> = texts.iter().map(|&text| text.into()).collect();
                    column.typed::<ByteArrayType>().write_batch(&texts, definitions, repetitions)
                }
                Values::Integers(numbers) => column.typed::<Int64Type>().write_batch(numbers, definitions, repetitions),
                Values::Floats(numbers) => column.typed::<FloatType>().write_batch(numbers, definitions, repetitions),
            };
            written.unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
    }
    writer.into_inner().unwrap()
}

const TEXTS: Leaf = (Values::Texts(&["hi", "cafe\u{301}", "ho"]), &[1, 0, 1, 1], &[]);
const CLASSES: &str = r#"{"names": ["cat", "dog"], "_type": "ClassLabel"}"#;

/// Four rows a group, of which the second has no text and the last no label.
fn labelled(features: Option<&str>, compression: Compression) -> Vec<u8> {
    let columns = "optional binary text (STRING); required int64 label; required float score;";
    let leaves =
        [TEXTS, (Values::Integers(&[1, 0, 0, -1]), &[], &[]), (Values::Floats(&[0.1, 0.0, 3.0, f32::NAN]), &[], &[])];
    write(columns, &leaves, features, compression)
}

fn conversations(tool: Leaf) -> Vec<u8> {
    let columns = "required group messages (LIST) { repeated group list { required group element {
        required binary role (STRING); required binary content (STRING); optional binary tool_calls (STRING);
    } } }";
    let leaf = |texts| (Values::Texts(texts), &[1_i16, 1][..], &[0_i16, 1][..]);
    write(columns, &[leaf(&["user", "assistant"]), leaf(&["hi", "ho"]), tool], None, Compression::UNCOMPRESSED)
}

fn twice(rows: &[(&str, &str)]) -> Vec<Example> {
    rows.repeat(2).into_iter().map(|(text, target)| Example::new(text, target)).collect()
}

#[test]
fn a_file_reads_alike_under_each_compression_and_any_name() {
    let (gzip, zstd) = (Compression::GZIP(Default::default()), Compression::ZSTD(Default::default()));
    for compression in [Compression::UNCOMPRESSED, Compression::SNAPPY, Compression::LZ4_RAW, gzip, zstd] {
        for name in ["a.parquet", "a.csv"] {
            let examples = parse(name, labelled(None, compression), "").unwrap();
            assert_eq!(examples, twice(&[("hi", "1"), ("café", "0"), ("ho", "-1")]));
            assert_eq!(lines_of(&examples), [1, 3, 4, 5, 7, 8]);
        }
    }
    let file = labelled(None, Compression::SNAPPY);
    assert_eq!(parse("a.parquet", &file, "target=3").unwrap(), twice(&[("hi", "0.1"), ("café", "3.0")]));
    assert_eq!(texts("a.parquet", &file), ["hi", "", "café", "ho"].repeat(2));
    assert_refused("a.parquet", &file, "text=query", "there is no column `query`, only `text`, `label`, `score`");
}

#[test]
fn class_labels_are_read_by_their_names() {
    let features = format!(r#"{{"label": {CLASSES}}}"#);
    let request = Request { columns: &Columns::default(), purpose: Purpose::Targets };
    let findings =
        with_file("a.parquet", labelled(Some(&features), Compression::SNAPPY), |path| scan_file(path, request));
    let findings = findings.unwrap();
    assert_eq!(findings.examples, twice(&[("hi", "dog"), ("café", "cat")]));
    assert_eq!(findings.guesses[1], "reading `label` by the names that the file gives: `cat`, `dog`");
    assert_eq!(findings.warnings(), ["left out 4 row(s) with an empty text or target: row 2, 4, 6, 8"]);

    let too_few = labelled(Some(&features.replace(", \"dog\"", "")), Compression::SNAPPY);
    assert_refused("a.parquet", too_few, "", "row 1: `label` is 1, and the file names only 1 classes");
}

#[test]
fn a_list_is_a_target() {
    let columns = "optional binary text (STRING);
        required group target (LIST) { repeated group list { required int64 element; } }";
    let leaves = [TEXTS, (Values::Integers(&[0, 1, 1, 1]), &[1, 1, 1, 0, 1], &[0, 1, 0, 0, 0])];
    let read = |features: Option<&str>| parse("a.parquet", write(columns, &leaves, features, Compression::SNAPPY), "");
    assert_eq!(read(None).unwrap(), twice(&[("hi", "[0,1]"), ("café", "[]"), ("ho", "[1]")]));
    for feature in [format!("[{CLASSES}]"), format!(r#"{{"feature": {CLASSES}, "_type": "List"}}"#)] {
        let named = read(Some(&format!(r#"{{"target": {feature}}}"#))).unwrap();
        assert_eq!(named, twice(&[("hi", r#"["cat","dog"]"#), ("café", "[]"), ("ho", r#"["dog"]"#)]));
    }
}

#[test]
fn messages_are_a_conversation() {
    let expected = Example::conversation(vec![Message::new("user", "hi"), Message::new("assistant", "ho")]);
    let plain = conversations((Values::Texts(&[]), &[1, 1], &[0, 1]));
    assert_eq!(parse("a.parquet", plain, "").unwrap(), [expected.clone(), expected]);
    let with_a_call = conversations((Values::Texts(&["add(1, 2)"]), &[1, 2], &[0, 1]));
    assert_refused("a.parquet", with_a_call, "", "row 1: `tool_calls` would be lost");
}

#[test]
fn a_dictionary_is_not_taken_at_its_word() {
    let mut file = labelled(None, Compression::UNCOMPRESSED);
    // In the first page's header, the dictionary's own header opens with its 3 values. This makes them 2³¹ − 1.
    let at = file.windows(3).position(|bytes| bytes == b"\x4c\x15\x06").unwrap() + 2;
    let end = at + file[at..].windows(2).position(|bytes| bytes == b"ho").unwrap() + 2;
    file.drain(end - 4..end);
    file.splice(at..=at, *b"\xfe\xff\xff\xff\x0f");
    assert_refused("a.parquet", file, "", "claims 2147483647 values");
}

#[test]
fn delta_encoded_lengths_are_not_taken_at_their_word() {
    // 128 values a block, in 4 miniblocks, and 3 in all.
    let header = b"\x80\x01\x04\x03";
    for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
        for (encoding, runs) in [(Encoding::DELTA_LENGTH_BYTE_ARRAY, 1), (Encoding::DELTA_BYTE_ARRAY, 2)] {
            let properties = WriterProperties::builder().set_writer_version(version);
            let properties = properties.set_dictionary_enabled(false).set_encoding(encoding);
            let file = write_with("optional binary text (STRING);", &[TEXTS], properties);
            assert_eq!(texts("a.parquet", &file), ["hi", "", "café", "ho"].repeat(2));
            let headers: Vec<usize> = (0..file.len()).filter(|&at| file[at..].starts_with(header)).collect();
            for at in &headers[..runs] {
                let mut file = file.clone();
                file[at + 3..at + 9].copy_from_slice(b"\x80\x80\x80\x80\x80\x01");
                assert_refused("a.parquet", file, "target=text text=text", "claims 34359738368 values");
            }
        }
    }
}

#[test]
fn every_cut_and_every_changed_byte_gives_examples_or_an_error() {
    let features = format!(r#"{{"label": {CLASSES}}}"#);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.parquet");
    let read = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        read(&path, &Columns::default())
    };
    for file in [labelled(Some(&features), Compression::SNAPPY), conversations((Values::Texts(&[]), &[1, 1], &[0, 1]))]
    {
        for at in 0..file.len() {
            assert!(read(&file[..at]).unwrap_err().to_string().contains("this is not a sound Parquet file"));
            for flipped in [0x01, 0x80] {
                let mut changed = file.clone();
                changed[at] ^= flipped;
                match read(&changed) {
                    Ok(examples) => assert!(examples.len() <= 8),
                    Err(error) => assert!(error.is_bad_input() && error.to_string().len() < 500, "{error}"),
                }
            }
        }
    }
}
