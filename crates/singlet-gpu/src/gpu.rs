//! The [`Backend`] that the executor sees. Each method hands its work to one of the crate's folders.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use singlet_ir::{Card, DType, Result, Target};
use singlet_plan::{
    Arguments, Backend, Buffer, Counters, Kernel, Prepared, Profiler, Stopwatch, Transfer, Unsupported,
};
use smallvec::SmallVec;

use crate::device::context::{Context, DRIVER};
use crate::device::disk_cache::DiskCache;
use crate::device::target::shortfalls;
use crate::launch::compiled::{Compiled, Launch};
use crate::launch::custom::{self, CustomShader};
use crate::pipeline::driver_cache::PipelineCache;
use crate::pipeline::gate::Gate;
use crate::queue::exchange::submit_copies;
use crate::queue::memory::{Memory, Piece};
use crate::queue::pass_counter::compile_marker;
use crate::queue::recorder::{PendingRead, Recorder};
use crate::select::compiler::Compiler;
use crate::select::registry::{Choice, Registry};
use crate::select::selector::Selector;
use crate::select::trials::Trial;
use crate::{Adapter, Patch, Request};

/// The wgpu backend. Clones share one device.
#[derive(Clone)]
pub struct Gpu(Arc<Guarded>);

/// Drops the device under the driver's lock.
struct Guarded(Option<Open>);

struct Open {
    recorder: Mutex<Recorder>,
    gate: Gate,
    selector: Selector,
    patches: Vec<Patch>,
    disk: DiskCache,
    profiler: Arc<Profiler>,
    context: Context,
}

/// A read that was started.
struct Reading {
    gpu: Gpu,
    pending: PendingRead,
}

impl Drop for Guarded {
    fn drop(&mut self) {
        let _driver = DRIVER.lock();
        self.0 = None;
    }
}

impl Gpu {
    /// Opens a device.
    pub fn open(request: &Request, profiler: Arc<Profiler>) -> Result<Self> {
        let _driver = DRIVER.lock();
        let context = Context::open(request)?;
        let disk = DiskCache::new(request.cache.as_deref(), &context.adapter);
        // A software adapter takes seconds to compile each rival, and the table's order was measured on such adapters.
        let tunes = request.autotune.unwrap_or(!context.is_software()) && !request.dry_run;
        let registry = Registry::new(context.target.clone(), &request.without, &request.only)?;
        let gate = Gate::new(request.emit_shaders.clone(), PipelineCache::open(&context, &disk))?;
        // No watchdog stops a software adapter, where a dispatch is dear.
        let counts_passes = context.target.is_hardware() && !request.dry_run;
        let marker = counts_passes.then(|| compile_marker(&context, &gate, &request.patches, &profiler)).transpose()?;
        let open = Open {
            recorder: Mutex::new(context.guarded(|| Ok(Recorder::new(&context, marker)))?),
            gate,
            selector: Selector::new(registry, !request.dry_run, tunes),
            patches: request.patches.clone(),
            disk,
            profiler,
            context,
        };
        open.context.check()?;
        Ok(Self(Arc::new(Guarded(Some(open)))))
    }

    /// The adapter, with the features and limits that the device was opened with.
    pub fn adapter(&self) -> &Adapter {
        &self.open_parts().context.adapter
    }

    /// What `card`, which the device was opened to plan for, has and this adapter lacks.
    pub fn shortfalls(&self, card: Card) -> Vec<String> {
        shortfalls(card, self.target())
    }

    /// Which variant would run `kernel`, and why no other.
    pub fn explain(&self, kernel: &Kernel) -> Choice {
        self.open_parts().selector.registry.explain(kernel)
    }

    /// Compiles every variant that is able to run `kernel`.
    pub fn compile_variants(&self, kernel: &Kernel) -> Result<()> {
        let open = self.open_parts();
        for variant in open.selector.registry.candidates(kernel).unwrap_or_default() {
            self.compiler()
                .compile(variant, kernel)?
                .map_err(|reason| open.context.error(format!("{}: {reason}", variant.name)))?;
        }
        Ok(())
    }

    /// Trials that between them take each path of each variant that this device may use.
    pub fn trials(&self) -> Vec<Trial> {
        Trial::covering(&self.open_parts().selector.registry)
    }

