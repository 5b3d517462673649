//! What comes back from the device. Each submission ends by copying, to memory that the host can read, whatever is
//! being read and then a marker. A watchdog can cut a submission short while the driver reports success,
//! so only that marker shows that the work was done.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use singlet_ir::Result;

use crate::device::context::Context;

/// The submission's serial number, and on hardware the number of passes that the device has finished.
pub type Marker = [u8; 8];
pub const MARKER_BYTES: u64 = size_of::<Marker>() as u64;
/// How far the host may run ahead of the device.
const MAX_IN_FLIGHT: usize = 16;
/// The size of the page that every submission has. It takes the marker, and small reads.
const FIRST_PAGE_BYTES: u64 = 16 << 10;
/// How many of the pages that larger reads needed are kept for the next.
const MAX_SPARE_PAGES: usize = 4;
/// How long after its submission has ended a page may take to be mapped.
const MAPPING_TIMEOUT: Duration = Duration::from_secs(30);

/// Called with the bytes of a read once they have reached the host.
pub type OnRead = Box<dyn FnOnce(&[u8]) + Send>;

pub struct Readback {
    /// The number of the submission that is being recorded.
    pub serial: u64,
    /// Its pages. The first starts with the marker.
    open: Vec<Page>,
    in_flight: VecDeque<InFlight>,
    /// All made at the start, so that no step makes one.
    first_pages: Vec<wgpu::Buffer>,
    spare_pages: VecDeque<wgpu::Buffer>,
}

/// A submission whose results have not been collected yet.
struct InFlight {
    serial: u64,
    submission: u64,
    marker: Marker,
    pages: Vec<Page>,
}

/// A staging buffer that the host can map, shared by the reads of one submission.
struct Page {
    buffer: wgpu::Buffer,
    used: u64,
    parts: Vec<(Range<u64>, OnRead)>,
    mapping: Arc<OnceLock<Result<(), wgpu::BufferAsyncError>>>,
}

impl Page {
    fn new(buffer: wgpu::Buffer, used: u64) -> Self {
        Self { buffer, used, parts: Vec::new(), mapping: Arc::default() }
    }
}

impl Readback {
    pub fn new(context: &Context) -> Self {
        let bytes = FIRST_PAGE_BYTES.min(context.adapter.limits.buffer_bytes & !7);
        Self {
            serial: 1,
            open: vec![Page::new(page(context, bytes), MARKER_BYTES)],
            in_flight: VecDeque::new(),
            first_pages: (0..MAX_IN_FLIGHT).map(|_| page(context, bytes)).collect(),
            spare_pages: VecDeque::new(),
        }
    }

    /// Where the open submission's marker goes, at offset 0.
    pub fn marker_page(&self) -> &wgpu::Buffer {
        &self.open[0].buffer
    }

    /// A place for the open submission to copy `bytes` to, which then go to `on_read`.
    pub fn reserve(&mut self, context: &Context, bytes: u64, on_read: OnRead) -> (&wgpu::Buffer, u64) {
        let room = bytes.next_multiple_of(wgpu::MAP_ALIGNMENT);
        if self.open[0].used + room > self.open[0].buffer.size() {
            let size = room.next_power_of_two().min(context.adapter.limits.buffer_bytes & !7);
            let spare = self.spare_pages.iter().position(|spare| spare.size() == size);
            let buffer = spare.and_then(|at| self.spare_pages.remove(at)).unwrap_or_else(|| page(context, size));
            self.open.push(Page::new(buffer, 0));
            let last = self.open.len() - 1;
            return self.open[last].reserve(bytes, room, on_read);
        }
        self.open[0].reserve(bytes, room, on_read)
    }

    /// Notes that the open submission was made, with wgpu's index `submission`, and opens the next.
    pub fn close(&mut self, context: &Context, submission: u64, marker: Marker) -> Result<()> {
        for Page { buffer, used, mapping, .. } in &self.open {
            let mapping = mapping.clone();
            buffer.map_async(wgpu::MapMode::Read, ..*used, move |outcome| _ = mapping.set(outcome));
        }
        self.in_flight.push_back(InFlight {
            serial: self.serial,
            submission,
            marker,
            pages: std::mem::take(&mut self.open),
        });
        self.serial += 1;
        while self.first_pages.is_empty() || self.in_flight.front().is_some_and(InFlight::is_mapped) {
            self.collect_oldest(context)?;
        }
        self.open.extend(self.first_pages.pop().map(|buffer| Page::new(buffer, MARKER_BYTES)));
        Ok(())
    }

    /// wgpu's index of a submission that is still under way.
    pub fn awaited(&self, serial: u64) -> Option<u64> {
        let submitted = self.in_flight.iter().find(|submitted| submitted.serial == serial)?;
        (!submitted.is_mapped()).then_some(submitted.submission)
    }

    /// Waits for the submissions up to this one, and hands each of their reads its bytes.
    pub fn collect_through(&mut self, context: &Context, serial: u64) -> Result<()> {
        let last = self.in_flight.iter().take_while(|submitted| submitted.serial <= serial).last();
        if let Some(last) = last.filter(|last| !last.is_mapped()) {
            context.wait(last.submission)?;
        }
        while self.in_flight.front().is_some_and(|submitted| submitted.serial <= serial) {
            self.collect_oldest(context)?;
        }
        Ok(())
    }

    fn collect_oldest(&mut self, context: &Context) -> Result<()> {
        let submitted = self.in_flight.pop_front().expect("a submission is in flight");
        submitted.wait(context)?;
        for (index, Page { buffer, used, parts, .. }) in submitted.pages.into_iter().enumerate() {
            let bytes = buffer.get_mapped_range(..used).map_err(|error| context.lose(error))?;
            if index == 0 && bytes[..MARKER_BYTES as usize] != submitted.marker {
                return Err(context.lose("a submission was cut short, as by the system's watchdog"));
            }
            for (part, on_read) in parts {
                on_read(&bytes[part.start as usize..part.end as usize]);
            }
            drop(bytes);
            buffer.unmap();
            if index == 0 {
                self.first_pages.push(buffer);
            } else {
                self.spare_pages.push_front(buffer);
                self.spare_pages.truncate(MAX_SPARE_PAGES);
            }
        }
        Ok(())
    }
}

impl Page {
    fn reserve(&mut self, bytes: u64, room: u64, on_read: OnRead) -> (&wgpu::Buffer, u64) {
        let start = self.used;
        self.used += room;
        self.parts.push((start..start + bytes, on_read));
        (&self.buffer, start)
    }
}

impl InFlight {
    fn is_mapped(&self) -> bool {
        self.pages.iter().all(|page| page.mapping.get().is_some())
    }

    fn wait(&self, context: &Context) -> Result<()> {
        if !self.is_mapped() {
            context.wait(self.submission)?;
        }
        // Another thread's poll may have seen the submission end, and not yet have run the mapping's callback.
        let start = Instant::now();
        while !self.is_mapped() {
            if start.elapsed() > MAPPING_TIMEOUT {
                return Err(context.lose("its results never came back"));
            }
            std::thread::yield_now();
            context.poll()?;
        }
        let failure = self.pages.iter().find_map(|page| page.mapping.get()?.as_ref().err());
        failure.map_or(Ok(()), |error| Err(context.lose(error)))
    }
}

fn page(context: &Context, bytes: u64) -> wgpu::Buffer {
    context.buffer(bytes, wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST)
}
