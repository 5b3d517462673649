//! Runs that are stopped, killed, starved of disk, and resumed.

use std::fs;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::{ANIMALS, Sandbox, stderr};

/// A run that uses every part of a checkpoint.
const EVERYTHING: &str = "train --steps 90 --batch-size 4 --embedding-size 16 --hidden-size 16 --precision f16 \
                          --schedule cosine --warmup 5 --clip 1 --eval-every 20 --keep-best eval_loss --json";

impl Sandbox {
    /// Starts a command that writes `run.jsonl`, and returns once that has `steps` lines or the command has ended.
    fn start_and_await(&self, line: &str, steps: usize) -> Child {
        let mut command = self.command(line);
        // Tests that run under `nohup` would pass on its ignoring of SIGHUP, and then wait for ever.
        #[cfg(unix)]
        // SAFETY: `signal` is async-signal-safe, and the closure touches no memory.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(&mut command, || {
                libc::signal(libc::SIGHUP, libc::SIG_DFL);
                Ok(())
            });
        }
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let logged = || fs::read_to_string(self.0.path().join("run.jsonl")).unwrap_or_default().lines().count();
        while logged() < steps && child.try_wait().unwrap().is_none() {
            sleep(Duration::from_millis(1));
        }
        child
    }

    pub fn files(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.0.path().join(folder)).unwrap();
        let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The lines of a log without their timings.
    fn numbers(&self, file: &str) -> Vec<Value> {
        let mut log = self.log(file);
        log.iter_mut().for_each(|line| line["seconds"] = Value::Null);
        log
    }

    #[track_caller]
    fn assert_same_weights(&self, one: &str, other: &str) {
        let [one, other] = [one, other].map(|folder| self.read(&format!("{folder}/model.safetensors")));
        assert!(one == other, "the weights differ");
    }
}

#[test]
fn a_run_killed_at_twenty_moments_ends_with_the_same_bits() {
    let sandbox = Sandbox::new();
    let whole = sandbox.json(&format!("{EVERYTHING} --out whole --log whole.jsonl"));
    let line = format!("{EVERYTHING} --out killed --log run.jsonl --save-every 3 --resume");
    let mut state = 20_u32;
    for round in 0..20 {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let mut child = sandbox.start_and_await(&line, round * 4 + (state >> 30) as usize);
        sleep(Duration::from_micros(u64::from(state >> 8) % 8000));
        child.kill().unwrap();
        assert!(child.wait().unwrap().code().is_none_or(|code| code == 0), "round {round}");
    }
    // The second finds the run over, and changes nothing.
    for _ in 0..2 {
        let resumed = sandbox.json(&line);
        for key in ["steps", "loss", "eval_loss", "best_step", "skipped_steps"] {
            assert_eq!(resumed[key], whole[key], "{key}");
        }
        sandbox.assert_same_weights("killed", "whole");
        assert_eq!(sandbox.numbers("run.jsonl"), sandbox.numbers("whole.jsonl"));
    }
    let leftovers = sandbox.files("killed").into_iter().filter(|file| !sandbox.files("whole").contains(file));
    assert_eq!(leftovers.flat_map(|file| sandbox.read(&format!("killed/{file}"))).count(), 0);
}

#[cfg(unix)]
#[test]
fn a_signal_saves_and_a_second_run_is_kept_out() {
    for (signal, status) in [("INT", 130), ("TERM", 143), ("HUP", 129)] {
        let sandbox = Sandbox::new();
        let train = "train --data animals.csv --batch-size 3 --hidden-size 8 --embedding-size 8";
        let mut child = sandbox.start_and_await(&format!("{train} --steps 1000000 --out model --log run.jsonl"), 3);
        let intruder = sandbox.run(&format!("{train} --out model --overwrite"));
        std::process::Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(status));
        assert!(stderr(&intruder.code(2)).contains("another run is saving in model"));

        let done = sandbox.log("run.jsonl").len();
        let train = format!("{train} --steps {}", done + 2);
        let resumed = sandbox.run(&format!("{train} --out model --resume")).success();
        assert!(stderr(&resumed).contains(&format!("resuming after step {done} ")));
        sandbox.run(&format!("{train} --out whole")).success();
        sandbox.assert_same_weights("model", "whole");
    }
}

#[cfg(unix)]
#[test]
fn a_run_under_nohup_outlives_its_terminal() {
    let sandbox = Sandbox::new();
    let singlet = sandbox.command("train --data animals.csv --steps 300 --out model --log run.jsonl --device cpu");
    let script = r#"trap '' HUP; "$@" & until [ -s run.jsonl ]; do sleep 0.01; done; kill -HUP $!; wait $!"#;
    let mut shell = assert_cmd::Command::new("sh");
    shell.args(["-c", script, "sh"]).arg(singlet.get_program()).args(singlet.get_args()).current_dir(sandbox.0.path());
    shell.assert().success();
    assert_eq!(sandbox.log("run.jsonl").len(), 300);
}