    /// Runs one, whatever the cache says, and returns what is wrong with its variant.
    pub fn run_trial(&self, trial: Trial) -> Result<Option<String>> {
        trial.fault(&self.compiler(), false)
    }

    /// Compiles a call whose inputs, and then its result, have these dtypes and lengths, none of them 0. The inner error
    /// says why this device cannot run it.
    pub fn prepare_custom(
        &self,
        shader: &CustomShader,
        arrays: &[(DType, usize)],
        grid: [u32; 3],
    ) -> Result<Result<Prepared, String>> {
        let open = self.open_parts();
        shader.prepare(&open.context, &open.gate, &open.profiler, arrays, grid)
    }

    /// Fills the first `bytes` of `ours` from `theirs`, starting at `offset`. The inner error is wgpu's refusal.
    pub fn import(&self, theirs: &wgpu::Buffer, offset: u64, ours: &Buffer, bytes: u64) -> Result<Result<(), String>> {
        self.exchange(ours, bytes, |encoder, piece| {
            let from = offset.saturating_add(piece.position);
            encoder.copy_buffer_to_buffer(theirs, from, piece.buffer, piece.offset, piece.bytes);
        })
    }

    /// The same the other way.
    pub fn export(&self, ours: &Buffer, bytes: u64, theirs: &wgpu::Buffer, offset: u64) -> Result<Result<(), String>> {
        self.exchange(ours, bytes, |encoder, piece| {
            let to = offset.saturating_add(piece.position);
            encoder.copy_buffer_to_buffer(piece.buffer, piece.offset, theirs, to, piece.bytes);
        })
    }

    /// Destroys the wgpu device, as a driver's reset would. Singlet finds out in the way that it would then.
    pub fn destroy(&self) {
        let open = self.open_parts();
        let _entered = open.context.enter();
        // wgpu panics if a buffer is being read meanwhile.
        let _recorder = open.recorder.lock();
        open.context.device.destroy();
    }

    fn dispatch(&self, kernel: &Prepared, arguments: &Arguments<'_>, stopwatch: Option<Stopwatch>) -> Result<()> {
        let memories: SmallVec<[_; 8]> = arguments.buffers.iter().map(|buffer| memory(buffer)).collect();
        if let Some(custom) = kernel.downcast_ref::<custom::Launch>() {
            return self.record(|recorder, context| custom.run(recorder, context, &memories, stopwatch));
        }
        let launch = Launch { memories: &memories, offsets: arguments.offsets, scalars: arguments.scalars };
        self.record(|recorder, context| compiled(kernel).launch(recorder, context, &launch, stopwatch))
    }

    fn exchange(
        &self,
        ours: &Buffer,
        bytes: u64,
        copy: impl Fn(&mut wgpu::CommandEncoder, Piece<'_>),
    ) -> Result<Result<(), String>> {
        self.record(|recorder, context| submit_copies(recorder, context, memory(ours), bytes, copy))
    }

    fn compiler(&self) -> Compiler<'_> {
        let Open { gate, patches, disk, profiler, context, .. } = self.open_parts();
        Compiler { backend: self, context, gate, disk, patches, profiler }
    }

    fn open_parts(&self) -> &Open {
        self.0.0.as_ref().expect("the device is open until it is dropped")
    }

    fn record<T>(&self, record: impl FnOnce(&mut Recorder, &Context) -> Result<T>) -> Result<T> {
        let open = self.open_parts();
        let _entered = open.context.enter();
        let mut recorder = open.recorder.lock();
        open.context.check()?;
        open.context.guarded(|| record(&mut recorder, &open.context))
    }
}

impl Transfer for Reading {
    fn wait(&self) -> Result<&[u8]> {
        let PendingRead { serial, ref bytes } = self.pending;
        if bytes.get().is_none() {
            let awaited = self.gpu.record(|recorder, context| {
                if recorder.readback.serial == serial {
                    recorder.submit(context)?;
                }
                Ok(recorder.readback.awaited(serial))
            })?;
            // Other threads can go on recording meanwhile.
            let context = &self.gpu.open_parts().context;
            let _entered = context.enter();
            awaited.map_or(Ok(()), |submission| context.wait(submission))?;
            self.gpu.record(|recorder, context| recorder.readback.collect_through(context, serial))?;
        }
        Ok(bytes.get().expect("the submission was collected"))
    }
}

