//! The command line.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Parser};

use crate::drivers::Driver;
use crate::vendors::{Card, PRECISIONS, Part};

/// The demo, tests, lints and benchmarks of Singlet, with all the set-up that they need
#[derive(Debug, PartialEq, Parser)]
#[command(bin_name = "cargo xtask", subcommand_value_name = "TASK", subcommand_help_heading = "Tasks")]
#[command(after_help = DRIVERS)]
pub enum Task {
    /// Train a small transformer on the GPU, or else on a software Vulkan driver
    Demo,
    /// Run `singlet ARGS` on one driver
    #[command(after_help = DRIVERS)]
    Run {
        /// The driver to run on
        #[arg(long, value_name = "NAME")]
        driver: Driver,
        /// The arguments of `singlet`
        #[arg(last = true, value_name = "ARGS")]
        arguments: Vec<String>,
    },
    /// Check the formatting, and run clippy and rustdoc with warnings denied
    Lint,
    /// Fetch the missing drivers, and run the tests on the CPU and on each driver
    #[command(after_help = DRIVERS)]
    Test(TestOptions),
    /// Lint and test the `mpi` feature
    Mpi {
        /// Add reference runs (needs ../shared and the Hub)
        #[arg(long)]
        long: bool,
    },
    /// Check that each release's programs and JSON keys still work
    Releases {
        /// Record a new release instead
        #[arg(long, value_name = "NAME")]
        record: Option<String>,
    },
    /// Fetch PyTorch, and check that transformers and PEFT agree with the CLI on tiny models
    Transformers,
    /// Lint, build and test the PyTorch device
    Torch(TorchOptions),
    /// Time a release build beside Burn and PyTorch, in turns, and print the tables
    #[command(after_help = DRIVERS)]
    Bench(BenchOptions),
    /// Give the kernels to Intel's, AMD's, Asahi's, Chromium's and Microsoft's compilers, and type-check other systems
    Vendors(VendorsOptions),
}

const DRIVERS: &str = "Drivers: cpu, swiftshader, lavapipe, lavapipe-26, llvmpipe-gl, system (the machine's own GPU)";

#[derive(Debug, PartialEq, Args)]
pub struct BenchOptions {
    /// The problems to time; by default, all of them
    #[arg(value_name = "PROBLEM")]
    pub problems: Vec<String>,
    /// The adapter for Singlet and Burn
    #[arg(long, value_name = "NAME", default_value = "lavapipe-26", value_parser = adapter)]
    pub driver: Driver,
    /// How often each program runs each problem
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = rounds)]
    pub rounds: usize,
    /// How long each run measures
    #[arg(long, value_name = "S", default_value_t = 5.0)]
    pub seconds: f64,
    /// The peers' programs; by default, ../shared/peers
    #[arg(long, value_name = "DIR")]
    pub peers: Option<PathBuf>,
    /// A build of the Burn peer, instead of one under target/peers
    #[arg(long, value_name = "FILE")]
    pub burn: Option<PathBuf>,
    /// A Python with PyTorch, instead of one from conda-forge
    #[arg(long, value_name = "FILE")]
    pub python: Option<PathBuf>,
}

#[derive(Debug, Default, PartialEq, Args)]
pub struct VendorsOptions {
    /// Run the short selection that CI runs; the options below replace its choices
    #[arg(long)]
    pub quick: bool,
    /// Run only these parts
    #[arg(long = "part", value_name = "PART", value_delimiter = ',')]
    pub parts: Vec<Part>,
    /// Compile only for these cards
    #[arg(long = "card", value_name = "CARD", value_delimiter = ',')]
    pub cards: Vec<Card>,
    /// Compile only these: problems of `singlet bench`, `train`, or `variants` for every variant of every kernel
    #[arg(long = "problem", value_name = "NAME", value_delimiter = ',')]
    pub problems: Vec<String>,
    /// Compile steps only in these precisions
    #[arg(long = "precision", value_name = "NAME", value_delimiter = ',', value_parser = PRECISIONS)]
    pub precisions: Vec<String>,
    /// A `singlet` binary to use, instead of building one
    #[arg(long, value_name = "FILE")]
    pub singlet: Option<PathBuf>,
}

