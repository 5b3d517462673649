use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use singlet_ir::{DType, Result};
use singlet_plan::{Arguments, Backend, Buffer, Counters, Family, Kernel, Limits, Prepared, Unsupported};
use smallvec::SmallVec;

use crate::context::{Context, DRIVER};
use crate::gate::{Gate, Pipeline, Source};
use crate::memory::Memory;
use crate::recorder::{ALIGNMENT, Bound, Dispatch, MAX_UNIFORM_BYTES, MAX_WORK, Recorder};
use crate::registry::{Choice, Registry};
use crate::shader::Uniforms;
use crate::variants::Variant;
use crate::{Adapter, Feature, LimitSet};

/// More bindings than this make shaders larger, and fusion no better.
const MAX_BINDINGS: usize = 16;
/// Keeps a scatter's loop well under llvmpipe's cap on iterations.
const MAX_SCATTER_ENTRIES: usize = 1 << 14;
/// How many of a matmul's multiply-adds take as long as one point of a kernel that is bound by memory.
const POINT_WORK: usize = 64;

/// Which adapter to open, and how.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Its index among [`adapters`](crate::adapters).
    pub adapter: usize,
    /// Features to open it without.
    pub disabled: Vec<Feature>,
    /// The limits to open it with.
    pub limits: LimitSet,
    /// A lower limit on the size of a binding.
    pub binding_bytes: Option<u64>,
    /// A lower limit on the size of a buffer.
    pub buffer_bytes: Option<u64>,
    /// Variants, families and ops to take out of the registry.
    pub without: Vec<String>,
    /// Variants to leave as the only ones of their families.
    pub only: Vec<String>,
    /// A folder to write each compiled shader to.
    pub emit_shaders: Option<PathBuf>,
}

/// The wgpu backend. Clones share one device.
#[derive(Clone)]
pub struct Gpu(Arc<Guarded>);

/// Drops the device under the driver's lock.
struct Guarded(Option<Open>);

struct Open {
    recorder: Mutex<Recorder>,
    gate: Mutex<Gate>,
    registry: Registry,
    context: Context,
}

struct Compiled {
    kernel: Kernel,
    pipeline: Arc<Pipeline>,
    uniforms: Uniforms,
    grid: [u32; 2],
}

impl Drop for Guarded {
    fn drop(&mut self) {
        let _driver = DRIVER.lock();
        self.0 = None;
    }
}

impl Gpu {
    /// Opens a device.
    pub fn open(request: &Request) -> Result<Self> {
        let _driver = DRIVER.lock();
        let context = Context::open(request)?;
        let registry = Registry::new(context.capabilities(), &request.without, &request.only)?;
        let gate = Mutex::new(Gate::new(request.emit_shaders.clone())?);
        let recorder = Mutex::new(Recorder::new(&context));
        context.check()?;
        Ok(Self(Arc::new(Guarded(Some(Open { recorder, gate, registry, context })))))
    }

    /// The adapter, with the features and limits that the device was opened with.
    pub fn adapter(&self) -> &Adapter {
        &self.open_parts().context.adapter
    }

    /// Which variant would run `kernel`, and why no other.
    pub fn explain(&self, kernel: &Kernel) -> Choice {
        self.open_parts().registry.explain(kernel)
    }

    /// Compiles every variant that is able to run `kernel`.
    pub fn compile_variants(&self, kernel: &Kernel) -> Result<()> {
        let open = self.open_parts();
        for variant in open.registry.candidates(kernel).unwrap_or_default() {
            open.compile(variant, kernel)?
                .map_err(|reason| open.context.error(format!("{}: {reason}", variant.name)))?;
        }
        Ok(())
    }

    fn open_parts(&self) -> &Open {
        self.0.0.as_ref().expect("the device is open until it is dropped")
    }

    fn record<T>(&self, record: impl FnOnce(&mut Recorder, &Context) -> Result<T>) -> Result<T> {
        let open = self.open_parts();
        let _entered = open.context.enter();
        record(&mut open.recorder.lock(), &open.context)
    }
}

impl Open {
    fn compile(&self, variant: &Variant, kernel: &Kernel) -> Result<Result<Compiled, String>> {
        let shader = variant.write(kernel, &self.context.capabilities());
        if shader.uniforms.bytes() > MAX_UNIFORM_BYTES {
            return Ok(Err("its operands have too many axes".into()));
        }
        let writable: Vec<bool> = kernel.bindings.iter().map(|binding| binding.writable).collect();
        let may_use_f64 = variant.declares_f64 && crate::registry::has_f64(kernel);
        let source = Source { name: variant.name, text: &shader.text, writable: &writable, may_use_f64 };
        let _entered = self.context.enter();
        let pipeline = self.gate.lock().compile(&self.context, &source)?;
        Ok(pipeline.map(|pipeline| Compiled {
            kernel: kernel.clone(),
            pipeline,
            uniforms: shader.uniforms,
            grid: shader.grid,
        }))
    }
}

fn memory(buffer: &Buffer) -> &Memory {
    buffer.downcast_ref().expect("the executor gives a backend its own buffers")
}

/// The bytes to bind so that the elements in `span` can be reached.
fn reach(memory: &Memory, span: Range<isize>, dtype: DType, binding_bytes: u64) -> Range<u64> {
    let (start, end) = ((span.start as usize * dtype.bytes()) as u64, (span.end as usize * dtype.bytes()) as u64);
    // Binding as much as possible from the start keeps the bind group the same when a view's offset moves.
    let head = memory.first_chunk_bytes().min(binding_bytes);
    if end <= head { 0..head } else { start - start % ALIGNMENT as u64..end.next_multiple_of(16) }
}

impl Backend for Gpu {
    fn name(&self) -> &str {
        &self.adapter().name
    }

