//! Reads case files: safetensors whose metadata lists the cases, in JSON.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;
use singlet::DType;

use super::array::{Array, Values};
use super::attributes::Attributes;
use super::case::{Call, Case, Input, Results, Tolerance};
use crate::{Error, Result};

const FORMAT: &str = "singlet-cases-1";

/// A case as its file has it, with the names of its tensors.
#[derive(Deserialize)]
struct Entry {
    id: String,
    op: String,
    attrs: Attributes,
    inputs: Vec<Option<String>>,
    #[serde(default)]
    views: Vec<Option<Attributes>>,
    #[serde(default)]
    outputs: Vec<String>,
    #[serde(default)]
    grad_outputs: Vec<Option<String>>,
    #[serde(default)]
    grad_inputs: Vec<Option<String>>,
    tolerance: BTreeMap<String, Tolerance>,
    #[serde(default)]
    error: bool,
}

/// The cases in these files, and in the `.safetensors` files of these folders.
pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for path in paths {
        for file in if path.is_dir() { files_in(path)? } else { vec![path.clone()] } {
            cases.extend(read(&file).map_err(|reason| file_error(&file, reason))?);
        }
    }
    Ok(cases)
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = std::fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = listed.map_err(|error| file_error(folder, error))?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "safetensors"));
    files.sort();
    if files.is_empty() { Err(file_error(folder, "the folder has no .safetensors files")) } else { Ok(files) }
}

fn file_error(path: &Path, reason: impl Display) -> Error {
    singlet::Error::File { path: path.into(), reason: reason.to_string() }.into()
}

fn read(path: &Path) -> Result<Vec<Case>, String> {
    // The header is read first, so that a model's weights are turned away without being loaded.
    let header = singlet::safetensors::Reader::open(path).map_err(|error| match error {
        singlet::Error::File { reason, .. } => reason,
        other => other.to_string(),
    })?;
    let list = header.metadata("cases").filter(|_| header.metadata("format") == Some(FORMAT));
    let list = list.ok_or_else(|| format!("not a case file: its metadata has no `cases` in the format `{FORMAT}`"))?;
    let entries: Vec<Entry> =
        serde_json::from_str(list).map_err(|error| format!("its list of cases is damaged: {error}"))?;
    if entries.is_empty() {
        return Err("its list of cases is empty".into());
    }
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    let tensors = SafeTensors::deserialize(&bytes).map_err(|error| error.to_string())?;
    let resolve = |entry: &Entry| entry.resolve(&tensors).map_err(|reason| format!("case {}: {reason}", entry.id));
    entries.iter().map(resolve).collect()
}

impl Entry {
    fn resolve(&self, tensors: &SafeTensors<'_>) -> Result<Case, String> {
        self.require_matching_lists()?;
        let array = |name: &String| array(tensors, name);
        let inputs = self.inputs.iter().enumerate().map(|(index, name)| {
            let view = self.views.get(index).cloned().flatten();
            let is_tracked = self.grad_inputs.get(index).is_some_and(Option::is_some);
            name.as_ref().map(|name| Ok(Input { stored: array(name)?, view, is_tracked })).transpose()
        });
        let upstream = self.grad_outputs.iter().map(|name| name.as_ref().map(array).transpose());
        let call = Call {
            op: self.op.clone(),
            attributes: self.attrs.clone(),
            inputs: inputs.collect::<Result<_, String>>()?,
            upstream: upstream.collect::<Result<_, _>>()?,
        };
        let expected = Results {
            outputs: self.outputs.iter().map(array).collect::<Result<_, _>>()?,
            gradients: self.grad_inputs.iter().flatten().map(array).collect::<Result<_, _>>()?,
        };
        let tolerances = self.tolerance.iter().map(|(name, &tolerance)| {
            let dtype = name.parse::<DType>().ok().filter(|dtype| dtype.is_float());
            Ok((dtype.ok_or_else(|| format!("`{name}` is not f32, f16, bf16 or f64"))?, tolerance))
        });
        let tolerances = tolerances.collect::<Result<_, String>>()?;
        Ok(Case { id: self.id.clone(), call, expected: (!self.error).then_some(expected), tolerances })
    }

    /// Whatever is amiss here would make the case check less than it says.
    fn require_matching_lists(&self) -> Result<(), &'static str> {
        let require = |holds: bool, otherwise| holds.then_some(()).ok_or(otherwise);
        require(!self.tolerance.is_empty(), "its `tolerance` names no dtype")?;
        require([0, self.inputs.len()].contains(&self.views.len()), "`views` needs one entry for each input")?;
        if self.error {
            return Ok(());
        }
        require(!self.outputs.is_empty(), "it expects neither outputs nor an error")?;
        require(self.grad_outputs.len() == self.outputs.len(), "`grad_outputs` needs one entry for each output")?;
        require(self.grad_inputs.len() == self.inputs.len(), "`grad_inputs` needs one entry for each input")?;
        let mut pairs = self.inputs.iter().zip(&self.grad_inputs);
        require(pairs.all(|(input, gradient)| input.is_some() || gradient.is_none()), "an absent input has a gradient")
    }
}

fn array(tensors: &SafeTensors<'_>, name: &str) -> Result<Array, String> {
    fn decode<T, const N: usize>(bytes: &[u8], element: fn([u8; N]) -> T) -> Vec<T> {
        bytes.as_chunks().0.iter().copied().map(element).collect()
    }
    let tensor = tensors.tensor(name).map_err(|_| format!("the file has no tensor `{name}`"))?;
    let values = match tensor.dtype() {
        Dtype::F32 => Values::Real(decode(tensor.data(), |bytes| f32::from_le_bytes(bytes).into())),
        Dtype::F64 => Values::Real(decode(tensor.data(), f64::from_le_bytes)),
        Dtype::I32 => Values::Integer(decode(tensor.data(), |bytes| i32::from_le_bytes(bytes).into())),
        Dtype::I64 => Values::Integer(decode(tensor.data(), i64::from_le_bytes)),
        Dtype::BOOL => Values::Truth(decode(tensor.data(), |[byte]| byte != 0)),
        other => return Err(format!("the tensor `{name}` is {other:?}, not F32, F64, I32, I64 or BOOL")),
    };
    Ok(Array { shape: tensor.shape().into(), values })
}
