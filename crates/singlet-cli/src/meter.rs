//! How far a long job has got, and how long the rest will take.

use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar};

use crate::terminal;

/// Where there is no bar, a line is printed for each tenth of the job, and at least this often.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// A bar on a terminal, and lines anywhere else.
pub struct Meter {
    total: usize,
    bar: ProgressBar,
    start: Instant,
    /// When the last line was printed, and the tenths that were done then.
    last_line: Option<(Instant, usize)>,
}

impl Meter {
    pub fn new(total: usize) -> Self {
        Self { total, bar: terminal::bar(total), start: Instant::now(), last_line: None }
    }

    /// Shows that `done` items are, with a `status` and the `seconds_left`.
    pub fn show(&mut self, done: usize, status: &str, seconds_left: f64) {
        let left = Duration::from_secs_f64(seconds_left.min(u32::MAX.into()));
        let status = format!("{status}  {:#} left", HumanDuration(left));
        let tenths = done / self.total.div_ceil(10);
        let is_due = self.last_line.is_none_or(|(time, then)| tenths > then || time.elapsed() > LONGEST_SILENCE);
        if self.bar.is_hidden() && (is_due || done == self.total) {
            terminal::note(&status);
            self.last_line = Some((Instant::now(), tenths));
        }
        self.bar.set_position(done as u64);
        self.bar.set_message(status);
    }

    /// Shows that `done` items have had the `verb` done to them, at the pace so far.
    pub fn count(&mut self, verb: &str, done: usize) {
        let seconds_left = self.start.elapsed().as_secs_f64() / done as f64 * (self.total - done) as f64;
        self.show(done, &format!("{verb} {done}/{}", self.total), seconds_left);
    }
}
