//! `cargo xtask bench`: Singlet beside Burn on an adapter, and its CPU backend beside PyTorch.
//!
//! The programs take turns within each round, so that a change in the machine's speed falls on all of them alike.

mod peers;
mod tables;

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use self::peers::Peers;
use crate::arguments::BenchOptions;
use crate::process::output_of;
use crate::setup::{Availability, Device, Setup};
use crate::workspace::{Workspace, build_release_cli};

const PROBLEMS: [&str; 8] = ["matmul", "gelu", "tiny-mlp", "mlp", "transformer", "lstm", "resnet50", "attention"];
/// The peers' programs do not have this one.
const WITHOUT_PEERS: &str = "attention";
/// Sides of `matmul` that are no multiple of any tile, after the one that they are compared with.
const SIDES: [usize; 4] = [1024, 1000, 1023, 1025];

/// What each program printed in each round of one problem.
#[derive(Default)]
struct Runs {
    problem: &'static str,
    gpu: Vec<Value>,
    burn: Vec<Value>,
    cpu: Vec<Value>,
    torch: Vec<Value>,
    /// Singlet on the adapter, with no cache of its own or of the driver's, and with the roofline.
    cold: Value,
    /// For `matmul`, Singlet on the adapter at each of [`SIDES`].
    sides: [Vec<Value>; SIDES.len()],
}

struct Bench<'a> {
    options: &'a BenchOptions,
    cli: &'a Path,
    device: Device,
    peers: Peers,
}

pub fn bench(workspace: &Workspace, options: &BenchOptions) -> Result<ExitCode> {
    for problem in &options.problems {
        ensure!(PROBLEMS.contains(&&**problem), "there is no problem `{problem}`; there are {}", PROBLEMS.join(", "));
    }
    let setup = Setup::with_cli(workspace, build_release_cli()?);
    let device = match setup.prepare(options.driver)? {
        Availability::Ready(device) => device,
        Availability::Missing(reason) => bail!("{} is missing: {reason}", options.driver),
    };
    let bench = Bench { options, cli: &setup.cli, device, peers: Peers::prepare(workspace, options)? };
    let is_wanted =
        |problem: &&str| options.problems.is_empty() || options.problems.iter().any(|named| named == problem);
    let runs = PROBLEMS.into_iter().filter(is_wanted).map(|problem| bench.run(problem)).collect::<Result<Vec<_>>>()?;
    println!("{}", tables::all(&runs, &bench.device.description));
    Ok(ExitCode::SUCCESS)
}

impl Bench<'_> {
    fn run(&self, problem: &'static str) -> Result<Runs> {
        let mut runs = Runs { problem, cold: self.cold(problem)?, ..Runs::default() };
        for round in 1..=self.options.rounds {
            eprintln!("xtask: {problem}, round {round} of {}", self.options.rounds);
            runs.gpu.push(self.measure(&mut self.singlet(&self.device), problem)?);
            runs.cpu.push(self.measure(&mut self.singlet(&Device::cpu()), problem)?);
            for (side, results) in SIDES.iter().zip(&mut runs.sides).filter(|_| problem == "matmul") {
                results.push(self.measure(self.singlet(&self.device).args(["--side", &side.to_string()]), problem)?);
            }
            let peers =
                [(self.peers.burn(&self.device, problem), &mut runs.burn), (self.peers.torch(), &mut runs.torch)];
            for (peer, results) in peers.into_iter().filter(|_| problem != WITHOUT_PEERS) {
                match peer.map(|mut peer| self.measure(&mut peer, problem)) {
                    Some(Ok(result)) => results.push(result),
                    Some(Err(error)) => eprintln!("xtask: a peer has no result in this round: {error:#}"),
                    None => {}
                }
            }
        }
        Ok(runs)
    }

    fn cold(&self, problem: &str) -> Result<Value> {
        let cache = self.peers.folder.join("empty-cache");
        _ = fs::remove_dir_all(&cache);
        let mut command = self.singlet(&self.device);
        command.arg("--roofline").env("SINGLET_CACHE", &cache).env("MESA_SHADER_CACHE_DIR", &cache);
        self.measure(&mut command, problem)
    }

    fn singlet(&self, device: &Device) -> Command {
        let mut command = Command::new(self.cli);
        device.select(&mut command).args(["bench", "--json"]);
        command
    }

    fn measure(&self, command: &mut Command, problem: &str) -> Result<Value> {
        let output = output_of(command.args(["--problem", problem, "--seconds", &self.options.seconds.to_string()]))?;
        serde_json::from_str(&output).with_context(|| format!("reading a result of {problem}"))
    }
}
