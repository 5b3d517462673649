//! Runs Singlet on a wgpu device that the application owns, with tensors that come from its buffers and go back to them.

use std::error::Error;

use singlet::wgpu::util::{BufferInitDescriptor, DeviceExt};
use singlet::{DType, DeviceOptions, Tensor, wgpu};

fn main() -> Result<(), Box<dyn Error>> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle().with_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let (gpu, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let scores = gpu.create_buffer_init(&BufferInitDescriptor {
        label: None,
        contents: bytemuck::cast_slice(&[1.0_f32, 2.0, 3.0, 0.0, 0.0, 0.0]),
        usage: wgpu::BufferUsages::COPY_SRC,
    });
    let usage = wgpu::BufferUsages::COPY_DST | wgpu::BufferUsages::MAP_READ;
    let shares = gpu.create_buffer(&wgpu::BufferDescriptor { label: None, size: 24, usage, mapped_at_creation: false });

    let device = DeviceOptions::new().open_on(&gpu, &queue)?;
    Tensor::from_buffer(&scores, 0, &[2, 3], DType::F32, &device)?.softmax(-1)?.copy_to_buffer(&shares, 0)?;

    shares.map_async(wgpu::MapMode::Read, .., |_| {});
    gpu.poll(wgpu::PollType::wait_indefinitely())?;
    println!("{:?}", bytemuck::cast_slice::<u8, f32>(&shares.get_mapped_range(..)?));
    Ok(())
}