#[test]
fn a_resumed_run_keeps_the_recipe_that_it_began_with() {
    let sandbox = Sandbox::new();
    let recipe = "--lr 0.02 --seed 3 --optimizer adam --clip 1 --batch-size 3 --warmup 1 --no-shuffle";
    let train = |flags: &str| sandbox.says(&format!("train --data animals.csv --resume {flags}"));
    train(&format!("{recipe} --steps 4 --out whole"));
    train(&format!("{recipe} --steps 2 --out paused"));
    let said = train("--steps 4 --out paused");
    assert!(
        said.contains("recipe: Adam, lr 0.02 (constant, after 1 steps of warm-up), weight decay 0, clip 1"),
        "{said}"
    );
    sandbox.assert_same_weights("paused", "whole");
}

#[test]
fn another_model_data_or_recipe_is_refused_by_name() {
    let sandbox = Sandbox::with_model();
    sandbox.run("train --data animals.csv --steps 1 --out other").success();
    let train = "train --model model --data animals.csv --steps 4 --out tuned --resume";
    assert!(stderr(&sandbox.run(train).success()).contains("no checkpoint in tuned, so the run starts afresh"));
    let checkpoint = sandbox.read("tuned/checkpoint.singlet");

    sandbox.write("edited.csv", ANIMALS.replace("naps", "nips"));
    for (flags, message) in [
        ("--lr 0.002", "the learning rate: 0.001 in the checkpoint, 0.002 now"),
        ("--seed 1 --clip 2", "the norm to clip at: none in the checkpoint, 2 now\n  the seed: 0"),
        ("--schedule linear", "the schedule: constant in the checkpoint, linear now"),
        ("--precision bf16", "the precision: f32 in the checkpoint, bf16 now"),
        ("--prefix it:", "the prefix"),
        ("--data edited.csv", "the training data: 4 rows"),
        ("--eval animals.csv", "the evaluation data: none"),
        ("--model other", "the model's files"),
        ("--steps 3", "it is from step 4, and this run has only 3"),
    ] {
        sandbox.fails(2, &format!("{train} {flags}"), message);
    }
    sandbox.fails(2, "train --data animals.csv --hidden-size 8 --out model --resume", "the model: classify with");
    assert!(sandbox.read("tuned/checkpoint.singlet") == checkpoint);

    sandbox.write("moved.tsv", ANIMALS.replace(',', "\t").replace('\n', "\r\n"));
    assert_eq!(sandbox.json(&format!("{train} --data moved.tsv --steps 6"))["steps"], 6);

    fs::remove_file(sandbox.0.path().join("tuned/checkpoint.singlet")).unwrap();
    sandbox.fails(2, train, "already holds a model");
    sandbox.write("paused/checkpoint.singlet", &checkpoint[..checkpoint.len() / 2]);
    sandbox.fails(2, "train --out paused", "already holds a checkpoint");
    sandbox.fails(2, "train --out paused --resume", "checkpoint.singlet: not a whole");
}

#[cfg(unix)]
#[test]
fn a_save_that_does_not_fit_keeps_the_previous_checkpoint() {
    let sandbox = Sandbox::with_model();
    let (files, checkpoint) = (sandbox.files("model"), sandbox.read("model/checkpoint.singlet"));
    let line = "train --data animals.csv --steps 24 --save-every 2 --out model --resume";
    let singlet = sandbox.command(line);
    let mut limited = assert_cmd::Command::new("sh");
    limited.args(["-c", r#"trap '' XFSZ; ulimit -f 64; exec "$@""#, "sh"]).arg(singlet.get_program());
    limited.args(singlet.get_args()).args(["--device", "cpu"]).current_dir(sandbox.0.path());
    let said = stderr(&limited.assert().code(1));
    assert!(said.contains("checkpoint.singlet: cannot be written") && said.contains("step 24/24"), "{said}");
    assert!(sandbox.files("model") == files && sandbox.read("model/checkpoint.singlet") == checkpoint);
    assert!(stderr(&sandbox.run(line).success()).contains("resuming after step 20 "));
}

#[test]
fn a_step_that_is_not_finite_reaches_no_checkpoint() {
    let sandbox = Sandbox::new();
    let train = "train --data animals.csv --lr 1e30 --save-every 1";
    sandbox.fails(1, &format!("{train} --steps 9 --out diverged"), "stopped at step 2");
    sandbox.run(&format!("{train} --steps 1 --out diverged --resume")).success();
    sandbox.run(&format!("{train} --steps 1 --out one")).success();
    sandbox.assert_same_weights("diverged", "one");
}

/// Each file is what the command below left after three steps, and must never be written anew.
#[test]
fn a_checkpoint_of_each_format_version_resumes() {
    let stored = [(include_bytes!("checkpoint-1.singlet"), 0.2791)];
    for (checkpoint, loss) in stored {
        let sandbox = Sandbox::new();
        sandbox.write("model/checkpoint.singlet", checkpoint);
        let summary = sandbox.json(
            "train --data animals.csv --eval animals.csv --embedding-size 4 --hidden-size 2 --lr 0.03 --dropout 0 \
             --precision f16 --steps 6 --out model --resume --log run.jsonl",
        );
        assert_eq!(sandbox.log("run.jsonl")[0]["step"], json!(4));
        assert!((summary["loss"].as_f64().unwrap() / loss - 1.0).abs() < 2e-3, "{summary}");
    }
}
