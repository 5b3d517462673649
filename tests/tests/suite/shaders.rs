//! What the emitted shaders are, as other tools see them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use naga::back::hlsl::ShaderModel;
use naga::valid::{Capabilities, ValidationFlags, Validator};
use singlet::nn::{Linear, Module};
use singlet::optim::{AdamW, Optimizer};
use singlet::{DType, Result, autocast};
use singlet_tests::{device, options, sample, skip, skip_part, skips_cpu};

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

/// What a program of spirv-tools prints about a file, or `None` if it is not installed.
fn spirv_tool(program: &str, arguments: &[&str], file: &Path) -> Option<String> {
    let output = Command::new(program).args(arguments).arg(file).output().ok()?;
    assert!(output.status.success(), "{program} {}: {}", file.display(), String::from_utf8_lossy(&output.stderr));
    Some(String::from_utf8_lossy(&output.stdout).into())
}

/// naga gives every array and struct a layout, which Vulkan forbids in workgroup memory, and from SPIR-V 1.5 on in private
/// memory (VUID-StandaloneSpirv-None-10684). Drivers and wgpu overlook that, and `spirv-val` does not. So the module is
/// marked as 1.4, and arrays of fixed length, which no buffer of Singlet's holds, lose their strides.
fn without_idle_strides(binary: &[u8]) -> Vec<u8> {
    const HEADER_WORDS: usize = 5;
    const OP_TYPE_ARRAY: u32 = 28;
    const OP_DECORATE: u32 = 71;
    const ARRAY_STRIDE: u32 = 6;
    let mut words: Vec<u32> = binary.as_chunks().0.iter().copied().map(u32::from_ne_bytes).collect();
    words[1] = words[1].min(0x0001_0400);
    let (header, mut rest) = words.split_at(HEADER_WORDS);
    let instructions: Vec<&[u32]> = std::iter::from_fn(|| rest.split_off(..(*rest.first()? >> 16) as usize)).collect();
    let opcode = |instruction: &[u32]| instruction[0] & 0xffff;
    let is_fixed_array = |id: u32| instructions.iter().any(|other| opcode(other) == OP_TYPE_ARRAY && other[1] == id);
    let is_idle = |it: &[u32]| opcode(it) == OP_DECORATE && it[2] == ARRAY_STRIDE && is_fixed_array(it[1]);
    let kept = instructions.iter().copied().filter(|instruction| !is_idle(instruction));
    header.iter().chain(kept.flatten()).flat_map(|word| word.to_ne_bytes()).collect()
}

#[test]
fn training_declares_no_wide_type_even_where_the_adapter_has_them() -> Result<()> {
    if skips_cpu("emitted shaders") {
        return Ok(());
    }
    let folder = tempfile::tempdir().unwrap();
    let device = options().emit_shaders(folder.path()).open()?;
    let model = Linear::new(8, 4, &device)?;
    let mut optimizer = AdamW::new(model.parameters());
    let loss = autocast(DType::BF16, || {
        model.forward(&sample(&[3, 8], 1, &device))?.gelu_tanh()?.dropout(0.1)?.mean(.., false)
    })?;
    optimizer.step(&loss.backward()?)?;

    let binaries = files(folder.path(), "spv");
    assert_eq!((binaries.len() as u64, device.report().fp64_pipelines), (device.report().pipelines, 0));
    for binary in binaries {
        let Some(listing) = spirv_tool("spirv-dis", &[], &binary) else {
            skip_part("spirv-dis, which is not installed");
            break;
        };
        assert!(
            listing.contains("OpCapability Shader") && !listing.contains("Float64") && !listing.contains("Int64"),
            "{listing}"
        );
    }
    Ok(())
}

#[test]
fn every_variant_translates_to_spirv_msl_and_hlsl() -> Result<()> {
    // The shaders do not depend on the driver, so one that takes f64 and defers its compiling is enough.
    if !singlet_tests::has_every_feature() {
        skip("translating every variant, which is done on an adapter with every feature");
        return Ok(());
    }
    let folder = tempfile::tempdir().unwrap();
    options().emit_shaders(folder.path()).open()?.compile_all_kernels()?;
    let sources = files(folder.path(), "wgsl");
    for choice in device().kernels()? {
        for other in choice.passed_over {
            let is_emitted =
                sources.iter().any(|path| path.file_name().unwrap().to_string_lossy().starts_with(other.kernel));
            // No software adapter has matrices of this size. A unit test of singlet-gpu translates it instead.
            assert!(
                is_emitted || other.kernel.starts_with("matmul-cooperative-16"),
                "{} was not emitted",
                other.kernel
            );
        }
    }

    let mut has_validator = true;
    for path in sources {
        let text = std::fs::read_to_string(&path).unwrap();
        let mut module = naga::front::wgsl::parse_str(&text).unwrap();
        naga::compact::compact(&mut module, naga::compact::KeepUnused::No);
        let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).unwrap();

        // naga's HLSL has no cooperative matrices.
        if !text.contains("enable wgpu_cooperative_matrix") {
            let hlsl = naga::back::hlsl::Options { shader_model: ShaderModel::V6_0, ..Default::default() };
            let (mut out, entry) = (String::new(), Default::default());
            let written = naga::back::hlsl::Writer::new(&mut out, &hlsl, &entry).write(&module, &info, None).map(drop);
            written.unwrap_or_else(|error| panic!("{} as HLSL: {error}", path.display()));
            // naga names these by the type behind an alias, and Microsoft's compilers refuse a second definition.
            let mut defined = HashSet::new();
            for line in out.lines().filter(|line| line.contains(" ZeroValue") && line.ends_with("() {")) {
                assert!(defined.insert(line), "{} as HLSL repeats `{line}`", path.display());
            }
        }
        // Metal has no f64.
        if !text.contains("enable wgpu_f64") {
            let msl = naga::back::msl::Options { lang_version: (2, 3), ..Default::default() };
            let written = naga::back::msl::write_string(&module, &info, &msl, &Default::default());
            written.unwrap_or_else(|error| panic!("{} as MSL: {error}", path.display()));
        }
        let binary = path.with_extension("spv");
        std::fs::write(&binary, without_idle_strides(&std::fs::read(&binary).unwrap())).unwrap();
        has_validator &= spirv_tool("spirv-val", &["--target-env", "vulkan1.3"], &binary).is_some();
    }
    if !has_validator {
        skip_part("spirv-val, which is not installed");
    }
    Ok(())
}
