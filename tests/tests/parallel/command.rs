//! `mpirun -n N singlet train`.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use serde_json::Value;
use tempfile::TempDir;

use crate::{mpirun, success};

/// Targets of different lengths, so that shares must be weighted by tokens. The last batch of an epoch has one row.
const FORMS: &str = "ev\tevlerimizden\nsu\tsu\ngöz\tgözler\nel\teli\nyol\tyollarda\nat\tata\n";
const TRAIN: &str = "train --model pointer-generator --data forms.tsv --eval forms.tsv --embedding-size 6 \
                     --hidden-size 5 --batch-size 5 --dropout 0 --lr 0.01 --clip 1 --max-target-length 14";

/// A folder to run commands in, which starts with `forms.tsv`.
struct Sandbox(TempDir);

impl Sandbox {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("forms.tsv"), FORMS).unwrap();
        Self(folder)
    }

    fn command(&self, ranks: usize, line: &str) -> Command {
        let mut command = if ranks == 1 { Command::new(singlet()) } else { mpirun(ranks, singlet()) };
        command.current_dir(self.0.path()).args(line.split_whitespace());
        command
    }

    /// Runs a command, and gives its summary. That parses only if one rank printed it.
    #[track_caller]
    fn train(&self, ranks: usize, line: &str) -> Value {
        let [summary, _] = success(self.command(ranks, line).arg("--json"));
        let summary: Value = serde_json::from_str(&summary).unwrap();
        assert_eq!(summary["ranks"], ranks);
        summary
    }

    fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.0.path().join(file)).unwrap_or_default()
    }

    fn log(&self, file: &str) -> Vec<Value> {
        serde_json::Deserializer::from_slice(&self.read(file)).into_iter().map_while(Result::ok).collect()
    }

    #[track_caller]
    fn assert_same_run(&self, one: &str, other: &str) {
        let (one, other) = (self.log(one), self.log(other));
        assert!(!one.is_empty() && one.len() == other.len(), "{one:?} and {other:?}");
        for (found, expected) in one.iter().zip(&other) {
            for key in ["step", "loss", "grad_norm", "eval_loss"].into_iter().filter(|&key| !expected[key].is_null()) {
                assert!(difference(found, expected, key) < 1e-4, "{found} is not {expected}");
            }
        }
    }

    /// Starts an endless run on two ranks, and sends `signal` to one of them after a few steps.
    fn start_and_signal(&self, flags: &str, rank: usize, signal: &str) -> Child {
        let mut job = mpirun(2, "sh");
        job.args(["-c", r#"echo $$ > "pid-$OMPI_COMM_WORLD_RANK"; exec "$@""#, "sh", &singlet()]);
        job.args(format!("{TRAIN} --steps 1000000 --out model --log run.jsonl {flags}").split_whitespace());
        let mut job = job.current_dir(self.0.path()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while self.log("run.jsonl").len() < 4 {
            assert_eq!(job.try_wait().unwrap(), None);
            thread::sleep(Duration::from_millis(5));
        }
        let kill = format!("kill -{signal} $(cat pid-{rank})");
        success(Command::new("sh").args(["-c", &kill]).current_dir(self.0.path()));
        job
    }

    /// Checks that the run which `start_and_signal` ended goes on as if it had never stopped.
    fn assert_resumes(&self) {
        let train = format!("{TRAIN} --steps {}", self.log("run.jsonl").len() + 2);
        let [_, said] = success(&mut self.command(2, &format!("{train} --out model --resume")));
        assert!(said.contains("resuming after step"), "{said}");
        self.train(2, &format!("{train} --out whole"));
        assert!(self.read("model/model.safetensors") == self.read("whole/model.safetensors"), "the weights differ");
    }
}

fn singlet() -> String {
    std::env::var("CARGO_BIN_EXE_singlet").expect("`cargo xtask mpi` names the binary")
}

fn difference(found: &Value, expected: &Value, key: &str) -> f64 {
    (found[key].as_f64().unwrap() / expected[key].as_f64().unwrap() - 1.0).abs()
}

#[test]
fn uneven_shares_give_the_result_of_one_process() {
    let sandbox = Sandbox::new();
    for (ranks, flags) in [(2, "--batch-size 3 --accumulate 2"), (3, "--eval-every 2")] {
        let train = format!("{TRAIN} --steps 6 {flags}");
        let alone = sandbox.train(1, &format!("{train} --log alone.jsonl"));
        let together = sandbox.train(ranks, &format!("{train} --log together.jsonl"));
        sandbox.assert_same_run("together.jsonl", "alone.jsonl");
        assert_eq!(together["accuracy"], alone["accuracy"]);
    }
}

#[test]
fn a_checkpoint_passes_between_two_ranks_and_one() {
    let sandbox = Sandbox::new();
    sandbox.train(1, &format!("{TRAIN} --steps 9 --log whole.jsonl"));
    for (ranks, steps) in [(2, 3), (1, 6), (2, 9)] {
        sandbox.train(ranks, &format!("{TRAIN} --steps {steps} --out model --resume --log run.jsonl"));
    }
    sandbox.assert_same_run("run.jsonl", "whole.jsonl");
    let was_parallel: Vec<bool> =
        sandbox.log("run.jsonl").iter().map(|line| line["communication_seconds"].is_f64()).collect();
    assert_eq!(was_parallel, [[true; 3], [false; 3], [true; 3]].concat());
}

#[test]
fn when_a_rank_dies_the_job_fails_and_its_checkpoint_is_whole() {
    for rank in [0, 1] {
        let sandbox = Sandbox::new();
        let status = sandbox.start_and_signal("--save-every 1", rank, "KILL").wait().unwrap();
        assert_eq!(status.code(), Some(128 + 9));
        sandbox.assert_resumes();
    }
}

#[test]
fn a_signal_to_any_rank_saves_the_run() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.start_and_signal("", 1, "TERM").wait().unwrap().code(), Some(128 + 15));
    sandbox.assert_resumes();
}

