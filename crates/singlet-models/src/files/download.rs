//! One transfer from the Hub, with what `hf-hub` lacks: a time limit, patience with other processes, and a check that
//! the whole file came.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::Duration;

use hf_hub::api::Progress;
use hf_hub::api::sync::{ApiError, ApiRepo};
use indicatif::ProgressBar;

/// How often to try for a file that another process is downloading. Each try waits five seconds.
const LOCK_TRIES: usize = 360;

pub(super) enum Outcome {
    Fetched(PathBuf),
    Absent,
    /// The Hub answers alike for a model that is private and for one that does not exist.
    Refused,
}

enum Event {
    Progress,
    Done(Result<Outcome, String>),
}

/// Fetches `file` into the cache, unless the server is silent for `patience`. `cached` looks for it there.
pub(super) fn download(
    remote: &Arc<ApiRepo>,
    file: &str,
    patience: Duration,
    cached: impl Fn() -> Option<PathBuf> + Send + 'static,
) -> Result<Outcome, String> {
    let (sender, events) = mpsc::sync_channel(1);
    let (remote, file) = (remote.clone(), file.to_owned());
    // A read cannot be interrupted, so it gets a thread that can be left behind.
    let work = move || sender.send(Event::Done(transfer(&remote, &file, &sender, cached)));
    std::thread::Builder::new().name("download".into()).spawn(work).map_err(|error| error.to_string())?;
    loop {
        match events.recv_timeout(patience) {
            Ok(Event::Progress) => {}
            Ok(Event::Done(outcome)) => return outcome,
            Err(RecvTimeoutError::Timeout) => return Err(format!("the server was silent for {patience:?}")),
            Err(RecvTimeoutError::Disconnected) => return Err("the server's answer makes no sense".into()),
        }
    }
}

fn transfer(
    remote: &ApiRepo,
    file: &str,
    events: &SyncSender<Event>,
    cached: impl Fn() -> Option<PathBuf>,
) -> Result<Outcome, String> {
    let bar = if std::io::stderr().is_terminal() { ProgressBar::new(0) } else { ProgressBar::hidden() };
    for tries in 0..LOCK_TRIES {
        if let Some(path) = cached() {
            return Ok(Outcome::Fetched(path));
        }
        match remote.download_with_progress(file, Watched { bar: bar.clone(), events }) {
            Ok(path) => return keep_if_whole(path, bar.length().unwrap_or(0)),
            Err(ApiError::LockAcquisition(_)) if events.send(Event::Progress).is_ok() => {
                if tries == 0 {
                    tracing::info!("waiting for another process that is downloading {file}");
                }
            }
            Err(ApiError::RequestError(error)) => {
                return match *error {
                    ureq::Error::Status(404, _) => Ok(Outcome::Absent),
                    ureq::Error::Status(401 | 403, _) => Ok(Outcome::Refused),
                    error => Err(error.to_string()),
                };
            }
            Err(error @ ApiError::MissingHeader(_)) => return Err(format!("the answer is not the Hub's: {error}")),
            Err(error) => return Err(error.to_string()),
        }
    }
    Err("another process has been downloading it for half an hour".into())
}

/// A file of the wrong size must not stay in the cache, where it would be trusted from then on.
fn keep_if_whole(path: PathBuf, expected: u64) -> Result<Outcome, String> {
    let received = path.metadata().map_err(|error| error.to_string())?.len();
    if received == expected {
        return Ok(Outcome::Fetched(path));
    }
    // The path is a link to the contents. What cannot be removed is refused again when it is read.
    for path in path.canonicalize().into_iter().chain([path.clone()]) {
        _ = std::fs::remove_file(path);
    }
    Err(format!("{received} bytes came, and the server had promised {expected}"))
}

/// A progress bar that also gives signs of life.
struct Watched<'a> {
    bar: ProgressBar,
    events: &'a SyncSender<Event>,
}

impl Progress for Watched<'_> {
    fn init(&mut self, size: usize, file: &str) {
        self.bar.init(size, file);
        _ = self.events.try_send(Event::Progress);
    }

    fn update(&mut self, bytes: usize) {
        Progress::update(&mut self.bar, bytes);
        _ = self.events.try_send(Event::Progress);
    }

    fn finish(&mut self) {
        self.bar.finish_and_clear();
    }
}
