//! Writes shaders to a folder, for people and for other tools.

use std::path::{Path, PathBuf};

use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::ModuleInfo;
use singlet_ir::{Error, Result};

use crate::device::disk_cache::fingerprint;

pub struct Emitter(PathBuf);

impl Emitter {
    pub fn new(folder: PathBuf) -> Result<Self> {
        std::fs::create_dir_all(&folder).map_err(|error| file_error(&folder, error))?;
        Ok(Self(folder))
    }

    /// Writes the shader as WGSL and as SPIR-V, under a name that depends only on its text. `is_guarded` says
    /// whether it is compiled with wgpu's checks at run time.
    pub fn emit(
        &self,
        name: &str,
        text: &str,
        module: &naga::Module,
        info: &ModuleInfo,
        is_guarded: bool,
    ) -> Result<()> {
        let path = |extension: &str| self.0.join(format!("{name}-{:016x}.{extension}", fingerprint(text)));
        let words = spv::write_vec(module, info, &options_of_wgpu(is_guarded), None)
            .map_err(|error| file_error(&path("spv"), error))?;
        let write =
            |path: PathBuf, bytes: &[u8]| std::fs::write(&path, bytes).map_err(|error| file_error(&path, error));
        write(path("wgsl"), text.as_bytes())?;
        write(path("spv"), bytemuck::cast_slice(&words))
    }
}

/// What wgpu translates with for a driver that has Vulkan 1.3 and checks its buffers' bounds itself, as current ones do.
fn options_of_wgpu(is_guarded: bool) -> spv::Options<'static> {
    use spv::ZeroInitializeWorkgroupMemoryMode as Zeroing;
    let index = if is_guarded { BoundsCheckPolicy::Restrict } else { BoundsCheckPolicy::Unchecked };
    spv::Options {
        lang_version: (1, 6),
        flags: spv::WriterFlags::LABEL_VARYINGS | spv::WriterFlags::FORCE_POINT_SIZE,
        bounds_check_policies: BoundsCheckPolicies { index, ..Default::default() },
        zero_initialize_workgroup_memory: if is_guarded { Zeroing::Native } else { Zeroing::None },
        force_loop_bounding: is_guarded,
        emit_int_div_checks: is_guarded,
        ..Default::default()
    }
}

fn file_error(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::File { path: path.into(), reason: format!("cannot write shaders there: {error}") }
}
