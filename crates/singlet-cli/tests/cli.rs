//! The `singlet` command as a user meets it, on a machine with no adapter and no network.

#[path = "cli/check.rs"]
mod check;
#[path = "cli/checkpoints.rs"]
mod checkpoints;
#[path = "cli/fine_tuning.rs"]
mod fine_tuning;
#[path = "cli/hub.rs"]
mod hub;
#[path = "cli/releases.rs"]
mod releases;
#[path = "cli/safety.rs"]
mod safety;
#[path = "cli/tasks.rs"]
mod tasks;

use std::fs;
use std::process::Stdio;

use assert_cmd::assert::{Assert, OutputAssertExt};
use serde_json::{Value, json};
use tempfile::TempDir;

const ANIMALS: &str = "text,target\nit purrs,cat\nit barks,dog\nit purrs and naps,cat\nit barks and runs,dog\n";

/// A folder to run commands in, which starts with `animals.csv`.
struct Sandbox(TempDir);

impl Sandbox {
    fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        sandbox.write("animals.csv", ANIMALS);
        sandbox
    }

    fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        let path = self.0.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.0.path().join(file)).unwrap()
    }

    fn log(&self, file: &str) -> Vec<Value> {
        serde_json::Deserializer::from_slice(&self.read(file)).into_iter().map(Result::unwrap).collect()
    }

    fn command(&self, line: &str) -> std::process::Command {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_singlet"));
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("SINGLET_")) {
            command.env_remove(name);
        }
        let no_driver = self.0.path().join("no-driver.json");
        command.env("WGPU_BACKEND", "vulkan").env("VK_DRIVER_FILES", &no_driver).env("VK_ICD_FILENAMES", &no_driver);
        command.env("HF_HUB_OFFLINE", "1").env("HF_HOME", self.0.path().join("hub")).env_remove("HF_HUB_CACHE");
        command.current_dir(self.0.path()).args(line.split_whitespace());
        command
    }

    fn run(&self, line: &str) -> Assert {
        self.command(line).assert()
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&stdout(&self.run(&format!("{line} --json")).success())).unwrap()
    }

    #[track_caller]
    fn fails(&self, status: i32, line: &str, message: &str) {
        let stderr = stderr(&self.run(line).code(status).stdout(""));
        assert!(stderr.contains(message), "`{line}` said: {stderr}");
    }

    /// What a command that succeeds says on stderr.
    #[track_caller]
    fn says(&self, line: &str) -> String {
        stderr(&self.run(line).success())
    }

    /// Starts with all that the first release saved, and the tiny models in `base` that it trained.
    fn with_first_release() -> Self {
        let sandbox = Self::new();
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/release-1");
        let mut folders = vec![root.clone()];
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                match path.is_dir() {
                    true => folders.push(path),
                    false => {
                        sandbox.write(path.strip_prefix(&root).unwrap().to_str().unwrap(), fs::read(&path).unwrap())
                    }
                }
            }
        }
        sandbox
    }

    fn with_model() -> Self {
        let sandbox = Self::new();
        sandbox.run("train --data animals.csv --steps 20 --out model").success();
        sandbox
    }
}

#[track_caller]
fn assert_near(found: &Value, expected: &Value, tolerance: f64) {
    let ratio = found.as_f64().unwrap() / expected.as_f64().unwrap();
    assert!((ratio - 1.0).abs() < tolerance, "{found} is not {expected}");
}

fn stdout(run: &Assert) -> String {
    String::from_utf8(run.get_output().stdout.clone()).unwrap()
}

fn stderr(run: &Assert) -> String {
    String::from_utf8(run.get_output().stderr.clone()).unwrap()
}

#[test]
fn completions_name_the_commands_and_their_flags() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = stdout(&sandbox.run(&format!("completions {shell}")).success());
        assert!(script.contains("predict") && script.contains("batch-size"), "{shell}");
    }
    sandbox.fails(2, "completions cmd", "bash");
}

