//! Parquet, a row at a time and only the columns that are used.

mod pages;

use std::cell::Cell;
use std::fs::File;
use std::io::Read;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, FileReader, RowGroupReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;
use serde::de::DeserializeSeed;
use serde_json::{Map, Value};

use super::fields::Request;
use super::findings::Findings;
use super::record::{Layout, Record};
use super::{Fault, MAX_COLUMNS, MAX_ROW_BYTES};
use crate::error::{list, quoted};

/// The format's four letters, and the byte that opens a page's header. A table may well start with the letters alone.
pub(super) const SIGNATURE: &[u8] = b"PAR1\x15";

/// Reads `file`, of which `start` has been read already.
pub(super) fn read(mut file: File, mut start: Vec<u8>, request: Request) -> Result<Findings, Fault> {
    let mut findings = Findings::new(request);
    findings.counts_rows = true;
    if file.metadata().is_ok_and(|metadata| metadata.is_file()) {
        without_panics(|| read_rows(file, request, &mut findings))?;
    } else {
        // The layout is at the end of the file, so a pipe is held whole.
        file.read_to_end(&mut start).map_err(Fault::whole)?;
        without_panics(|| read_rows(Bytes::from(start), request, &mut findings))?;
    }
    Ok(findings)
}

/// A column that is read.
struct Column {
    index: usize,
    name: String,
    /// What its numbers stand for, if it is a `ClassLabel` of the `datasets` library.
    classes: Option<Vec<String>>,
}

fn read_rows(file: impl ChunkReader + 'static, request: Request, findings: &mut Findings) -> Result<(), Fault> {
    let reader = SerializedFileReader::new(file)?;
    let schema = reader.metadata().file_metadata().schema();
    let types = schema.get_fields();
    if types.len() > MAX_COLUMNS {
        return Err(Fault::whole(format!("the file has more than {MAX_COLUMNS} columns")));
    }
    let names: Vec<String> = types.iter().map(|column| column.name().to_owned()).collect();
    let layout = Layout::new(request, &names, findings).map_err(Fault::whole)?;
    let features = features(&reader)?;

    let mut columns = Vec::new();
    for (index, name) in names.iter().enumerate() {
        if !layout.reads(index) || (types[index].is_group() && layout.can_skip(index)) {
            continue;
        }
        // The library finds a column by its name.
        if names.iter().filter(|other| *other == name).count() > 1 {
            return Err(Fault::whole(format!("several columns are named {}", quoted(name))));
        }
        let classes = class_names(&features[name]);
        if let Some(classes) = &classes {
            let classes = list(classes.iter().map(quoted));
            findings.guesses.push(format!("reading {} by the names that the file gives: {classes}", quoted(name)));
        }
        columns.push(Column { index, name: name.clone(), classes });
    }
    let chosen = columns.iter().map(|column| types[column.index].clone()).collect();
    let projection = Type::group_type_builder(schema.name()).with_fields(chosen).build()?;

    let mut number = 0;
    for group in 0..reader.num_row_groups() {
        let group = reader.get_row_group(group)?;
        check_chunks(&*group, &columns)?;
        for row in group.get_row_iter(Some(projection.clone()))? {
            number += 1;
            let record = record(row?.into_columns(), &columns, &layout);
            record.map_err(|cause| findings.fault(number, cause))?.add_to(findings, number);
        }
    }
    let promised = reader.metadata().file_metadata().num_rows();
    if number as i64 != promised {
        return Err(damaged(format!("it promises {promised} rows and has {number}")));
    }
    Ok(())
}

fn check_chunks(group: &dyn RowGroupReader, columns: &[Column]) -> Result<(), Fault> {
    for (leaf, chunk) in group.metadata().columns().iter().enumerate() {
        let root = group.metadata().schema_descr().get_column_root_idx(leaf);
        if !columns.iter().any(|column| column.index == root) {
            continue;
        }
        if matches!(chunk.compression(), Compression::BROTLI(_) | Compression::LZO) {
            return Err(Fault::whole(
                "Brotli and LZO are not read\nhelp: save the file with Snappy, Zstandard or gzip",
            ));
        }
        pages::check(group.get_column_page_reader(leaf)?, chunk)?;
    }
    Ok(())
}

fn record(fields: Vec<(String, Field)>, columns: &[Column], layout: &Layout) -> Result<Record, String> {
    let (mut record, mut bytes) = (Record::default(), 0);
    for ((_, field), Column { index, name, classes }) in fields.iter().zip(columns) {
        let value =
            to_json(field, classes.as_deref(), &mut bytes).map_err(|cause| format!("{} {cause}", quoted(name)))?;
        layout.reader(*index, name, &mut record).deserialize(value).map_err(|error| error.to_string())?;
    }
    Ok(record)
}

