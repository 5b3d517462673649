//! Times dispatches on the device itself, without making the host wait.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use singlet_plan::Stopwatch;

use crate::device::context::Context;
use crate::queue::readback::Readback;

/// A dispatch has one timestamp before it and one after.
const BYTES_PER_DISPATCH: u64 = 2 * wgpu::QUERY_SIZE as u64;

pub struct Timestamps {
    queries: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    /// One for each dispatch of the open submission that is timed.
    stopwatches: Vec<Stopwatch>,
    /// When the last of the timed dispatches ended.
    busy_until: Arc<Mutex<Instant>>,
}

impl Timestamps {
    /// With room for so many dispatches in a submission.
    pub fn new(context: &Context, dispatches: u64) -> Self {
        let descriptor =
            wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 * dispatches as u32 };
        let usage = wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC;
        Self {
            queries: context.device.create_query_set(&descriptor),
            resolved: context.buffer(dispatches * BYTES_PER_DISPATCH, usage),
            stopwatches: Vec::new(),
            busy_until: Arc::new(Instant::now().into()),
        }
    }

    /// What a pass must write to be timed.
    pub fn around(&mut self, stopwatch: Stopwatch) -> wgpu::ComputePassTimestampWrites<'_> {
        let first = 2 * self.stopwatches.len() as u32;
        self.stopwatches.push(stopwatch);
        wgpu::ComputePassTimestampWrites {
            query_set: &self.queries,
            beginning_of_pass_write_index: Some(first),
            end_of_pass_write_index: Some(first + 1),
        }
    }

    /// Has the open submission, which is about to be made, send its timestamps back.
    pub fn resolve(&mut self, context: &Context, encoder: &mut wgpu::CommandEncoder, readback: &mut Readback) {
        let stopwatches = std::mem::take(&mut self.stopwatches);
        let count = stopwatches.len() as u64;
        if count == 0 {
            return;
        }
        let (submitted, busy_until) = (Instant::now(), self.busy_until.clone());
        let tick = f64::from(context.queue.get_timestamp_period());
        let on_read = move |bytes: &[u8]| {
            let ticks: Vec<u64> = bytes.as_chunks().0.iter().map(|&stamp| u64::from_le_bytes(stamp)).collect();
            let between = |from: u64, to: u64| Duration::from_nanos((to.saturating_sub(from) as f64 * tick) as u64);
            // The device's clock has no known origin, so a submission is taken to start as early as it can.
            let mut busy_until = busy_until.lock();
            let origin = submitted.max(*busy_until);
            for (stopwatch, &[start, end]) in stopwatches.into_iter().zip(ticks.as_chunks().0) {
                stopwatch(origin + between(ticks[0], start), between(start, end));
                *busy_until = origin + between(ticks[0], end);
            }
        };
        encoder.resolve_query_set(&self.queries, 0..2 * count as u32, &self.resolved, 0);
        let (page, at) = readback.reserve(context, count * BYTES_PER_DISPATCH, Box::new(on_read));
        encoder.copy_buffer_to_buffer(&self.resolved, 0, page, at, count * BYTES_PER_DISPATCH);
    }
}
