//! The command line. It is parsed by hand so that xtask builds in seconds.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::drivers::Driver;

pub const USAGE: &str = "\
Usage: cargo xtask TASK

Tasks:
  demo                       Train a small transformer on the GPU, or else on a software Vulkan driver
  run --driver NAME -- ARGS  Run `singlet ARGS` on one driver
  lint                       Check the formatting, and run clippy and rustdoc with warnings denied
  test [OPTIONS] [FILTER]    Fetch the missing drivers, and run the tests on the CPU and on each driver
      --require-drivers        Fail if SwiftShader, lavapipe or SPIRV-Tools is missing
      --long                   Add the operator cases and whole reference runs (needs ../shared and the Hub)
      --driver NAME            Run only the suite, on this driver; may be repeated
      --ignored                Run only the suite's ignored tests
      FILTER                   Run only the suite's tests whose names contain this
  mpi [--long]               Lint and test the `mpi` feature; --long adds reference runs (needs ../shared and the Hub)
  transformers               Fetch PyTorch, and check that transformers and PEFT agree with the CLI on tiny models
  releases [--record NAME]   Check that each release's programs and JSON keys still work, or record a new release
  bench [OPTIONS] [PROBLEM]...  Time a release build beside Burn and PyTorch, in turns, and print the tables
      --driver NAME            The adapter for Singlet and Burn [default: lavapipe-26]
      --rounds N               How often each program runs each problem [default: 3]
      --seconds S              How long each run measures [default: 5]
      --peers DIR              The peers' programs [default: ../shared/peers]
      --burn FILE              A build of the Burn peer, instead of one under target/peers
      --python FILE            A Python with PyTorch, instead of one from conda-forge

Drivers: cpu, swiftshader, lavapipe, lavapipe-26, llvmpipe-gl, system (the machine's own GPU)";

#[derive(Debug, PartialEq)]
pub enum Task {
    Help,
    Demo,
    Lint,
    Transformers,
    Run { driver: Driver, arguments: Vec<String> },
    Test(TestOptions),
    Mpi { long: bool },
    Releases { record: Option<String> },
    Bench(BenchOptions),
}

#[derive(Debug, PartialEq)]
pub struct BenchOptions {
    /// If empty, all of them.
    pub problems: Vec<String>,
    pub driver: Driver,
    pub rounds: usize,
    pub seconds: f64,
    pub peers: Option<PathBuf>,
    pub burn: Option<PathBuf>,
    pub python: Option<PathBuf>,
}

#[derive(Debug, Default, PartialEq)]
pub struct TestOptions {
    pub require_drivers: bool,
    pub long: bool,
    pub ignored: bool,
    /// If empty, every driver that can be had.
    pub drivers: Vec<Driver>,
    pub filter: Option<String>,
}

impl TestOptions {
    /// Whether nothing narrows the run to a part of the suite.
    pub fn is_everything(&self) -> bool {
        self.drivers.is_empty() && self.filter.is_none() && !self.ignored
    }
}

pub fn parse(arguments: &[String]) -> Result<Task> {
    let mut halves = arguments.splitn(2, |argument| argument == "--");
    let own = halves.next().unwrap_or_default().iter();
    let own: Vec<&str> = own.flat_map(|word| word.splitn(if word.starts_with("--") { 2 } else { 1 }, '=')).collect();
    let passed_on = halves.next();

    if own.iter().any(|&word| word == "--help" || word == "-h") {
        return Ok(Task::Help);
    }
    Ok(match (&own[..], passed_on) {
        (["help"], None) => Task::Help,
        (["demo"], None) => Task::Demo,
        (["lint"], None) => Task::Lint,
        (["transformers"], None) => Task::Transformers,
        (["test", options @ ..], None) => Task::Test(parse_test(options)?),
        (["mpi", long @ ..], None) if matches!(long, [] | ["--long"]) => Task::Mpi { long: !long.is_empty() },
        (["mpi", ..], _) => bail!("`mpi` takes only `--long`"),
        (["releases"], None) => Task::Releases { record: None },
        (["releases", "--record", name], None) => Task::Releases { record: Some(name.to_string()) },
        (["releases", ..], _) => bail!("`releases` takes only `--record NAME`"),
        (["bench", options @ ..], None) => Task::Bench(parse_bench(options)?),
        (["run", "--driver", name], Some(rest)) => Task::Run { driver: name.parse()?, arguments: rest.to_vec() },
        (["run", ..], _) => bail!("`run` takes `--driver NAME -- ARGS`"),
        ([task @ ("demo" | "lint" | "transformers" | "help"), ..], _) => bail!("`{task}` takes no arguments"),
        ([task @ ("test" | "bench"), ..], _) => bail!("`{task}` takes nothing after `--`"),
        ([task, ..], _) => bail!("there is no task `{task}`"),
        ([], _) => bail!("name a task"),
    })
}

fn parse_test(words: &[&str]) -> Result<TestOptions> {
    let mut options = TestOptions::default();
    let mut words = words.iter();
    while let Some(&word) = words.next() {
        match word {
            "--require-drivers" => options.require_drivers = true,
            "--long" => options.long = true,
            "--ignored" => options.ignored = true,
            "--driver" => options.drivers.push(words.next().context("`--driver` needs a name")?.parse()?),
            _ if word.starts_with('-') => bail!("`test` has no option `{word}`"),
            _ => ensure!(options.filter.replace(word.to_owned()).is_none(), "`test` takes one filter"),
        }
    }
    Ok(options)
}

fn parse_bench(words: &[&str]) -> Result<BenchOptions> {
    let (driver, problems) = (Driver::Lavapipe26, Vec::new());
    let mut options = BenchOptions { problems, driver, rounds: 3, seconds: 5.0, peers: None, burn: None, python: None };
    let mut words = words.iter();
    while let Some(&word) = words.next() {
        let mut value = || words.next().copied().with_context(|| format!("`{word}` needs a value"));
        match word {
            "--driver" => options.driver = value()?.parse()?,
            "--rounds" => options.rounds = value()?.parse().context("`--rounds` takes a whole number")?,
            "--seconds" => options.seconds = value()?.parse().context("`--seconds` takes a number")?,
            "--peers" => options.peers = Some(value()?.into()),
            "--burn" => options.burn = Some(value()?.into()),
            "--python" => options.python = Some(value()?.into()),
            _ if word.starts_with('-') => bail!("`bench` has no option `{word}`"),
            _ => options.problems.push(word.to_owned()),
        }
    }
    ensure!(options.rounds > 0, "`bench` needs at least one round");
    ensure!(options.driver != Driver::Cpu, "`--driver` names an adapter; the CPU backend is always timed");
    Ok(options)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_line(line: &str) -> Result<Task> {
        parse(&line.split_whitespace().map(String::from).collect::<Vec<_>>())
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
            ("", "name a task"),
            ("tset", "`tset`"),
            ("test --lung", "`--lung`"),
            ("test --driver", "needs a name"),
            ("test --driver metal", "the drivers are cpu, swiftshader"),
            ("test one two", "one filter"),
            ("run -- probe", "--driver NAME"),
            ("bench --rounds 0", "at least one round"),
            ("bench mlp --burn", "`--burn` needs a value"),
            ("mpi --short", "only `--long`"),
            ("releases --record", "only `--record NAME`"),
            ("demo --fast", "no arguments"),
        ] {
            let message = parse_line(line).unwrap_err().to_string();
            assert!(message.contains(cause), "`{line}` gave: {message}");
        }
    }
}
