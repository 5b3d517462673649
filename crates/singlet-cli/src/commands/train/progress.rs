//! How a run is going: on stderr, and in the log file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use singlet_models::Step;

use crate::commands::eval;
use crate::meter::Meter;
use crate::terminal::{self, BadInput};

pub struct Progress {
    /// The steps that were behind the run when it started here.
    earlier: usize,
    total: usize,
    meter: Meter,
    log: Option<(PathBuf, File)>,
    /// A running mean, which soon forgets the first steps and the kernels that they compiled.
    seconds_per_step: f64,
}

impl Progress {
    pub fn new(earlier: usize, total: usize, log: Option<&Path>) -> Result<Self> {
        let create = |path: &Path| match open_log(path, earlier) {
            Ok(file) => Ok((path.to_owned(), file)),
            Err(error) => Err(BadInput(format!("cannot write the log {}: {error}", path.display()))),
        };
        let log = log.map(create).transpose()?;
        Ok(Self { earlier, total, meter: Meter::new(total), log, seconds_per_step: 0.0 })
    }

    pub fn record(&mut self, step: &Step) -> Result<()> {
        if let Some((path, file)) = &mut self.log {
            let line = serde_json::to_string(step)? + "\n";
            file.write_all(line.as_bytes()).with_context(|| format!("cannot write the log {}", path.display()))?;
        }
        let before = step.number - self.earlier - 1;
        self.seconds_per_step += (step.seconds - self.seconds_per_step) / before.clamp(1, 20) as f64;

        let (number, total) = (step.number, self.total);
        let speed = match self.seconds_per_step {
            seconds if seconds < 1.0 => format!("{:.1} steps/s", 1.0 / seconds),
            seconds => format!("{seconds:.1} s/step"),
        };
        let status = format!("step {number}/{total}  loss {:.4}  {speed}", step.loss);
        self.meter.show(number, &status, self.seconds_per_step * (total - number) as f64);

        if let Some(evaluation) = &step.evaluation {
            let metrics: Vec<String> =
                eval::metrics(evaluation).map(|(name, value)| format!("{name} {value}")).collect();
            let best = if step.is_best { "  (best so far)" } else { "" };
            terminal::note(format_args!("step {number}/{total}  {}{best}", metrics.join("  ")));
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
