//! Writes a trace in the JSON format that Chrome and Perfetto read.
//!
//! A device that lives in a static is never dropped, so the file cannot wait for an ending: it is whole after each save.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};
use singlet_ir::{Error, Result};

use crate::KernelTime;

const OPENING: &[u8] = b"{\"traceEvents\": [\n";
const CLOSING: &[u8] = b"\n]}\n";
const MAX_UNSAVED_BYTES: usize = 1 << 20;
/// Viewers give up on much more.
const MAX_EVENTS: u64 = 1 << 21;

/// One device's part of a trace, which viewers show as a process.
pub struct Timeline {
    file: Arc<Mutex<TraceFile>>,
    process: u64,
}

pub struct Event<'a> {
    pub category: &'static str,
    pub name: &'a str,
    pub track: Track,
    pub start: Instant,
    pub duration: Duration,
    pub details: Option<&'a KernelTime>,
}

#[derive(Clone, Copy)]
pub enum Track {
    Device,
    /// The calling thread.
    Thread,
}

struct TraceFile {
    path: PathBuf,
    /// `None` once nothing more can be written.
    file: Option<File>,
    unsaved: Vec<u8>,
    origin: Instant,
    events: u64,
    processes: u64,
}

impl Timeline {
    /// Devices that are given the same path share the file.
    pub fn open(path: &Path) -> Result<Self> {
        static FILES: Mutex<BTreeMap<PathBuf, Arc<Mutex<TraceFile>>>> = Mutex::new(BTreeMap::new());
        let mut files = FILES.lock();
        if !files.contains_key(path) {
            let refusal = |error| Error::File { path: path.into(), reason: format!("cannot write a profile: {error}") };
            files.insert(path.into(), Arc::new(TraceFile::create(path).map_err(refusal)?.into()));
        }
        let mut file = files[path].lock();
        file.processes += 1;
        Ok(Self { file: files[path].clone(), process: file.processes })
    }

    pub fn name(&self, device: &str) {
        let mut file = self.file.lock();
        for (what, name) in [("process_name", device), ("thread_name", "kernels")] {
            file.push(&json!({"ph": "M", "name": what, "pid": self.process, "tid": 0, "args": {"name": name}}));
        }
    }

    pub fn add(&self, event: &Event<'_>) {
        static THREADS: AtomicU64 = AtomicU64::new(1);
        thread_local!(static THREAD: u64 = THREADS.fetch_add(1, Ordering::Relaxed));
        let microseconds = |duration: Duration| duration.as_nanos() as f64 / 1e3;
        let track = match event.track {
            Track::Device => 0,
            Track::Thread => THREAD.with(|&thread| thread),
        };
        let details = event.details.map_or_else(
            || json!({}),
            |time| json!({"dtype": time.dtype, "shape": time.shape, "flops": time.flops, "bytes": time.bytes}),
        );
        let mut file = self.file.lock();
        let start = microseconds(event.start.saturating_duration_since(file.origin));
        file.push(&json!({
            "ph": "X", "cat": event.category, "name": event.name, "pid": self.process, "tid": track,
            "ts": start, "dur": microseconds(event.duration), "args": details,
        }));
    }

    pub fn save(&self) {
        self.file.lock().save();
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        self.save();
    }
}

impl TraceFile {
    fn create(path: &Path) -> std::io::Result<Self> {
        let mut file = File::create(path)?;
        append(&mut file, OPENING)?;
        let origin = Instant::now();
        Ok(Self { path: path.into(), file: Some(file), unsaved: Vec::new(), origin, events: 0, processes: 0 })
    }

    fn push(&mut self, event: &Value) {
        if self.file.is_none() {
            return;
        }
        _ = write!(self.unsaved, "{}{event}", if self.events == 0 { "" } else { ",\n" });
        self.events += 1;
        if self.events == MAX_EVENTS {
            self.save();
            self.stop("it has as many events as a viewer can open");
        } else if self.unsaved.len() > MAX_UNSAVED_BYTES {
            self.save();
        }
    }

    fn save(&mut self) {
        let unsaved = std::mem::take(&mut self.unsaved);
        if let Some(Err(error)) = self.file.as_mut().filter(|_| !unsaved.is_empty()).map(|file| append(file, &unsaved))
        {
            self.stop(error);
        }
    }

    fn stop(&mut self, reason: impl std::fmt::Display) {
        tracing::warn!("the profile in {} ends here: {reason}", self.path.display());
        self.file = None;
    }
}

/// Writes `text` and closes the JSON, leaving the cursor where more can go.
fn append(file: &mut File, text: &[u8]) -> std::io::Result<()> {
    file.write_all(&[text, CLOSING].concat())?;
    file.seek(SeekFrom::Current(-(CLOSING.len() as i64))).map(drop)
}
