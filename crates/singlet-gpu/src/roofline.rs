//! What an adapter can do at best, measured with bare wgpu calls: the yardstick for Singlet's own kernels and overhead.

use std::sync::Arc;
use std::time::Instant;

use serde::Serialize;
use singlet_ir::Result;

use crate::Request;
use crate::device::context::{Context, DRIVER};
use crate::pipeline::gate::{Author, Gate, Pipeline, ShaderSource};
use crate::shader::instantiate;

const THREADS: usize = 64;
const TURNS: usize = 64;
const ROUNDS: usize = 16;
const VECTORS: usize = 8;
/// Larger than any cache, and within every adapter's binding.
const BUFFER_BYTES: usize = 128 << 20;
const VEC4_BYTES: usize = 16;
/// A rate is taken from work that lasts this long, beside which a submission's own time is nothing.
const SHORTEST_SECONDS: f64 = 0.05;
const SAMPLES: usize = 9;

/// An adapter's limits of speed.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct PeakRates {
    /// In f32 multiply-adds, each counted as two.
    pub flops_per_second: f64,
    /// In a copy, counting the bytes read and those written.
    pub bytes_per_second: f64,
    /// What the host takes to encode and submit so many dispatches, with nothing between it and wgpu.
    pub bare_host_seconds: f64,
}

impl PeakRates {
    /// Measures the adapter with this index, on a device of its own.
    pub fn measure(adapter: usize, dispatches: usize) -> Result<Self> {
        let _driver = DRIVER.lock();
        let context = Context::open(&Request { adapter, ..Request::default() })?;
        let bytes = BUFFER_BYTES.min(context.adapter.limits.binding_bytes as usize);
        let buffers = [(); 2].map(|()| context.buffer(bytes as u64, wgpu::BufferUsages::STORAGE));
        let arithmetic = Loop::new(&context, singlet_shaders::ROOFLINE_MULTIPLY_ADD, &buffers)?;
        let copy = Loop::new(&context, singlet_shaders::ROOFLINE_COPY, &buffers)?;

        let mut host_seconds = (0..SAMPLES).map(|_| Ok(copy.run(dispatches, 1)?.0)).collect::<Result<Vec<_>>>()?;
        host_seconds.sort_by(f64::total_cmp);
        Ok(Self {
            flops_per_second: arithmetic.rate(4096)? * (2 * 16 * ROUNDS * TURNS * THREADS) as f64,
            bytes_per_second: copy.rate(bytes / (VEC4_BYTES * VECTORS * THREADS))?
                * (2 * VEC4_BYTES * VECTORS * THREADS) as f64,
            bare_host_seconds: host_seconds[SAMPLES / 2],
        })
    }
}

/// One shader, of which each dispatch reads what the one before it wrote.
struct Loop<'a> {
    context: &'a Context,
    pipeline: Arc<Pipeline>,
    bind_groups: [wgpu::BindGroup; 2],
}

impl<'a> Loop<'a> {
    fn new(context: &'a Context, template: &str, [first, second]: &[wgpu::Buffer; 2]) -> Result<Self> {
        let text =
            instantiate(template, &[("THREADS", THREADS), ("TURNS", TURNS), ("ROUNDS", ROUNDS), ("VECTORS", VECTORS)]);
        let source = ShaderSource {
            name: "ceiling",
            text: &text,
            writable: &[false, true],
            may_use_f64: false,
            requires: &[],
            author: Author::Singlet,
        };
        let pipeline = Gate::new(None, None)?
            .compile(context, &source, &Default::default())?
            .map_err(|reason| context.error(reason))?;
        let uniforms = context.buffer(16, wgpu::BufferUsages::UNIFORM);
        let bind_groups = [[&uniforms, first, second], [&uniforms, second, first]].map(|buffers| {
            let entry = |binding: u32| wgpu::BindGroupEntry {
                binding,
                resource: buffers[binding as usize].as_entire_binding(),
            };
            let (layout, entries) = (&pipeline.layout().group, &[0, 1, 2].map(entry));
            context.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries })
        });
        Ok(Self { context, pipeline, bind_groups })
    }

    /// The seconds until the dispatches are submitted, and until they are done.
    fn run(&self, dispatches: usize, workgroups: usize) -> Result<(f64, f64)> {
        let start = Instant::now();
        let mut encoder = self.context.encoder();
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for bind_group in self.bind_groups.iter().cycle().take(dispatches) {
            pass.set_pipeline(self.pipeline.raw());
            pass.set_bind_group(0, bind_group, &[0]);
            pass.dispatch_workgroups(workgroups as u32, 1, 1);
        }
        drop(pass);
        let submission = self.context.submit(encoder.finish())?;
        let submitted = start.elapsed().as_secs_f64();
        self.context.wait(submission)?;
        Ok((submitted, start.elapsed().as_secs_f64()))
    }

    /// The most workgroups in a second, in dispatches of so many.
    fn rate(&self, workgroups: usize) -> Result<f64> {
        // The first run compiles, and has the buffers zeroed.
        self.run(2, workgroups)?;
        let mut dispatches = 1;
        while self.run(dispatches, workgroups)?.1 < SHORTEST_SECONDS {
            dispatches *= 2;
        }
        let best = (0..SAMPLES)
            .try_fold(f64::MAX, |best, _| self.run(dispatches, workgroups).map(|(_, took)| best.min(took)))?;
        Ok((dispatches * workgroups) as f64 / best)
    }
}
