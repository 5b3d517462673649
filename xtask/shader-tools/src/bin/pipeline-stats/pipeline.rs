//! Compiles one shader, and asks the driver what it made of it.

use std::ffi::CStr;
use std::ptr;

use anyhow::Result;
use ash::vk;
use serde_json::{Map, Value};

use crate::device::Device;
use crate::spirv;

/// A shader as the driver compiled it.
pub struct Executable {
    pub subgroup_size: u32,
    /// Under the driver's own names.
    pub statistics: Map<String, Value>,
    pub assembly: Option<String>,
}

/// The inner error is the driver's refusal of the shader.
pub fn compile(device: &Device, words: &[u32]) -> Result<Result<Executable, vk::Result>> {
    let raw = &device.raw;
    let bindings: Vec<_> = (0..=spirv::last_binding(words)).map(layout_binding).collect();
    // SAFETY: each description borrows what it points to, and the layout covers every binding of the shader. The words
    // are naga's, which writes only modules that it has validated. Nothing is destroyed before its last use, and no
    // other thread sees these objects.
    unsafe {
        let set_info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
        let sets = [raw.create_descriptor_set_layout(&set_info, None)?];
        let layout = raw.create_pipeline_layout(&vk::PipelineLayoutCreateInfo::default().set_layouts(&sets), None)?;
        let module = raw.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(words), None)?;
        let outcome = match raw.create_compute_pipelines(vk::PipelineCache::null(), &[describe(module, layout)], None) {
            Ok(pipelines) => {
                let executable = inspect(device, pipelines[0])?;
                raw.destroy_pipeline(pipelines[0], None);
                Ok(executable)
            }
            Err((_, refusal)) => Err(refusal),
        };
        raw.destroy_shader_module(module, None);
        raw.destroy_pipeline_layout(layout, None);
        raw.destroy_descriptor_set_layout(sets[0], None);
        Ok(outcome)
    }
}

/// Singlet's layout: uniforms at a dynamic offset, and then storage buffers.
fn layout_binding(binding: u32) -> vk::DescriptorSetLayoutBinding<'static> {
    use vk::DescriptorType as Type;
    vk::DescriptorSetLayoutBinding::default()
        .binding(binding)
        .descriptor_type(if binding == 0 { Type::UNIFORM_BUFFER_DYNAMIC } else { Type::STORAGE_BUFFER })
        .descriptor_count(1)
        .stage_flags(vk::ShaderStageFlags::COMPUTE)
}

fn describe(module: vk::ShaderModule, layout: vk::PipelineLayout) -> vk::ComputePipelineCreateInfo<'static> {
    use vk::PipelineCreateFlags as Flags;
    let stage = vk::PipelineShaderStageCreateInfo::default()
        // wgpu leaves the width to the driver on any device with subgroups.
        .flags(vk::PipelineShaderStageCreateFlags::ALLOW_VARYING_SUBGROUP_SIZE)
        .stage(vk::ShaderStageFlags::COMPUTE)
        .module(module)
        .name(c"main");
    let flags = Flags::CAPTURE_STATISTICS_KHR | Flags::CAPTURE_INTERNAL_REPRESENTATIONS_KHR;
    vk::ComputePipelineCreateInfo::default().flags(flags).stage(stage).layout(layout)
}

/// # Safety
///
/// `pipeline` is a live pipeline of `device` that was made from [`describe`].
unsafe fn inspect(device: &Device, pipeline: vk::Pipeline) -> Result<Executable> {
    let (api, whole) = (&device.executables, vk::PipelineInfoKHR::default().pipeline(pipeline));
    // SAFETY: the caller vouches for the pipeline.
    let parts = unsafe { api.get_pipeline_executable_properties(&whole) }?;
    anyhow::ensure!(parts.len() == 1, "the driver made {} executables of one shader", parts.len());

    let part = vk::PipelineExecutableInfoKHR::default().pipeline(pipeline).executable_index(0);
    // SAFETY: the executable exists, and its statistics and representations were captured.
    let (listed, assembly) = unsafe { (api.get_pipeline_executable_statistics(&part)?, assembly(device, &part)?) };
    let mut statistics = Map::new();
    for statistic in listed {
        statistics.insert(statistic.name_as_c_str()?.to_string_lossy().into(), value_of(&statistic));
    }
    Ok(Executable { subgroup_size: parts[0].subgroup_size, statistics, assembly })
}

fn value_of(statistic: &vk::PipelineExecutableStatisticKHR<'_>) -> Value {
    use vk::PipelineExecutableStatisticFormatKHR as Format;
    // SAFETY: the format names the field of the union that the driver wrote.
    unsafe {
        match statistic.format {
            Format::BOOL32 => (statistic.value.b32 == vk::TRUE).into(),
            Format::INT64 => statistic.value.i64.into(),
            Format::UINT64 => statistic.value.u64.into(),
            Format::FLOAT64 => statistic.value.f64.into(),
            _ => Value::Null,
        }
    }
}

/// The representation that the driver calls assembly. Its others are earlier stages, such as NIR.
///
/// # Safety
///
/// `part` is an executable of a live pipeline of `device`, whose representations were captured.
unsafe fn assembly(device: &Device, part: &vk::PipelineExecutableInfoKHR<'_>) -> Result<Option<String>> {
    // SAFETY: the caller vouches for `part`. With no buffers given, the driver fills in only names and sizes.
    let mut forms = unsafe { device.executables.get_pipeline_executable_internal_representations(part) }?;
    let is_assembly = |name: &CStr| name.to_string_lossy().to_lowercase().contains("assembly");
    let Some(wanted) = forms.iter_mut().find(|form| form.name_as_c_str().is_ok_and(is_assembly)) else {
        return Ok(None);
    };
    let mut text = vec![0_u8; wanted.data_size];
    wanted.p_data = text.as_mut_ptr().cast();

    // ash has no wrapper for the call that fills the buffers.
    let fill = device.executables.fp().get_pipeline_executable_internal_representations_khr;
    let mut count = forms.len() as u32;
    // SAFETY: `forms` has `count` entries, and the one buffer among them has the size that its entry states.
    unsafe { fill(device.raw.handle(), ptr::from_ref(part), &mut count, forms.as_mut_ptr()) }.result()?;
    Ok(Some(String::from_utf8_lossy(&text).trim_end_matches('\0').into()))
}