#[test]
fn help_wraps_and_describes_every_flag() {
    for command in ["probe", "kernels", "check", "train", "eval", "predict", "bench"] {
        let help = stdout(&Sandbox::new().run(&format!("{command} --help")).success());
        assert!(help.lines().all(|line| line.chars().count() <= 100), "{help}");
        let flags = help.split("\n      --").skip(1);
        for (flag, text) in flags.map(|entry| entry.split_once("  ").unwrap_or((entry, ""))) {
            assert!(text.trim_start().starts_with(char::is_alphabetic), "{command} --{flag}");
        }
    }
}

#[test]
fn with_no_adapter_probe_succeeds_and_says_how_to_get_one() {
    let sandbox = Sandbox::new();
    let probe = sandbox.json("probe");
    assert_eq!((&probe["selected"], &probe["adapters"]), (&json!("cpu"), &json!([])));
    let text = stdout(&sandbox.run("probe").success());
    assert!(text.contains("adapter") && text.contains("lavapipe"), "{text}");
    sandbox.run("probe --require f16").code(1);
    sandbox.fails(1, "train --device gpu", "adapter");
}

#[test]
fn with_no_adapter_and_no_flags_train_learns_the_sample_and_says_why_it_uses_the_cpu() {
    let sandbox = Sandbox::new();
    let run = sandbox.run("train --out model --json").success();
    assert!(
        stderr(&run).lines().any(|line| line.starts_with("device") && line.contains("adapter")),
        "{}",
        stderr(&run)
    );
    let summary: Value = serde_json::from_str(&stdout(&run)).unwrap();
    assert!(summary["accuracy"].as_f64().unwrap() >= 0.88, "{summary}");
    assert_eq!((&summary["precision"], &summary["report"]["fallbacks"]), (&json!("f32"), &json!([])));

    sandbox.write("test.csv", include_str!("../../singlet-models/data/banking8-test.csv"));
    assert_eq!(sandbox.json("eval --model model --data test.csv")["accuracy"], summary["accuracy"]);
}

#[test]
fn the_log_has_each_step_and_its_evaluation() {
    let sandbox = Sandbox::new();
    let summary = sandbox.json(
        "train --data animals.csv --eval animals.csv --epochs=2 --batch_size=3 --eval_every epoch --schedule linear \
         --lr 0.004 --clip 1 --precision 32 --log run.jsonl",
    );
    let log = sandbox.log("run.jsonl");
    let column = |key: &str| log.iter().map(|line| line[key].as_f64()).collect::<Vec<_>>();
    assert_eq!(column("step"), [1.0, 2.0, 3.0, 4.0].map(Some));
    assert_eq!(column("lr"), [0.004, 0.003, 0.002, 0.001].map(Some));
    assert_eq!(column("eval_loss").iter().map(Option::is_some).collect::<Vec<_>>(), [false, true, false, true]);
    assert_eq!((&summary["loss"], &summary["eval_loss"]), (&log[3]["loss"], &log[3]["eval_loss"]));
    assert_eq!(sandbox.json("train --data animals.csv --steps 1")["accuracy"], Value::Null);
}

#[test]
fn every_training_flag_changes_the_run() {
    let sandbox = Sandbox::new();
    let loss = |flags: &str| {
        sandbox.json(&format!("train --data animals.csv --steps 3 --batch-size 1 {flags}"))["loss"].clone()
    };
    let plain = loss("");
    assert_eq!(plain, loss(""));
    let flags = "--seed=1 --no-shuffle --accumulate=2 --optimizer=sgd --optimizer=adam --weight-decay=0.5 --lr=0.01 \
                 --schedule=cosine --warmup=2 --clip=0.001 --dropout=0 --embedding-size=30 --hidden-size=16 \
                 --prefix=it: --max-length=1";
    for flag in flags.split_whitespace() {
        assert_ne!(plain, loss(flag), "{flag}");
    }
}