fn compiled(kernel: &Prepared) -> &Compiled {
    kernel.downcast_ref().expect("the executor gives a backend its own kernels")
}

fn memory(buffer: &Buffer) -> &Memory {
    buffer.downcast_ref().expect("the executor gives a backend its own buffers")
}

impl Backend for Gpu {
    fn name(&self) -> &str {
        &self.adapter().name
    }

    fn target(&self) -> &Target {
        &self.open_parts().context.target
    }

    fn holds(&self, dtype: DType) -> bool {
        dtype != DType::F64 || self.adapter().features.f64
    }

    fn prepare(&self, kernel: &Kernel) -> Result<Result<Prepared, Unsupported>> {
        Ok(self.prepare_all(&[kernel])?.remove(0))
    }

    fn prepare_all(&self, kernels: &[&Kernel]) -> Result<Vec<Result<Prepared, Unsupported>>> {
        self.open_parts().selector.prepare_all(&self.compiler(), kernels)
    }

    fn variant(&self, kernel: &Prepared) -> &'static str {
        kernel.downcast_ref::<custom::Launch>().map_or_else(|| compiled(kernel).variant, |custom| custom.name)
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Buffer>> {
        let memory = self.record(|recorder, context| recorder.allocate(context, bytes as u64))?;
        Ok(memory.map(|memory| Arc::new(memory) as Buffer))
    }

    fn write(&self, buffer: &Buffer, data: &[u8]) -> Result<()> {
        self.record(|recorder, context| recorder.write(context, memory(buffer), data))
    }

    fn read(&self, buffer: &Buffer, bytes: Range<usize>) -> Result<Vec<u8>> {
        self.record(|recorder, context| recorder.read(context, memory(buffer), bytes.start as u64..bytes.end as u64))
    }

    fn start_read(&self, buffer: &Buffer, bytes: Range<usize>) -> Result<Option<Arc<dyn Transfer>>> {
        let bytes = bytes.start as u64..bytes.end as u64;
        let pending = self.record(|recorder, context| Ok(recorder.start_read(context, memory(buffer), bytes)))?;
        Ok(pending.map(|pending| Arc::new(Reading { gpu: self.clone(), pending }) as _))
    }

    fn copy(&self, from: &Buffer, to: &Buffer, bytes: usize) -> Result<()> {
        self.record(|recorder, context| {
            recorder.copy(context, memory(from), 0..bytes.next_multiple_of(4) as u64, memory(to), 0);
            Ok(())
        })
    }

    fn launch(&self, kernel: &Prepared, arguments: &Arguments<'_>) -> Result<()> {
        self.dispatch(kernel, arguments, None)
    }

    fn launch_timed(&self, kernel: &Prepared, arguments: &Arguments<'_>, stopwatch: Stopwatch) -> Result<()> {
        if self.open_parts().context.has_timestamps() {
            return self.dispatch(kernel, arguments, Some(stopwatch));
        }
        self.synchronize()?;
        let start = Instant::now();
        self.launch(kernel, arguments)?;
        self.synchronize()?;
        stopwatch(start, start.elapsed());
        Ok(())
    }

    fn transition(&self, buffers: &[&Buffer]) -> Result<()> {
        self.record(|recorder, _| {
            recorder.transition(buffers.iter().map(|buffer| memory(buffer)));
            Ok(())
        })
    }

    fn submit(&self) -> Result<()> {
        self.record(|recorder, context| {
            recorder.bind_groups.evict();
            recorder.submit(context)
        })
    }

    fn synchronize(&self) -> Result<()> {
        self.record(|recorder, context| {
            recorder.bind_groups.evict();
            recorder.finish(context)?;
            context.poll()
        })
    }

    fn counters(&self) -> Counters {
        let open = self.open_parts();
        let (submissions, bind_groups) = {
            let recorder = open.recorder.lock();
            (recorder.readback.serial - 1, recorder.bind_groups.created)
        };
        let (pipelines, fp64_pipelines) = open.gate.counts();
        Counters { pipelines, fp64_pipelines, submissions, bind_groups, ..open.context.counters() }
    }
}
