use singlet::{DType, DeviceOptions, Result, Tensor, wgpu};

fn brighten(gpu: &wgpu::Device, queue: &wgpu::Queue, pixels: &wgpu::Buffer) -> Result<()> {
    let device = DeviceOptions::new().open_on(gpu, queue)?;
    let image = Tensor::from_buffer(pixels, 0, &[480, 640, 4], DType::F32, &device)?;
    image.mul(1.2)?.clamp(0.0, 1.0)?.copy_to_buffer(pixels, 0)
}
