//! Writes shaders to a folder, for people and for other tools.

use std::path::{Path, PathBuf};

use naga::valid::ModuleInfo;
use singlet_ir::{Error, Result};

use crate::device::disk_cache::fingerprint;

const HEADER_WORDS: usize = 5;
const OP_TYPE_ARRAY: u32 = 28;
const OP_DECORATE: u32 = 71;
const ARRAY_STRIDE: u32 = 6;

pub struct Emitter(PathBuf);

impl Emitter {
    pub fn new(folder: PathBuf) -> Result<Self> {
        std::fs::create_dir_all(&folder).map_err(|error| file_error(&folder, error))?;
        Ok(Self(folder))
    }

    /// Writes the shader as WGSL and as SPIR-V, under a name that depends only on its text.
    pub fn emit(&self, name: &str, text: &str, module: &naga::Module, info: &ModuleInfo) -> Result<()> {
        let path = |extension: &str| self.0.join(format!("{name}-{:016x}.{extension}", fingerprint(text)));
        let options = naga::back::spv::Options { lang_version: (1, 3), ..Default::default() };
        let words = naga::back::spv::write_vec(module, info, &options, None)
            .map_err(|error| file_error(&path("spv"), error))?;
        let write =
            |path: PathBuf, bytes: &[u8]| std::fs::write(&path, bytes).map_err(|error| file_error(&path, error));
        write(path("wgsl"), text.as_bytes())?;
        write(path("spv"), bytemuck::cast_slice(&without_idle_strides(&words)))
    }
}

/// naga gives every array type a stride, which Vulkan forbids in workgroup memory (VUID-StandaloneSpirv-None-10684).
/// Drivers and wgpu overlook that, and `spirv-val` does not. No buffer of Singlet's holds an array of fixed length, so
/// those need none.
fn without_idle_strides(words: &[u32]) -> Vec<u32> {
    let (header, mut rest) = words.split_at(HEADER_WORDS);
    let instructions: Vec<&[u32]> = std::iter::from_fn(|| rest.split_off(..(*rest.first()? >> 16) as usize)).collect();
    let opcode = |instruction: &[u32]| instruction[0] & 0xffff;
    let is_fixed_array = |id: u32| instructions.iter().any(|other| opcode(other) == OP_TYPE_ARRAY && other[1] == id);
    let is_idle = |instruction: &&&[u32]| {
        opcode(instruction) == OP_DECORATE && instruction[2] == ARRAY_STRIDE && is_fixed_array(instruction[1])
    };
    header
        .iter()
        .chain(instructions.iter().filter(|instruction| !is_idle(instruction)).copied().flatten())
        .copied()
        .collect()
}

fn file_error(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::File { path: path.into(), reason: format!("cannot write shaders there: {error}") }
}
