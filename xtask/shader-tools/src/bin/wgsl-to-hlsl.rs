//! `wgsl-to-hlsl 5.1|6.6 FILE.wgsl...` writes `FILE.hlsl` for that shader model, as wgpu's DX12 backend would.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};
use naga::back::hlsl::{BindTarget, Options, PipelineOptions, ShaderModel, Writer};
use naga::compact::{KeepUnused, compact};
use naga::valid::{Capabilities, ValidationFlags, Validator};

fn main() -> Result<()> {
    let mut arguments = env::args().skip(1);
    let shader_model = match arguments.next().as_deref() {
        Some("5.1") => ShaderModel::V5_1,
        Some("6.6") => ShaderModel::V6_6,
        _ => bail!("usage: wgsl-to-hlsl 5.1|6.6 FILE.wgsl..."),
    };
    for path in arguments {
        let wgsl = fs::read_to_string(&path).with_context(|| format!("reading {path}"))?;
        let hlsl = translate(&wgsl, shader_model).with_context(|| format!("translating {path}"))?;
        fs::write(Path::new(&path).with_extension("hlsl"), hlsl)?;
    }
    Ok(())
}

fn translate(wgsl: &str, shader_model: ShaderModel) -> Result<String> {
    let validator = || Validator::new(ValidationFlags::all(), Capabilities::all());
    let mut module = naga::front::wgsl::parse_str(wgsl).map_err(|error| anyhow!(error.emit_to_string(wgsl)))?;
    // Singlet drops the unused part of its math library too, and only a valid module may be compacted.
    validator().validate(&module)?;
    compact(&mut module, KeepUnused::No);
    let info = validator().validate(&module)?;

    // Singlet turns these guards off for its own kernels.
    let mut options = Options {
        shader_model,
        force_loop_bounding: false,
        restrict_indexing: false,
        zero_initialize_workgroup_memory: false,
        ..Options::default()
    };
    for binding in module.global_variables.iter().filter_map(|(_, variable)| variable.binding) {
        options.binding_map.insert(binding, BindTarget { register: binding.binding, ..BindTarget::default() });
    }
    let mut hlsl = String::new();
    Writer::new(&mut hlsl, &options, &PipelineOptions::default()).write(&module, &info, None)?;
    Ok(hlsl)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_guard_is_added_to_a_loop_over_workgroup_memory() {
        let wgsl = "@group(0) @binding(2) var<storage, read_write> x: array<u32>;
            var<workgroup> tile: array<u32, 8>;
            @compute @workgroup_size(1) fn main() { for (var i = 0u; i < x[0]; i++) { tile[i] = i; } }";
        let hlsl = translate(wgsl, ShaderModel::V5_1).unwrap();
        assert!(hlsl.contains("register(u2)"), "{hlsl}");
        for guard in ["loop_bound", "min(", "GroupMemoryBarrier"] {
            assert!(!hlsl.contains(guard), "{guard} in {hlsl}");
        }
    }
}