#[test]
fn a_rank_that_fails_or_differs_ends_the_job_with_the_cause() {
    let sandbox = Sandbox::new();
    for (flags, cause) in [
        ("--data gone.tsv", "rank 1: error: gone.tsv"),
        ("--lr 0.5", "the learning rate: 0.01 on rank 0, 0.5 on rank 1"),
        ("--out model", "every rank, or to none"),
    ] {
        let mut job = mpirun(1, singlet());
        job.args(TRAIN.split_whitespace()).args([":", "-n", "1", &singlet()]);
        job.args(format!("{TRAIN} {flags}").split_whitespace());
        let output = job.current_dir(sandbox.0.path()).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(cause), "{}: {said}", output.status);
    }
}

/// Follows a run of PyTorch's, which was made in one process.
fn follow_reference(name: &str, ranks: usize) {
    let shared = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared");
    let record: Value = serde_json::from_slice(&fs::read(shared.join("runs").join(name)).unwrap()).unwrap();
    let (sandbox, recipe, steps) = (Sandbox::new(), &record["recipe"], record["steps"].as_array().unwrap());
    fs::copy(shared.join("data").join(recipe["train_file"].as_str().unwrap()), sandbox.0.path().join("data.csv"))
        .unwrap();
    let line = format!(
        "train --model {} --data data.csv --steps {} --batch-size {} --lr {} --dropout 0 --no-shuffle --log run.jsonl",
        record["model"].as_str().unwrap(),
        steps.len(),
        recipe["batch_size"],
        recipe["optimizer"]["lr"],
    );
    assert_eq!(sandbox.train(ranks, &line)["steps"], steps.len());
    for (done, (found, expected)) in sandbox.log("run.jsonl").iter().zip(steps).enumerate() {
        let [loss, norm] = ["loss", "grad_norm"].map(|key| difference(found, expected, key));
        println!("{name} on {ranks} ranks, step {}: the loss is off by {loss:.1e}, the norm by {norm:.1e}", done + 1);
        assert!(loss <= 1e-3 && norm <= if done < 3 { 1e-3 } else { 1e-2 });
    }
}

#[test]
#[ignore = "needs ../shared and the Hub"]
fn reference_run_of_minilm_on_two_and_three_ranks() {
    [2, 3].into_iter().for_each(|ranks| follow_reference("all-MiniLM-L6-v2.json", ranks));
}

#[test]
#[ignore = "needs ../shared and the Hub"]
fn reference_run_of_flan_t5_on_two_ranks() {
    follow_reference("flan-t5-small.json", 2);
}
