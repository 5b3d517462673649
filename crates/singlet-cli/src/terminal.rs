//! Results to stdout; progress, warnings and errors to stderr. No write here panics, as `println!` does on a closed pipe.

use std::fmt::{self, Display, Write as _};
use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, OnceLock};

use anyhow::{Context, Result};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{self, Layer, SubscriberExt};

/// A message is cut to this size, whatever a file put in it.
const MAX_LINES: usize = 100;
const MAX_LINE_LENGTH: usize = 700;

/// An error in the arguments, which exits with status 2.
#[derive(Debug)]
pub struct BadInput(pub String);

impl Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadInput {}

/// Whatever was reading stdout has gone.
#[derive(Debug)]
pub struct ClosedPipe;

impl Display for ClosedPipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("stdout was closed")
    }
}

impl std::error::Error for ClosedPipe {}

/// A signal stopped training, which has been saved.
#[derive(Debug)]
pub struct Interrupted {
    pub step: usize,
    pub status: u8,
}

impl Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "interrupted after step {}; to go on, repeat the command with --resume", self.step)
    }
}

impl std::error::Error for Interrupted {}

/// Every bar is drawn through this, so that a message can step around it. It draws only on a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// This process's rank, if it is one of several.
static RANK: OnceLock<usize> = OnceLock::new();

/// From now on, what every rank would say is said only by rank 0, and the rest names its rank.
pub fn speak_as(rank: usize) {
    _ = RANK.set(rank);
}

fn speaks_for_all() -> bool {
    RANK.get().is_none_or(|&rank| rank == 0)
}

/// Prints a line of the result.
pub fn print(line: impl Display) -> Result<()> {
    match writeln!(io::stdout().lock(), "{}", escaped(&line.to_string())) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        written => written.context("cannot write to stdout"),
    }
}

/// Prints a name and its value, aligned with the device's report.
pub fn print_field(name: &str, value: impl Display) -> Result<()> {
    print(format_args!("{name:<12} {value}"))
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    // What is left for `print` to escape is inside strings, where its escapes are JSON's too.
    print(serde_json::to_string(value)?)
}

/// `text` with nothing in it that a terminal would obey. Everything that is printed goes through this, since labels,
/// keys and names come from files that anyone may have written.
fn escaped(text: &str) -> String {
    let is_command = |c: char| c.is_control() && c != '\n' && c != '\t';
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_command(c) { _ = write!(escaped, "\\u{:04x}", u32::from(c)) } else { escaped.push(c) }
    }
    escaped
}

/// `text` on one line, in at most `limit` characters. A longer one loses its middle.
pub fn shortened(text: &str, limit: usize) -> String {
    let text = escaped(&text.replace(['\n', '\t'], " "));
    let length = text.chars().count();
    if length <= limit {
        return text;
    }
    let half = (limit - 3) / 2;
    text.chars().take(half).chain("...".chars()).chain(text.chars().skip(length - half)).collect()
}

/// Tells the user how the work is going.
pub fn note(message: impl Display) {
    if speaks_for_all() {
        write_message("", message);
    }
}

/// The same for what may differ from rank to rank.
pub fn note_of_rank(message: impl Display) {
    write_message(&rank_label(), message);
}

pub fn warning(message: impl Display) {
    if speaks_for_all() {
        write_message(&coloured("warning: ", 33), message);
    }
}

pub fn error(error: &anyhow::Error) {
    write_message(&(rank_label() + &coloured("error: ", 31)), format_args!("{error:#}"));
}

fn rank_label() -> String {
    RANK.get().map_or(String::new(), |rank| format!("rank {rank}: "))
}

fn write_message(label: &str, message: impl Display) {
    let lines: Vec<String> =
        message.to_string().split('\n').take(MAX_LINES).map(|line| shortened(line, MAX_LINE_LENGTH)).collect();
    // In one write, so that ranks' lines do not mix. If stderr is gone there is nowhere left to say so.
    let _ = BARS.suspend(|| io::stderr().write_all(format!("{label}{}\n", lines.join("\n")).as_bytes()));
}

fn coloured(label: &str, code: u8) -> String {
    let wanted = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if wanted { format!("\x1b[1;{code}m{label}\x1b[0m") } else { label.into() }
}

/// A bar of `steps` steps, which disappears when it is dropped.
pub fn bar(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:24} {wide_msg}").expect("the template is valid");
    BARS.add(ProgressBar::new(steps as u64).with_style(style).with_finish(ProgressFinish::AndClear))
}

/// Shows `message` while something slow runs.
pub fn while_showing<T>(message: String, work: impl FnOnce() -> T) -> T {
    let spinner = BARS.add(ProgressBar::new_spinner().with_message(message).with_finish(ProgressFinish::AndClear));
    spinner.enable_steady_tick(std::time::Duration::from_millis(200));
    work()
}

/// Passes on what Singlet's libraries log.
pub fn show_library_messages() {
    struct Messages;

    impl<S: Subscriber> Layer<S> for Messages {
        fn enabled(&self, metadata: &tracing::Metadata<'_>, _: layer::Context<'_, S>) -> bool {
            // The core's only news is its choice of device, which each command reports itself.
            let least = if metadata.target().starts_with("singlet_models") { Level::INFO } else { Level::WARN };
            metadata.target().starts_with("singlet") && *metadata.level() <= least
        }

        fn on_event(&self, event: &Event<'_>, _: layer::Context<'_, S>) {
            let mut text = String::new();
            event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
                let _ = match field.name() {
                    "message" => write!(text, "{value:?}"),
                    name => write!(text, " {name}={value:?}"),
                };
            });
            match *event.metadata().level() {
                Level::INFO => note(text),
                _ if event.metadata().target().starts_with("singlet_models") => warning(text),
                // The core warns of its device, and each rank has its own.
                _ => write_message(&(rank_label() + &coloured("warning: ", 33)), text),
            }
        }
    }

    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Messages))
        .expect("it is set only here");
}
