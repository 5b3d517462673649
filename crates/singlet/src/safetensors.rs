//! Reads and writes [safetensors](https://github.com/huggingface/safetensors) files.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use crate::replacement::Replacement;
use crate::{DType, Device, Error, Result, Tensor};

/// Room for over 100,000 tensors. A header takes many times its size to parse.
const MAX_HEADER_BYTES: u64 = 16 << 20;

const METADATA: &str = "__metadata__";

/// The name and the size of the last tensor of a file with a checksum. It is the CRC-32 of all the bytes before it.
const CHECKSUM: &str = "crc32";
const CHECKSUM_BYTES: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Checksum {
    Omitted,
    Appended,
}

/// An open file, whose header has been checked against its length. Tensors are read one at a time.
#[derive(Debug)]
pub struct Reader {
    path: PathBuf,
    file: Mutex<File>,
    header: Metadata,
    data_start: u64,
}

impl Reader {
    /// Opens the file at `path`, whose header can be up to 16 MiB long.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let broken = |reason: &dyn Display| file_error(path, format!("not a whole safetensors file: {reason}"));
        // Opening a pipe would wait for a writer.
        if !path.metadata().map_err(|error| file_error(path, error))?.is_file() {
            return Err(file_error(path, "it is not a regular file"));
        }
        let mut file = File::open(path).map_err(|error| file_error(path, error))?;
        let length = file.metadata().map_err(|error| file_error(path, error))?.len();
        let mut prefix = [0; 8];
        file.read_exact(&mut prefix).map_err(|_| broken(&format!("it has only {length} bytes")))?;
        if prefix == *b"version " {
            return Err(file_error(path, "it is a Git LFS pointer, and not the tensors\nhelp: run `git lfs pull`"));
        }
        let header_bytes = u64::from_le_bytes(prefix);
        if header_bytes > length.saturating_sub(8) {
            return Err(broken(&format!("it declares a header of {header_bytes} bytes, and has {length} in all")));
        }
        check_header_size(path, header_bytes)?;
        let mut header = vec![0; header_bytes as usize];
        file.read_exact(&mut header).map_err(|error| broken(&error))?;
        let header: Metadata =
            serde_json::from_slice(&header).map_err(|error| broken(&format!("in its header, {error}")))?;
        let (declared, present) = (header.data_len() as u64, length - 8 - header_bytes);
        if declared != present {
            return Err(broken(&format!("it declares {declared} bytes of tensors, and has {present}")));
        }
        Ok(Self { path: path.into(), file: Mutex::new(file), header, data_start: 8 + header_bytes })
    }

    /// The names of the tensors, in the order in which they are stored.
    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    /// The shape of a tensor, if the file has it.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.header.info(name).map(|info| &info.shape[..])
    }

    /// One of the strings that the file carries beside its tensors.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    /// Reads a tensor onto `device`. Integers of any width become [`DType::I32`], if they fit.
    pub fn read(&self, name: &str, device: &Device) -> Result<Tensor> {
        let refuse = |reason: &dyn Display| file_error(&self.path, format!("tensor `{name}`: {reason}"));
        let TensorInfo { dtype, shape, data_offsets: (start, end) } =
            self.header.info(name).ok_or_else(|| refuse(&"there is none"))?;
        Tensor::checked_len("read", shape).map_err(|error| refuse(&error))?;
        let mut bytes = Vec::new();
        bytes
            .try_reserve_exact(end - start)
            .map_err(|_| refuse(&format!("{} bytes do not fit in memory", end - start)))?;
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.data_start + *start as u64))
            .and_then(|_| Read::by_ref(&mut *file).take((end - start) as u64).read_to_end(&mut bytes))
            .map_err(|error| refuse(&error))?;
        if bytes.len() < end - start {
            return Err(refuse(&"the file has become shorter since it was opened"));
        }

        let integers = |widen: fn(&[u8]) -> i128| {
            let narrow = |value| i32::try_from(value).map_err(|_| refuse(&format!("{value} does not fit in 32 bits")));
            let values = bytes.chunks_exact(dtype.bitsize() / 8).map(widen).map(narrow);
            Tensor::from_slice(&values.collect::<Result<Vec<_>>>()?, shape, device)
        };
        match dtype {
            Dtype::BOOL => Tensor::from_slice(&bytes.iter().map(|&byte| byte != 0).collect::<Vec<_>>(), shape, device),
            Dtype::U8 => integers(|element| element[0].into()),
            Dtype::I8 => integers(|element| element[0].cast_signed().into()),
            Dtype::U16 => integers(|element| bytemuck::pod_read_unaligned::<u16>(element).into()),
            Dtype::I16 => integers(|element| bytemuck::pod_read_unaligned::<i16>(element).into()),
            Dtype::U32 => integers(|element| bytemuck::pod_read_unaligned::<u32>(element).into()),
            Dtype::U64 => integers(|element| bytemuck::pod_read_unaligned::<u64>(element).into()),
            Dtype::I64 => integers(|element| bytemuck::pod_read_unaligned::<i64>(element).into()),
            _ => match DType::ALL.iter().find(|&&known| stored_as(known) == *dtype) {
                Some(&known) => Tensor::from_bytes(&bytes, known, shape, device),
                None => Err(refuse(&format!("Singlet has no dtype for {dtype:?}"))),
            },
        }
    }

    pub(crate) fn verify_checksum(&self) -> Result<()> {
        let mut file = self.file.lock();
        let mut is_intact = || {
            let covered = (self.data_start + self.header.data_len() as u64).saturating_sub(CHECKSUM_BYTES as u64);
            let (mut hasher, mut stored) = (crc32fast::Hasher::new(), [0; CHECKSUM_BYTES]);
            file.rewind()?;
            let mut body = BufReader::with_capacity(1 << 20, Read::by_ref(&mut *file).take(covered));
            while let chunk @ [_, ..] = body.fill_buf()? {
                hasher.update(chunk);
                let length = chunk.len();
                body.consume(length);
            }
            file.read_exact(&mut stored)?;
            std::io::Result::Ok(hasher.finalize().to_le_bytes() == stored)
        };
        match is_intact().map_err(|error| self.error(error))? {
            true => Ok(()),
            false => Err(self.error("it is damaged: its checksum does not match its contents")),
        }
    }

    pub(crate) fn error(&self, reason: impl Display) -> Error {
        file_error(&self.path, reason)
    }
}

