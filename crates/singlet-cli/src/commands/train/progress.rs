//! How a run is going: on stderr, and in the log file.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{HumanDuration, ProgressBar};
use singlet_models::Step;

use crate::terminal::{self, BadInput};

/// Where there is no bar, a line is printed for each tenth of the run, and at least this often.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

pub struct Progress {
    total: usize,
    bar: ProgressBar,
    log: Option<(PathBuf, File)>,
    losses: Vec<f64>,
    /// A running mean, which soon forgets the first steps and the kernels that they compiled.
    seconds_per_step: f64,
    last_line: Instant,
}

impl Progress {
    pub fn new(total: usize, log: Option<&Path>) -> Result<Self> {
        let create = |path: &Path| match File::create(path) {
            Ok(file) => Ok((path.to_owned(), file)),
            Err(error) => Err(BadInput(format!("cannot write the log {}: {error}", path.display()))),
        };
        let log = log.map(create).transpose()?;
        Ok(Self {
            total,
            bar: terminal::bar(total),
            log,
            losses: Vec::new(),
            seconds_per_step: 0.0,
            last_line: Instant::now(),
        })
    }

    pub fn record(&mut self, step: &Step) -> Result<()> {
        if let Some((path, file)) = &mut self.log {
            let line = serde_json::to_string(step)? + "\n";
            file.write_all(line.as_bytes()).with_context(|| format!("cannot write the log {}", path.display()))?;
        }
        self.losses.push(step.loss);
        self.seconds_per_step += (step.seconds - self.seconds_per_step) / (step.number - 1).clamp(1, 20) as f64;

        let (number, total) = (step.number, self.total);
        let left =
            Duration::try_from_secs_f64(self.seconds_per_step * (total - number) as f64).unwrap_or(Duration::MAX);
        let speed = match self.seconds_per_step {
            seconds if seconds < 1.0 => format!("{:.1} steps/s", 1.0 / seconds),
            seconds => format!("{seconds:.1} s/step"),
        };
        let left = HumanDuration(left.min(Duration::from_secs(u32::MAX.into())));
        let status = format!("step {number}/{total}  loss {:.4}  {speed}  {left:#} left", step.loss);
        let is_due =
            number == 1 || number.is_multiple_of(total.div_ceil(10)) || self.last_line.elapsed() > LONGEST_SILENCE;
        if self.bar.is_hidden() && (is_due || number == total) {
            terminal::note(&status);
            self.last_line = Instant::now();
        }
        self.bar.set_position(number as u64);
        self.bar.set_message(status);

        if let Some(evaluation) = step.evaluation {
            let rouge_l = evaluation.rouge_l.map_or(String::new(), |rouge_l| format!("  rouge_l {rouge_l:.4}"));
            terminal::note(format_args!(
                "step {number}/{total}  eval_loss {:.4}  accuracy {:.1}%{rouge_l}{}",
                evaluation.loss,
                100.0 * evaluation.accuracy,
                if step.is_best { "  (best so far)" } else { "" }
            ));
        }
        Ok(())
    }

    /// Takes the bar away, and gives each step's loss.
    pub fn finish(self) -> Vec<f64> {
        self.losses
    }
}
