//! A kernel with its pipeline, and how a launch of it becomes a dispatch.

use std::ops::Range;
use std::sync::Arc;

use singlet_ir::{Error, Result};
use singlet_plan::{Kernel, Prepared, Stopwatch};
use smallvec::SmallVec;

use crate::device::context::Context;
use crate::pipeline::gate::Pipeline;
use crate::queue::bind_groups::{Bound, Dispatch};
use crate::queue::memory::Memory;
use crate::queue::recorder::{ALIGNMENT, Recorder};
use crate::shader::{Form, Shader};

/// All that a launch needs is worked out here once, since the launch is on every step's path.
pub struct Compiled {
    pub variant: &'static str,
    pub pipeline: Arc<Pipeline>,
    uniforms: Form,
    grid: [u32; 3],
    effort: usize,
    /// For each binding: the size of an element, and whether it is written.
    bindings: SmallVec<[(usize, bool); 8]>,
    /// For each operand in memory: its binding, and the addresses that it reaches when its first is 0.
    reaches: SmallVec<[Option<Reach>; 8]>,
}

type Reach = (usize, Range<isize>);

/// The backend's view of [`Arguments`](singlet_plan::Arguments).
pub struct Launch<'a> {
    pub memories: &'a [&'a Memory],
    pub offsets: &'a [isize],
    pub scalars: &'a [f64],
}

impl From<Compiled> for Prepared {
    fn from(compiled: Compiled) -> Self {
        Arc::new(compiled)
    }
}

impl Compiled {
    pub fn new(variant: &'static str, kernel: &Kernel, shader: Shader, pipeline: Arc<Pipeline>) -> Self {
        let reach = |operand: usize| Some((kernel.operands[operand].binding?, kernel.layout_of(operand, 0).span()));
        Self {
            variant,
            pipeline,
            uniforms: shader.uniforms.into_form(),
            grid: [shader.grid[0], shader.grid[1], 1],
            effort: kernel.effort(),
            bindings: kernel.bindings.iter().map(|binding| (binding.dtype.bytes(), binding.writable)).collect(),
            reaches: (0..kernel.operands.len()).map(reach).collect(),
        }
    }

    pub fn launch(
        &self,
        recorder: &mut Recorder,
        context: &Context,
        launch: &Launch<'_>,
        stopwatch: Option<Stopwatch>,
    ) -> Result<()> {
        let bindings = self.bind(context, launch);
        let offset = |operand: usize| match self.reaches[operand] {
            Some((binding, _)) if bindings[binding].bytes.start > 0 => {
                launch.offsets[operand] - (bindings[binding].bytes.start as usize / self.bindings[binding].0) as isize
            }
            _ => launch.offsets[operand],
        };
        let uniforms = self.uniforms.filled(offset, launch.scalars);
        let Self { ref pipeline, grid, effort, .. } = *self;
        let dispatch =
            Dispatch { pipeline, bindings: &bindings, uniforms: bytemuck::cast_slice(&uniforms), grid, effort };
        if bindings.iter().any(|bound| bound.memory.straddles(&bound.bytes)) {
            return self.dispatch_on_copies(recorder, context, &dispatch, stopwatch);
        }
        recorder.dispatch(context, &dispatch, stopwatch)
    }

    /// The bytes to bind so that every operand can be reached.
    fn bind<'a>(&self, context: &Context, launch: &Launch<'a>) -> SmallVec<[Bound<'a>; 8]> {
        let mut spans: SmallVec<[_; 8]> = SmallVec::from_elem((isize::MAX, 0), self.bindings.len());
        for (reach, offset) in self.reaches.iter().zip(launch.offsets) {
            if let Some((binding, reach)) = reach {
                let (start, end) = &mut spans[*binding];
                (*start, *end) = ((*start).min(offset + reach.start), (*end).max(offset + reach.end));
            }
        }
        let largest = 1 << context.adapter.limits.binding_bytes.ilog2();
        let bound = launch.memories.iter().zip(spans).zip(&self.bindings).map(|((&memory, span), &(element, _))| {
            // A masked factor reaches outside its buffer.
            let [start, end] = [span.0.min(span.1), span.1].map(|address| (address.max(0) as usize * element) as u64);
            let (start, end) = (start.min(memory.bytes() - 1), end.min(memory.bytes()));
            // Binding as much as possible from the start keeps the bind group the same when a view's offset moves.
            let head = memory.first_chunk_bytes().min(largest);
            let bytes = if end <= head { 0..head } else { start - start % ALIGNMENT as u64..end.next_multiple_of(16) };
            Bound { memory, bytes }
        });
        bound.collect()
    }

    /// A range that straddles two wgpu buffers is bound as a copy.
    #[cold]
    fn dispatch_on_copies(
        &self,
        recorder: &mut Recorder,
        context: &Context,
        dispatch: &Dispatch<'_>,
        stopwatch: Option<Stopwatch>,
    ) -> Result<()> {
        let mut copies = Vec::new();
        for (binding, Bound { memory, bytes }) in dispatch.bindings.iter().enumerate() {
            if !memory.straddles(bytes) {
                copies.push(None);
                continue;
            }
            let size = bytes.end - bytes.start;
            let copy = recorder.scratch(context, binding, size)?.ok_or_else(|| Error::OutOfMemory {
                device: context.adapter.name.clone(),
                requested: size as usize,
                held: dispatch.bindings.iter().map(|bound| bound.memory.bytes() as usize).sum(),
                limit: None,
            })?;
            recorder.copy(context, memory, bytes.clone(), &copy, 0);
            copies.push(Some(copy));
        }
        let bindings = dispatch.bindings.iter().zip(&copies).map(|(Bound { memory, bytes }, copy)| match copy {
            Some(copy) => Bound { memory: copy, bytes: 0..bytes.end - bytes.start },
            None => Bound { memory, bytes: bytes.clone() },
        });
        recorder.dispatch(context, &Dispatch { bindings: &bindings.collect::<Vec<_>>(), ..*dispatch }, stopwatch)?;
        for ((bound, copy), &(_, is_written)) in dispatch.bindings.iter().zip(&copies).zip(&self.bindings) {
            if let Some(copy) = copy.as_ref().filter(|_| is_written) {
                recorder.copy(context, copy, 0..bound.bytes.end - bound.bytes.start, bound.memory, bound.bytes.start);
            }
        }
        Ok(())
    }
}
