//! The table that ends a run of tests or lints.

use std::fmt;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Passed,
    Skipped,
    Failed,
}

struct Row {
    name: String,
    verdict: Verdict,
    detail: String,
}

/// What each step of a task came to.
#[derive(Default)]
pub struct Summary(Vec<Row>);

impl Summary {
    /// Runs a step, which returns a few words on what it covered. A failure is recorded, and later steps still run.
    pub fn step(&mut self, name: &str, step: impl FnOnce() -> Result<String>) {
        self.step_that_may_skip(name, || step().map(|detail| (Verdict::Passed, detail)));
    }

    /// The same for a step that gives its own verdict.
    pub fn step_that_may_skip(&mut self, name: &str, step: impl FnOnce() -> Result<(Verdict, String)>) {
        eprintln!("\nxtask: {name}");
        let start = Instant::now();
        match step() {
            Ok((verdict, detail)) => self.push(name, verdict, format!("{:>4} s  {detail}", start.elapsed().as_secs())),
            Err(error) => self.fail(name, format!("{error:#}")),
        }
    }

    pub fn skip(&mut self, name: &str, reason: String) {
        self.push(name, Verdict::Skipped, reason);
    }

    pub fn fail(&mut self, name: &str, reason: String) {
        self.push(name, Verdict::Failed, reason);
    }

    /// Prints the table.
    pub fn finish(self) -> ExitCode {
        print!("\n{self}");
        if self.0.iter().any(|row| row.verdict == Verdict::Failed) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }

    fn push(&mut self, name: &str, verdict: Verdict, detail: String) {
        self.0.push(Row { name: name.to_owned(), verdict, detail });
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.0.iter().map(|row| row.name.len()).max().unwrap_or(0);
        for Row { name, verdict, detail } in &self.0 {
            let verdict = match verdict {
                Verdict::Passed => "passed",
                Verdict::Skipped => "skipped",
                Verdict::Failed => "FAILED",
            };
            let lead = format!("{name:width$}  {verdict:7}  ");
            let detail = detail.replace('\n', &format!("\n{}", " ".repeat(lead.len())));
            writeln!(formatter, "{lead}{}", detail.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skip_is_shown_and_only_a_failure_fails() {
        let mut summary = Summary::default();
        summary.skip("gl", "absent\nhelp: get it".into());
        assert_eq!(summary.to_string(), "gl  skipped  absent\n             help: get it\n");
        assert_eq!(summary.finish(), ExitCode::SUCCESS);

        let mut summary = Summary::default();
        summary.step("first", || anyhow::bail!("broken"));
        summary.step("second", || Ok(String::new()));
        assert_eq!(summary.finish(), ExitCode::FAILURE);
    }
}
