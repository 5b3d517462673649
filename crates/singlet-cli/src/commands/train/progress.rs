//! How a run is going: on stderr, and in the log file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::{HumanDuration, ProgressBar};
use singlet_models::Step;

use crate::terminal::{self, BadInput};

/// Where there is no bar, a line is printed for each tenth of the run, and at least this often.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

pub struct Progress {
    /// The steps that were behind the run when it started here.
    earlier: usize,
    total: usize,
    bar: ProgressBar,
    log: Option<(PathBuf, File)>,
    /// A running mean, which soon forgets the first steps and the kernels that they compiled.
    seconds_per_step: f64,
    last_line: Instant,
}

impl Progress {
    pub fn new(earlier: usize, total: usize, log: Option<&Path>) -> Result<Self> {
        let create = |path: &Path| match open_log(path, earlier) {
            Ok(file) => Ok((path.to_owned(), file)),
            Err(error) => Err(BadInput(format!("cannot write the log {}: {error}", path.display()))),
        };
        let log = log.map(create).transpose()?;
        Ok(Self { earlier, total, bar: terminal::bar(total), log, seconds_per_step: 0.0, last_line: Instant::now() })
    }

    pub fn record(&mut self, step: &Step) -> Result<()> {
        if let Some((path, file)) = &mut self.log {
            let line = serde_json::to_string(step)? + "\n";
            file.write_all(line.as_bytes()).with_context(|| format!("cannot write the log {}", path.display()))?;
        }
        let before = step.number - self.earlier - 1;
        self.seconds_per_step += (step.seconds - self.seconds_per_step) / before.clamp(1, 20) as f64;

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
            before == 0 || number.is_multiple_of(total.div_ceil(10)) || self.last_line.elapsed() > LONGEST_SILENCE;
        if self.bar.is_hidden() && (is_due || number == total) {
            terminal::note(&status);
            self.last_line = Instant::now();
        }
        self.bar.set_position(number as u64);
        self.bar.set_message(status);

        if let Some(evaluation) = step.evaluation {
            let accuracy =
                evaluation.accuracy.map_or(String::new(), |share| format!("  accuracy {:.1}%", 100.0 * share));
            let rouge_l = evaluation.rouge_l.map_or(String::new(), |rouge_l| format!("  rouge_l {rouge_l:.4}"));
            terminal::note(format_args!(
                "step {number}/{total}  eval_loss {:.4}{accuracy}{rouge_l}{}",
                evaluation.loss,
                if step.is_best { "  (best so far)" } else { "" }
            ));
        }
        Ok(())
    }
}

/// Opens the log with only the lines of the first `steps` left in it, since any later steps are taken again.
fn open_log(path: &Path, steps: usize) -> io::Result<File> {
    if steps == 0 || !path.is_file() {
        return File::create(path);
    }
    let file = File::options().read(true).append(true).open(path)?;
    let (mut lines, mut line, mut kept) = (BufReader::new(&file), Vec::new(), 0);
    let number = |line: &[u8]| serde_json::from_slice::<serde_json::Value>(line).ok()?["step"].as_u64();
    while lines.read_until(b'\n', &mut line)? > 0
        && line.ends_with(b"\n")
        && number(&line).is_some_and(|number| number <= steps as u64)
    {
        kept += line.len() as u64;
        line.clear();
    }
    // Windows does not let a handle that appends shorten its file.
    File::options().write(true).open(path)?.set_len(kept)?;
    Ok(file)
}
