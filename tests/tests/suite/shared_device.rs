//! Singlet on an application's wgpu device.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use singlet::wgpu::{self, BufferUsages};
use singlet::{ByteSize, DType, Error, Result, Selection, Tensor};
use singlet_tests::{options, skips_cpu};

struct Application {
    device: wgpu::Device,
    queue: wgpu::Queue,
    /// How many errors its own callback has seen.
    errors: Arc<AtomicUsize>,
}

impl Application {
    fn new(instance: &wgpu::Instance) -> Self {
        let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
        let descriptor =
            wgpu::DeviceDescriptor { required_limits: wgpu::Limits::downlevel_defaults(), ..Default::default() };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
        let errors = Arc::new(AtomicUsize::new(0));
        let seen = errors.clone();
        device.on_uncaptured_error(Arc::new(move |_| _ = seen.fetch_add(1, Ordering::Relaxed)));
        Self { device, queue, errors }
    }

    fn buffer(&self, size: u64, usage: BufferUsages) -> wgpu::Buffer {
        self.device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
    }

    fn read(&self, buffer: &wgpu::Buffer) -> Vec<f32> {
        buffer.map_async(wgpu::MapMode::Read, .., |outcome| outcome.unwrap());
        self.device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
        let values =
            buffer.get_mapped_range(..).unwrap().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        buffer.unmap();
        values
    }
}

/// One test, with an instance that is never dropped: drivers are not safe to load and unload beside other threads.
#[test]
fn buffers_go_in_and_out_and_wrong_ones_harm_nothing() -> Result<()> {
    if skips_cpu("an application's device") {
        return Ok(());
    }
    let descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    let descriptor = wgpu::InstanceDescriptor { flags: wgpu::InstanceFlags::empty(), ..descriptor }.with_env();
    let instance = Box::leak(Box::new(wgpu::Instance::new(descriptor)));
    let [app, stranger] = &*Box::leak(Box::new([(); 2].map(|()| Application::new(instance))));
    // So small that a tensor lies in several of the driver's buffers.
    let device = options().size_limits(ByteSize(4096), ByteSize(4096)).open_on(&app.device, &app.queue)?;
    assert!(!device.adapter().unwrap().features.f64, "the application asked for no feature");

    let source = app.buffer(8008, BufferUsages::COPY_SRC | BufferUsages::COPY_DST);
    let target = app.buffer(8004, BufferUsages::COPY_DST | BufferUsages::MAP_READ);
    app.queue.write_buffer(&source, 8, &(0..2000).flat_map(|i| (i as f32).to_le_bytes()).collect::<Vec<_>>());
    let x = Tensor::from_buffer(&source, 8, &[2, 1000], DType::F32, &device)?;
    app.queue.write_buffer(&source, 0, &[0; 8008]);
    x.add(1.0)?.transpose(0, 1)?.copy_to_buffer(&target, 4)?;
    let expected: Vec<f32> = [0].into_iter().chain((1..=1000).flat_map(|i| [i, i + 1000])).map(|i| i as f32).collect();
    assert_eq!(app.read(&target), expected);

    let destroyed = app.buffer(8000, BufferUsages::COPY_DST);
    destroyed.destroy();
    let refusals = [
        x.copy_to_buffer(&target, 8),
        x.copy_to_buffer(&target, 2),
        x.copy_to_buffer(&target, u64::MAX - 3),
        x.copy_to_buffer(&destroyed, 0),
        x.copy_to_buffer(&stranger.buffer(8000, BufferUsages::COPY_DST), 0),
        Tensor::from_buffer(&target, 0, &[4], DType::F32, &device).map(drop),
        Tensor::from_buffer(&source, 0, &[4], DType::F32, &singlet::Device::cpu()).map(drop),
    ];
    assert!(refusals.iter().all(|refusal| matches!(refusal, Err(Error::Argument { .. }))), "{refusals:#?}");
    assert_eq!((app.read(&target), x.amax(.., false)?.item::<f32>()?), (expected, 1999.0));
    assert!(options().open_on(&app.device, &stranger.queue).is_err());
    assert!(options().device(Selection::Cpu).open_on(&app.device, &app.queue).is_err());

    assert_eq!(app.errors.load(Ordering::Relaxed), 0);
    app.queue.write_buffer(&source, 1, &[0; 4]);
    assert_eq!(app.errors.load(Ordering::Relaxed), 1, "the application's errors still reach its callback");
    assert_eq!(x.amin(.., false)?.item::<f32>()?, 0.0);
    app.device.destroy();
    assert!(matches!(x.neg()?.to_vec::<f32>(), Err(Error::DeviceLost { .. })));
    Ok(())
}