#[test]
fn each_precision_takes_effect_and_stays_near_f32() {
    let sandbox = Sandbox::new();
    let train = |precision: &str| format!("train --data animals.csv --steps 3 --precision {precision}");
    let full = sandbox.json(&train("f32"))["loss"].as_f64().unwrap();
    for (flag, name, products) in
        [("bf16-mixed", "bf16", "bf16"), ("16", "f16", "f16"), ("bf16-true", "bf16-true", "bf16"), ("64", "f64", "f64")]
    {
        let summary = sandbox.json(&train(flag));
        let (loss, flops) = (summary["loss"].as_f64().unwrap(), summary["report"]["matmul_flops"].as_object().unwrap());
        assert!(loss != full && (loss / full - 1.0).abs() < 0.03, "{flag}: {loss}, and {full} in f32");
        assert_eq!((&summary["precision"], flops.keys().collect()), (&json!(name), vec![&products.to_owned()]));
    }
    assert!(stderr(&sandbox.run(&train("bf16")).success()).contains("bf16 is emulated on this device"));
}

#[test]
fn an_overflow_in_f16_is_repeated_and_counted_until_no_scale_helps() {
    let sandbox = Sandbox::new();
    let train = "train --data animals.csv --batch-size 1 --steps 4 --precision f16";
    let summary = sandbox.json(&format!("{train} --log run.jsonl"));
    assert!(summary["skipped_steps"].as_u64() > Some(0), "{summary}");
    assert_eq!(sandbox.log("run.jsonl").iter().filter(|line| line["grad_norm"].is_f64()).count(), 4);
    sandbox.fails(1, &format!("{train} --lr 1e6"), "no scale helps");
}

#[test]
fn the_best_model_is_the_one_saved() {
    let sandbox = Sandbox::new();
    sandbox.write("swapped.csv", "text,target\nit purrs,dog\nit barks,cat\n");
    let summary = sandbox
        .json("train --data animals.csv --eval swapped.csv --steps 50 --keep-best eval_loss --patience 2 --out model");
    assert_eq!(summary["steps"], summary["best_step"].as_u64().unwrap() + 2);
    assert_eq!(sandbox.json("eval --model model --data swapped.csv")["eval_loss"], summary["eval_loss"]);
}

#[test]
fn predict_gives_one_line_for_each_text_from_any_source() {
    let sandbox = Sandbox::with_model();
    sandbox.run("predict --model model barks purrs").success().stdout("dog\ncat\n");
    sandbox.run("predict --model model --data animals.csv --batch-size 3").success().stdout("cat\ndog\ncat\ndog\n");

    let mut piped = assert_cmd::Command::from_std(sandbox.command("predict --model model --scores"));
    let text = stdout(&piped.write_stdin("it barks and runs\r\n\r\nit purrs").assert().success());
    let lines: Vec<(&str, &str)> = text.lines().map(|line| line.split_once('\t').unwrap()).collect();
    assert_eq!((lines.len(), lines[0].0, lines[2].0), (3, "dog", "cat"));
    assert!((0.5..=1.0).contains(&lines[0].1.parse::<f64>().unwrap()));
}

#[test]
fn a_prediction_with_a_line_break_stays_on_one_line() {
    let sandbox = Sandbox::new();
    sandbox.write("lines.csv", ANIMALS.replace("cat", "\"big\r\ncat\"").replace("dog", "a\tdog\u{2028}too"));
    sandbox.run("train --data lines.csv --steps 20 --out model").success();
    sandbox.run("predict --model model barks purrs").success().stdout("a dog too\nbig cat\n");
}