/// The value that a JSON file would have in its place. It adds about its length as text to the row's `bytes`.
fn to_json(field: &Field, classes: Option<&[String]>, bytes: &mut usize) -> Result<Value, String> {
    *bytes += match field {
        Field::Str(text) => text.len(),
        Field::Bytes(text) => text.len(),
        _ => 2,
    };
    if *bytes > MAX_ROW_BYTES {
        return Err(format!("makes the row longer than {} MiB", MAX_ROW_BYTES >> 20));
    }
    let value = match field {
        Field::Null => Value::Null,
        Field::Bool(value) => (*value).into(),
        Field::Byte(value) => (*value).into(),
        Field::Short(value) => (*value).into(),
        Field::Int(value) => (*value).into(),
        Field::Long(value) => (*value).into(),
        Field::UByte(value) => (*value).into(),
        Field::UShort(value) => (*value).into(),
        Field::UInt(value) => (*value).into(),
        Field::ULong(value) => (*value).into(),
        Field::Float16(value) => number(value.to_f64()),
        // By way of its shortest digits, or else 0.1 would become 0.10000000149011612.
        Field::Float(value) => number(value.to_string().parse().unwrap_or(f64::from(*value))),
        Field::Double(value) => number(*value),
        Field::Str(text) => text.as_str().into(),
        Field::Bytes(text) => text.as_utf8().map_err(|_| "holds bytes that are not text")?.into(),
        Field::ListInternal(items) => {
            let items = items.elements().iter().map(|item| to_json(item, classes, bytes));
            Value::Array(items.collect::<Result<_, _>>()?)
        }
        Field::Group(members) => {
            let mut object = Map::new();
            for (key, member) in members.get_column_iter() {
                object.insert(key.clone(), to_json(member, None, bytes)?);
            }
            object.into()
        }
        Field::MapInternal(entries) => {
            let mut object = Map::new();
            for (key, member) in entries.entries() {
                let key = if let Field::Str(key) = key { key.clone() } else { key.to_string() };
                object.insert(key, to_json(member, None, bytes)?);
            }
            object.into()
        }
        Field::Decimal(_) => field.to_string().trim_end_matches('.').into(),
        _ => field.to_string().into(),
    };
    match (classes, value.as_i64()) {
        // This is how `datasets` marks a row that has no label.
        (Some(_), Some(-1)) => Ok(Value::Null),
        (Some(classes), Some(class)) => match usize::try_from(class).ok().and_then(|class| classes.get(class)) {
            Some(name) => Ok(name.as_str().into()),
            None => Err(format!("is {class}, and the file names only {} classes", classes.len())),
        },
        _ => Ok(value),
    }
}

/// NaN is how pandas marks a missing number.
fn number(value: f64) -> Value {
    if value.is_infinite() { value.to_string().into() } else { value.into() }
}

/// What the `datasets` library says of each column, or `null`.
fn features(reader: &dyn FileReader) -> Result<Value, Fault> {
    let mut entries = reader.metadata().file_metadata().key_value_metadata().into_iter().flatten();
    let Some(json) = entries.find(|entry| entry.key == "huggingface").and_then(|entry| entry.value.as_ref()) else {
        return Ok(Value::Null);
    };
    let mut metadata: Value =
        serde_json::from_str(json).map_err(|error| damaged(format!("in its metadata, {error}")))?;
    Ok(metadata.pointer_mut("/info/features").map(Value::take).unwrap_or_default())
}

/// The names of a `ClassLabel`, or of a list of them in either of the forms that `datasets` writes.
fn class_names(feature: &Value) -> Option<Vec<String>> {
    let label = [feature, &feature["feature"], &feature[0]].into_iter().find(|label| label["_type"] == "ClassLabel")?;
    label["names"].as_array()?.iter().map(|name| name.as_str().map(String::from)).collect()
}

fn damaged(cause: String) -> Fault {
    // The library quotes whole values.
    let cause: String = cause.chars().take(200).collect();
    Fault::whole(format!("this is not a sound Parquet file: {cause}"))
}

impl From<ParquetError> for Fault {
    fn from(error: ParquetError) -> Self {
        damaged(error.to_string().replace("Parquet error: ", ""))
    }
}

/// The library panics at some kinds of damage. Such a panic becomes an error and is not printed; all others are.
fn without_panics(work: impl FnOnce() -> Result<(), Fault>) -> Result<(), Fault> {
    thread_local!(static IS_READING: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_READING.get() {
                usual(panic);
            }
        }));
    });
    IS_READING.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_READING.set(false);
    result.unwrap_or_else(|_| Err(damaged("its parts contradict each other".into())))
}