#[derive(Debug, PartialEq, Args)]
pub struct TorchOptions {
    /// Test the wheel that users get, which takes a release build
    #[arg(long)]
    pub wheel: bool,
    /// Add every OpInfo sample, all the tests on two drivers, and whole programs (those need ../shared and the Hub)
    #[arg(long)]
    pub long: bool,
    /// A Python that has PyTorch and the tools, instead of one under target/python
    #[arg(long, value_name = "FILE")]
    pub python: Option<PathBuf>,
}

#[derive(Debug, Default, PartialEq, Args)]
pub struct TestOptions {
    /// Fail if SwiftShader, lavapipe or SPIRV-Tools is missing
    #[arg(long)]
    pub require_drivers: bool,
    /// Add the operator cases and whole reference runs (needs ../shared and the Hub)
    #[arg(long)]
    pub long: bool,
    /// Run only the suite's ignored tests
    #[arg(long)]
    pub ignored: bool,
    /// Run only the suite, on this driver; may be repeated
    #[arg(long = "driver", value_name = "NAME")]
    pub drivers: Vec<Driver>,
    /// Run only the suite, with the schedule and kernels of this card
    #[arg(long, value_name = "CARD")]
    pub plan_for: Option<String>,
    /// Run only the suite's tests whose names contain this
    pub filter: Option<String>,
}

impl TestOptions {
    /// Whether nothing narrows the run to a part of the suite.
    pub fn is_everything(&self) -> bool {
        self.drivers.is_empty() && self.plan_for.is_none() && self.filter.is_none() && !self.ignored
    }
}

fn adapter(name: &str) -> Result<Driver> {
    let driver = name.parse()?;
    ensure!(driver != Driver::Cpu, "it must name an adapter; the CPU backend is always timed");
    Ok(driver)
}

fn rounds(number: &str) -> Result<usize> {
    let rounds = number.parse()?;
    ensure!(rounds > 0, "`bench` needs at least one round");
    Ok(rounds)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_line(line: &str) -> Result<Task, clap::Error> {
        Task::try_parse_from(["xtask"].into_iter().chain(line.split_whitespace()))
    }

    #[test]
    fn run_passes_on_everything_after_the_dashes() {
        let arguments = ["train", "--help", "--lr=1", "--"].map(String::from).to_vec();
        let task = parse_line("run --driver=lavapipe-26 -- train --help --lr=1 --").unwrap();
        assert_eq!(task, Task::Run { driver: Driver::Lavapipe26, arguments });
    }

    #[test]
    fn test_takes_several_drivers_and_a_filter() {
        let drivers = vec![Driver::Cpu, Driver::SwiftShader];
        let options = TestOptions { ignored: true, drivers, filter: Some("cases::".into()), ..Default::default() };
        assert_eq!(
            parse_line("test --driver cpu --ignored cases:: --driver swiftshader").unwrap(),
            Task::Test(options)
        );
    }

    #[test]
    fn mistakes_are_named() {
        for (line, cause) in [
            ("", "Usage: cargo xtask <TASK>"),
            ("tset", "'tset'"),
            ("test --lung", "'--lung'"),
            ("test --driver", "a value is required for '--driver <NAME>'"),
            ("test --driver metal", "the drivers are cpu, swiftshader"),
            ("test one two", "'two'"),
            ("run -- probe", "--driver <NAME>"),
            ("bench --rounds 0", "at least one round"),
            ("bench --driver cpu", "must name an adapter"),
            ("bench mlp --burn", "a value is required for '--burn <FILE>'"),
            ("mpi --short", "'--short'"),
            ("releases --record", "a value is required for '--record <NAME>'"),
            ("vendors --card a770,h100", "a770, b580, rdna2, rdna3, m1"),
            ("vendors --precision f64", "f32, bf16, f16"),
            ("demo --fast", "'--fast'"),
        ] {
            let message = parse_line(line).unwrap_err().to_string();
            assert!(message.contains(cause), "`{line}` gave: {message}");
        }
    }
}
