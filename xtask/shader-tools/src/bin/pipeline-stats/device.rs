//! A Vulkan device with those of wgpu's features that change how a compute shader is compiled.

use anyhow::{Context, Result};
use ash::{Entry, ext, khr, vk};

/// It lasts as long as the process, and so is never destroyed.
pub struct Device {
    pub raw: ash::Device,
    pub executables: khr::pipeline_executable_properties::Device,
    /// Keeps the Vulkan loader in memory.
    _entry: Entry,
}

impl Device {
    pub fn open() -> Result<Self> {
        // SAFETY: the library is the Vulkan loader, and `Self` keeps it loaded for as long as its functions are held.
        let entry = unsafe { Entry::load() }?;
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
        let info = vk::InstanceCreateInfo::default().application_info(&application);
        // SAFETY: `info` borrows all that it points to.
        let instance = unsafe { entry.create_instance(&info, None) }?;
        // SAFETY: the instance is live.
        let adapter = *unsafe { instance.enumerate_physical_devices() }?.first().context("there is none")?;
        let raw = create_device(&instance, adapter)?;
        let executables = khr::pipeline_executable_properties::Device::new(&instance, &raw);
        Ok(Self { raw, executables, _entry: entry })
    }
}

fn create_device(instance: &ash::Instance, adapter: vk::PhysicalDevice) -> Result<ash::Device> {
    // SAFETY: the adapter is this instance's.
    let (offered, available) = unsafe {
        (instance.get_physical_device_features(adapter), instance.enumerate_device_extension_properties(adapter)?)
    };
    let has_matrices = available.iter().any(|it| it.extension_name_as_c_str() == Ok(khr::cooperative_matrix::NAME));

    // With `robustBufferAccess2` the driver checks buffer accesses, and naga does not.
    let mut robustness = vk::PhysicalDeviceRobustness2FeaturesEXT::default().robust_buffer_access2(true);
    let core = vk::PhysicalDeviceFeatures::default()
        .robust_buffer_access(true)
        .shader_float64(offered.shader_float64 == vk::TRUE);
    let mut vulkan_11 = vk::PhysicalDeviceVulkan11Features::default()
        .storage_buffer16_bit_access(true)
        .uniform_and_storage_buffer16_bit_access(true);
    let mut vulkan_12 = vk::PhysicalDeviceVulkan12Features::default()
        .shader_float16(true)
        .vulkan_memory_model(has_matrices)
        .vulkan_memory_model_device_scope(has_matrices);
    let mut vulkan_13 = vk::PhysicalDeviceVulkan13Features::default().subgroup_size_control(true);
    let mut matrices = vk::PhysicalDeviceCooperativeMatrixFeaturesKHR::default().cooperative_matrix(true);
    let mut statistics =
        vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR::default().pipeline_executable_info(true);

    let mut extensions = vec![ext::robustness2::NAME.as_ptr(), khr::pipeline_executable_properties::NAME.as_ptr()];
    extensions.extend(has_matrices.then_some(khr::cooperative_matrix::NAME.as_ptr()));
    let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
    let mut info = vk::DeviceCreateInfo::default()
        .queue_create_infos(&queues)
        .enabled_extension_names(&extensions)
        .enabled_features(&core)
        .push_next(&mut robustness)
        .push_next(&mut vulkan_11)
        .push_next(&mut vulkan_12)
        .push_next(&mut vulkan_13)
        .push_next(&mut statistics);
    if has_matrices {
        info = info.push_next(&mut matrices);
    }
    // SAFETY: `info` borrows all that it points to, but for the extensions' names, which are static. A feature or an
    // extension that the adapter lacks is an error.
    Ok(unsafe { instance.create_device(adapter, &info, None) }?)
}
