//! The `singlet` command: arguments and printing. The work is done by the libraries.

mod commands;
mod curve;
mod meter;
mod options;
mod overlap;
mod profile;
mod terminal;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::commands::{bench, check, eval, kernels, predict, probe, train};
use crate::options::DeviceFlags;
use crate::terminal::{BadInput, ClosedPipe, Interrupted};

/// Train neural networks on any GPU that wgpu reaches.
#[derive(Parser)]
#[command(name = "singlet", version, propagate_version = true, args_override_self = true, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    device: DeviceFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Describe this machine's adapters, and test each
    Probe(probe::Flags),
    /// Show which kernel runs each op on the device
    Kernels(kernels::Flags),
    /// Test that the device computes every op and gradient correctly
    Check(check::Flags),
    /// Train a model; with no flags, a small transformer on an embedded sample
    Train(Box<train::Flags>),
    /// Measure a model's loss and metrics on a data file
    Eval(eval::Flags),
    /// Print a model's prediction for each text
    Predict(predict::Flags),
    /// Time a standard problem
    Bench(bench::Flags),
    /// Print a script that completes this command's flags in a shell
    Completions {
        /// The shell to write it for
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let matches = with_underscores(Arguments::command()).get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    terminal::show_library_messages();
    match run(arguments) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has all that it wanted, as in `singlet predict | head`.
        Err(error) if error.is::<ClosedPipe>() => ExitCode::SUCCESS,
        Err(ref error) if let Some(interrupted) = error.downcast_ref::<Interrupted>() => {
            terminal::note(interrupted);
            ExitCode::from(interrupted.status)
        }
        Err(error) => {
            terminal::error(&error);
            ExitCode::from(if is_bad_input(&error) { 2 } else { 1 })
        }
    }
}

fn run(arguments: Arguments) -> anyhow::Result<()> {
    let device = arguments.device.request()?;
    let _summary = device.profile().map(|_| profile::Summary::start());
    match arguments.command {
        Command::Probe(flags) => probe::run(flags, device.options),
        Command::Kernels(flags) => kernels::run(flags, device),
        Command::Check(flags) => check::run(flags, device),
        Command::Train(flags) => train::run(*flags, device),
        Command::Eval(flags) => eval::run(flags, device),
        Command::Predict(flags) => predict::run(flags, device),
        Command::Bench(flags) => bench::run(flags, device),
        Command::Completions { shell } => {
            // Through a buffer, since the generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "singlet", &mut script);
            terminal::print(String::from_utf8_lossy(&script).trim_end())
        }
    }
}

/// Lets every flag be spelled with underscores too, as Python's tools spell theirs.
fn with_underscores(command: clap::Command) -> clap::Command {
    command.mut_subcommands(with_underscores).mut_args(|flag| {
        let names = flag.get_long().into_iter().chain(flag.get_all_aliases().unwrap_or_default());
        // clap wants names that live as long as the process, and these few do.
        let aliases: Vec<&'static str> =
            names.filter(|name| name.contains('-')).map(|name| &*name.replace('-', "_").leak()).collect();
        flag.aliases(aliases)
    })
}

fn is_bad_input(error: &anyhow::Error) -> bool {
    error.is::<BadInput>()
        || error.downcast_ref().is_some_and(singlet_models::Error::is_bad_input)
        || error.downcast_ref().is_some_and(singlet_diagnostics::Error::is_bad_input)
        || matches!(error.downcast_ref(), Some(singlet::Error::Setting { .. } | singlet::Error::File { .. }))
}