#[test]
fn a_pointer_generator_reads_features_from_a_file_or_after_a_tab() {
    let sandbox = Sandbox::new();
    sandbox.write("forms.tsv", "ev\tevler\tN;PL\nev\tevi\tN;ACC\ngöz\tgözler\tN;PL\ngo\u{308}z\tgözü\tN;ACC\n");
    let summary = sandbox.json(
        "train --model pointer-generator --data forms.tsv --eval forms.tsv --embedding-size 8 --hidden-size 16 \
         --epochs 80 --lr 0.02 --dropout 0 --out model",
    );
    assert_eq!(summary["accuracy"], 1.0);
    sandbox.run("predict --model model --data forms.tsv").success().stdout("evler\nevi\ngözler\ngözü\n");
    sandbox.command("predict --model model").arg("ev\tN;ACC").assert().success().stdout("evi\n");
    sandbox.fails(2, "predict --model model ev", "text 1 lacks features");
    sandbox.fails(2, "eval --model model --data animals.csv", "need features");
    sandbox.fails(2, "train --data forms.tsv --features-column 3", "reads no features");
    sandbox.fails(2, "train --data forms.tsv --pair-column 3", "reads single texts");
    assert!(stderr(&sandbox.run("train --data forms.tsv --steps 1").success()).contains("reads no features"));
}

#[test]
fn what_is_lost_is_counted_in_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.write("other.csv", "text,target\nit purrs,cat\n,cat\nit moos,cow\nit naps,Cat\n");
    let warnings = stderr(&sandbox.run("train --data animals.csv --eval other.csv --steps 1 --max-length 2").success());
    for warning in [
        "2 of 4 training texts were truncated to 2 tokens",
        "empty text or target: line 3",
        "not know: `Cat`, `cow`",
        "`Cat` and `cat` differ only in case",
    ] {
        assert!(warnings.contains(warning), "{warnings}");
    }
}