/// Reads every tensor of a file onto `device`.
pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<BTreeMap<String, Tensor>> {
    let reader = Reader::open(path)?;
    reader.names().into_iter().map(|name| Ok((name.clone(), reader.read(&name, device)?))).collect()
}

/// Writes named tensors, one at a time. The file at `path` is replaced only once the new one is whole and on disk.
pub fn save(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl Into<String>, impl AsRef<Tensor>)>,
) -> Result<()> {
    // `transformers` refuses a file that does not say whose conventions it follows.
    save_with_metadata(path, tensors, [("format".into(), "pt".into())])
}

/// As [`save`], with strings that [`Reader::metadata`] gives back.
pub fn save_with_metadata(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl Into<String>, impl AsRef<Tensor>)>,
    metadata: impl IntoIterator<Item = (String, String)>,
) -> Result<()> {
    let tensors = tensors.into_iter().map(|(name, tensor)| (name.into(), tensor.as_ref().detach()));
    write(path.as_ref(), tensors.collect(), metadata.into_iter().collect(), Checksum::Omitted)
}

pub(crate) fn write(
    path: &Path,
    mut tensors: Vec<(String, Tensor)>,
    metadata: BTreeMap<String, String>,
    checksum: Checksum,
) -> Result<()> {
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    if let Some([(name, _), _]) = tensors.array_windows().find(|[a, b]| a.0 == b.0) {
        return Err(file_error(path, format!("two tensors are named `{name}`")));
    }
    if tensors.iter().any(|(name, _)| name == METADATA) {
        return Err(file_error(path, format!("the format keeps the name `{METADATA}` for itself")));
    }
    if tensors.iter().any(|(_, tensor)| tensor.device().is_dry_run()) {
        return Err(file_error(path, "is not written in a dry run, whose values mean nothing"));
    }
    // The widest first, so that every tensor is aligned for readers that map the file.
    tensors.sort_by_key(|(_, tensor)| std::cmp::Reverse(stored_as(tensor.dtype()).bitsize()));
    let header = header(&tensors, metadata, checksum);
    check_header_size(path, header.len() as u64)?;

    let failed = |error: std::io::Error| file_error(path, format!("cannot be written: {error}"));
    let replacement = Replacement::of(path).map_err(failed)?;
    let (mut file, mut hasher) = (BufWriter::new(&replacement.file), crc32fast::Hasher::new());
    let mut append = |bytes: &[u8]| {
        hasher.update(bytes);
        file.write_all(bytes).map_err(failed)
    };
    append(&(header.len() as u64).to_le_bytes())?;
    append(&header)?;
    // Each is dropped once it is written, so those that are computed for the file are never all in memory.
    for (_, tensor) in tensors {
        let bytes = tensor.to_bytes()?;
        let bytes = if tensor.dtype() == DType::Bool {
            bytes.iter().step_by(4).copied().collect()
        } else {
            Cow::Borrowed(&bytes[..])
        };
        append(&bytes)?;
    }
    if checksum == Checksum::Appended {
        file.write_all(&hasher.finalize().to_le_bytes()).map_err(failed)?;
    }
    file.flush().map_err(failed)?;
    drop(file);
    replacement.commit().map_err(failed)
}

/// The header's JSON, with its keys in a fixed order so that the same tensors give the same file.
fn header(tensors: &[(String, Tensor)], metadata: BTreeMap<String, String>, checksum: Checksum) -> Vec<u8> {
    let mut entries = serde_json::Map::from_iter([(METADATA.into(), serde_json::json!(metadata))]);
    let mut end = 0;
    let tensors = tensors.iter().map(|(name, tensor)| (name.as_str(), stored_as(tensor.dtype()), tensor.shape()));
    let last = (checksum == Checksum::Appended).then_some((CHECKSUM, Dtype::U8, &[CHECKSUM_BYTES][..]));
    for (name, dtype, shape) in tensors.chain(last) {
        let start = end;
        end += shape.iter().product::<usize>() * dtype.bitsize() / 8;
        let info = TensorInfo { dtype, shape: shape.into(), data_offsets: (start, end) };
        entries.insert(name.into(), serde_json::json!(info));
    }
    let mut header = serde_json::Value::from(entries).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    header
}

fn check_header_size(path: &Path, bytes: u64) -> Result<()> {
    if bytes > MAX_HEADER_BYTES {
        return Err(file_error(
            path,
            format!("its header has {bytes} bytes, and the limit is {} MiB", MAX_HEADER_BYTES >> 20),
        ));
    }
    Ok(())
}

fn stored_as(dtype: DType) -> Dtype {
    match dtype {
        DType::F32 => Dtype::F32,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::F64 => Dtype::F64,
        DType::Bool => Dtype::BOOL,
        _ => Dtype::I32,
    }
}

fn file_error(path: &Path, reason: impl Display) -> Error {
    Error::File { path: path.into(), reason: reason.to_string() }
}