    fn limits(&self) -> Limits {
        let limits = self.adapter().limits;
        Limits {
            bindings: MAX_BINDINGS.min(limits.bindings as usize),
            // A window can start and end anywhere, and is widened to aligned ends.
            binding_bytes: (1 << limits.binding_bytes.min(1 << 30).ilog2()) - 2 * ALIGNMENT,
            work: MAX_WORK,
            scatter_entries: MAX_SCATTER_ENTRIES,
        }
    }

    fn holds(&self, dtype: DType) -> bool {
        dtype != DType::F64 || self.adapter().features.f64
    }

    fn prepare(&self, kernel: &Kernel) -> Result<Result<Prepared, Unsupported>> {
        let open = self.open_parts();
        let candidates = match open.registry.candidates(kernel) {
            Ok(candidates) => candidates,
            Err(unsupported) => return Ok(Err(unsupported)),
        };
        for variant in candidates {
            match open.compile(variant, kernel)? {
                Ok(compiled) => return Ok(Ok(Box::new(compiled))),
                Err(reason) => tracing::warn!("the kernel {} is passed over: {reason}", variant.name),
            }
        }
        let (op, dtype) = kernel.headline();
        Ok(Err(Unsupported { op, dtype, reason: "none of its kernels compiles".into() }))
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Buffer>> {
        self.record(|recorder, context| {
            recorder.evict_bind_groups();
            Ok(Memory::new(context, bytes as u64, &recorder.graveyard)?.map(|memory| Arc::new(memory) as Buffer))
        })
    }

    fn write(&self, buffer: &Buffer, data: &[u8]) -> Result<()> {
        self.record(|recorder, context| recorder.write(context, memory(buffer), data))
    }

    fn read(&self, buffer: &Buffer, bytes: Range<usize>) -> Result<Vec<u8>> {
        self.record(|recorder, context| recorder.read(context, memory(buffer), bytes.start as u64..bytes.end as u64))
    }

    fn copy(&self, from: &Buffer, to: &Buffer, bytes: usize) -> Result<()> {
        self.record(|recorder, context| {
            recorder.copy(context, memory(from), 0..bytes.next_multiple_of(4) as u64, memory(to), 0);
            Ok(())
        })
    }

    fn launch(&self, prepared: &Prepared, arguments: &Arguments<'_>) -> Result<()> {
        let Compiled { kernel, pipeline, uniforms, grid } =
            prepared.downcast_ref().expect("this backend prepared the kernel");
        let binding_bytes = 1 << self.adapter().limits.binding_bytes.ilog2();
        let wanted = kernel.bindings.iter().zip(arguments.buffers).enumerate().map(|(index, (binding, buffer))| {
            let span = kernel.span_of(index, arguments.offsets);
            Bound { memory: memory(buffer), bytes: reach(memory(buffer), span, binding.dtype, binding_bytes) }
        });
        let wanted: SmallVec<[Bound<'_>; 8]> = wanted.collect();
        let offsets = kernel.operands.iter().zip(arguments.offsets).map(|(operand, &offset)| {
            let origin = |binding: usize| wanted[binding].bytes.start as usize / kernel.bindings[binding].dtype.bytes();
            offset - operand.binding.map_or(0, origin) as isize
        });
        let uniforms = uniforms.encode(&offsets.collect::<SmallVec<[isize; 16]>>(), arguments.scalars);
        let work = kernel.work() * if matches!(kernel.family, Family::Matmul { .. }) { 1 } else { POINT_WORK };

        self.record(|recorder, context| {
            // A range that straddles two wgpu buffers is bound as a copy.
            let mut copies: SmallVec<[Option<Memory>; 8]> = SmallVec::new();
            for Bound { memory, bytes } in &wanted {
                copies.push(None);
                if memory.pieces(bytes.clone()).count() > 1 {
                    let copy = Memory::new(context, bytes.end - bytes.start, &recorder.graveyard)?;
                    let copy = copy.ok_or_else(|| context.error("out of memory for a window across two buffers"))?;
                    recorder.copy(context, memory, bytes.clone(), &copy, 0);
                    *copies.last_mut().expect("just pushed") = Some(copy);
                }
            }
            let bindings = wanted.iter().zip(&copies).map(|(Bound { memory, bytes }, copy)| match copy {
                Some(copy) => Bound { memory: copy, bytes: 0..bytes.end - bytes.start },
                None => Bound { memory, bytes: bytes.clone() },
            });
            let bindings: SmallVec<[Bound<'_>; 8]> = bindings.collect();
            recorder.dispatch(
                context,
                &Dispatch { pipeline, bindings: &bindings, uniforms: &uniforms, grid: *grid, work },
            )?;
            for ((Bound { memory, bytes }, copy), binding) in wanted.iter().zip(&copies).zip(&kernel.bindings) {
                if let Some(copy) = copy.as_ref().filter(|_| binding.writable) {
                    recorder.copy(context, copy, 0..bytes.end - bytes.start, memory, bytes.start);
                }
            }
            Ok(())
        })
    }

    fn submit(&self) -> Result<()> {
        self.record(|recorder, context| {
            recorder.evict_bind_groups();
            recorder.submit(context)
        })
    }

    fn synchronize(&self) -> Result<()> {
        self.record(|recorder, context| {
            recorder.evict_bind_groups();
            recorder.finish(context)
        })
    }

    fn counters(&self) -> Counters {
        let open = self.open_parts();
        let submissions = open.recorder.lock().submissions;
        let gate = open.gate.lock();
        let wait_seconds = open.context.waited_seconds();
        Counters { pipelines: gate.compiled, fp64_pipelines: gate.compiled_with_f64, submissions, wait_seconds }
    }
}