#[test]
fn bad_files_and_models_get_errors_that_name_the_cause() {
    let sandbox = Sandbox::with_model();
    sandbox.fails(2, "train --data gone.csv", "gone.csv: ");
    sandbox.fails(
        2,
        "train --data animals.csv --target-column label",
        "line 1: there is no column `label`, only `text`, `target`",
    );
    sandbox.fails(2, "train --model nobody/nothing", "`nobody/nothing`: there is no such folder, and no such model");
    sandbox.fails(2, "predict --model ./gone hi", "./gone: there is no such folder");
    sandbox.write("gpt/config.json", r#"{"model_type": "gpt2"}"#);
    sandbox.fails(2, "train --model gpt", "the architecture `gpt2` is not supported");

    let config = String::from_utf8(sandbox.read("model/config.json")).unwrap();
    sandbox.write("model/config.json", config.replace("128", "100"));
    sandbox.fails(
        2,
        "predict --model model hi",
        "`layers.0.up.weight` has the shape [128, 64], and the config asks for [100, 64]",
    );
    sandbox.write("model/model.safetensors", &sandbox.read("model/model.safetensors")[..5000]);
    sandbox.fails(2, "predict --model model hi", "model.safetensors: ");
}

#[test]
fn a_flag_that_cannot_take_effect_is_refused() {
    let sandbox = Sandbox::with_model();
    let cases = [
        ("train --precision f8", "f32"),
        ("train --task seq2seq", "is a model for --task classify"),
        ("train --model model --hidden-size 8", "cannot be used with"),
        ("train --max-target-length 8", "does not apply"),
        ("train --data animals.csv --patience 1", "need evaluation data"),
        ("train --keep-best rouge_l", "has no rouge_l"),
        ("train --text-column 1", "pass --data"),
        ("train --steps 0", "1 or more"),
        ("train --lr -1", "not negative"),
        ("train --dropout 1", "below 1"),
        ("train --device tpu", "tpu"),
        ("predict --model model --beams 2 hi", "generates no text"),
        ("kernels --op frobnicate", "frobnicate"),
        ("bench --problem gelu --seconds nan", "finite"),
    ];
    for (line, message) in cases {
        sandbox.fails(2, line, message);
    }
}

#[test]
fn a_flag_that_has_no_effect_gets_a_warning() {
    let sandbox = Sandbox::with_model();
    let train = "train --data animals.csv --eval animals.csv --steps 2 --overwrite --out other";
    assert!(!sandbox.says(train).contains("no effect"));
    let flags = "--disable=f64 --limits=default --fallback=deny --autotune=on --emit-shaders=shaders --save-every=3 \
                 --eval-every=3 --patience=1";
    let cases = flags.split(' ').map(|flag| (train, flag)).chain([("predict --model model hi", "--seed=1")]);
    for (command, flag) in cases {
        let said = sandbox.says(&format!("{command} {flag}"));
        assert!(said.contains(&format!("warning: {} has no effect", flag.split('=').next().unwrap())), "{said}");
    }
}

#[test]
fn nothing_is_overwritten_unasked_or_by_a_run_that_fails() {
    let sandbox = Sandbox::with_model();
    let weights = sandbox.read("model/model.safetensors");
    sandbox.fails(2, "train --out model", "already holds a model");
    sandbox.fails(2, "train --out animals.csv/model", "cannot write animals.csv/model");
    sandbox.fails(2, "train --data animals.csv --log ./animals.csv", "would overwrite the data");
    sandbox.fails(1, "train --data animals.csv --steps 9 --lr 1e30 --out model --overwrite", "not finite");
    assert_eq!((&sandbox.read("model/model.safetensors"), sandbox.read("animals.csv")), (&weights, ANIMALS.into()));

    sandbox.write("model/notes.txt", "mine");
    sandbox.run("train --data animals.csv --steps 1 --hidden-size 8 --out model --overwrite").success();
    assert!(sandbox.read("model/model.safetensors").len() < weights.len());
    assert_eq!(sandbox.read("model/notes.txt"), b"mine");
    sandbox.run("predict --model model hi").success();
}

#[cfg(not(feature = "mpi"))]
#[test]
fn without_mpi_several_ranks_are_refused() {
    let sandbox = Sandbox::new();
    let run = |ranks| sandbox.command("train --data animals.csv --steps 1").env("OMPI_COMM_WORLD_SIZE", ranks).assert();
    assert!(stderr(&run("2").code(2)).contains("built without MPI"));
    run("1").success();
}

#[test]
fn a_closed_pipe_is_no_error() {
    let sandbox = Sandbox::new();
    for line in ["probe", "kernels", "train --data animals.csv --steps 2"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status =
            sandbox.command(line).stdin(Stdio::null()).stderr(writer.try_clone().unwrap()).stdout(writer).status();
        assert_eq!(status.unwrap().code(), Some(0), "{line}");
    }
}

#[test]
fn bench_reports_the_device_and_the_layout_that_resnet_ran_in() {
    for (flags, layout) in [("--device cpu", "nchw"), ("--tensor_layout=nhwc", "nhwc")] {
        let line = format!("bench --mode=inference --problem=resnet50 --batch_size=1 --seconds 0 {flags}");
        let measured = Sandbox::new().json(&line);
        assert_eq!((&measured["device"], &measured["layout"]), (&json!("CPU"), &json!(layout)));
    }
}

#[test]
fn bench_runs_each_problem_in_each_mode() {
    let sandbox = Sandbox::new();
    for problem in ["matmul", "gelu", "tiny-mlp", "mlp", "lstm"] {
        let bench = |mode: &str| {
            sandbox.json(&format!("bench --problem {problem} --mode {mode} --batch_size=4 --problem_size=7 --tensor_layout=nhwc --seconds 0"))
        };
        let (training, inference) = (bench("training"), bench("inference"));
        assert_eq!(
            (&training["steps"], &training["problem_size"], &training["layout"]),
            (&json!(6), &json!(8), &json!("nhwc"))
        );
        assert!(training["bytes_per_step"].as_u64() > inference["bytes_per_step"].as_u64(), "{problem}");
    }
}
