//! No work is lost, no file is destroyed, and no file takes over the terminal or the memory.

use super::{ANIMALS, Sandbox, stderr, stdout};

/// Short rows to train on, and evaluation rows of which one takes more memory than a step.
fn with_long_evaluation() -> (Sandbox, u64) {
    let sandbox = Sandbox::new();
    sandbox.write("long.csv", "text,target\n".to_owned() + &format!("{},cat\n", "it purrs ".repeat(250)).repeat(16));
    let peak = sandbox.json("train --data animals.csv --steps 2")["report"]["peak_bytes"].as_u64().unwrap();
    (sandbox, peak)
}

#[test]
fn an_evaluation_batch_shrinks_until_it_fits() {
    let (sandbox, peak) = with_long_evaluation();
    let train = "train --data animals.csv --eval long.csv --steps 2";
    let whole = sandbox.json(train);
    let limited = format!("{train} --memory-limit {}", (peak + whole["report"]["peak_bytes"].as_u64().unwrap()) / 3);
    assert!(sandbox.says(&limited).contains("do not fit in memory"));
    super::assert_near(&sandbox.json(&limited)["eval_loss"], &whole["eval_loss"], 1e-5);
}

#[test]
fn the_model_is_saved_before_an_evaluation_fails() {
    let (sandbox, peak) = with_long_evaluation();
    let train = "train --data animals.csv --eval long.csv --steps 2 --resume --out";
    for _ in 0..2 {
        sandbox.fails(
            1,
            &format!("{train} model --memory-limit {}", peak * 5 / 4),
            "the model has been saved in model",
        );
        sandbox.run("predict --model model hi").success();
    }
    assert_eq!(
        sandbox.json(&format!("{train} model"))["eval_loss"],
        sandbox.json(&format!("{train} whole"))["eval_loss"]
    );
}

#[test]
fn running_out_of_memory_names_what_would_help() {
    let (sandbox, peak) = with_long_evaluation();
    sandbox.run("train --data animals.csv --out model").success();
    let train = |data: &str, limit: u64| format!("train --model model --data {data} --memory-limit {limit}");
    let said = stderr(&sandbox.run(&train("animals.csv", peak / 2)).code(1));
    assert!(
        said.contains("MiB more; pass --lora 8") && !said.contains("smaller batch") && !said.contains("--batch"),
        "{said}"
    );
    sandbox.fails(1, &train("long.csv", 2 * peak), "try --batch-size 8 with --accumulate");
    sandbox.fails(1, &train("animals.csv", peak / 16), "the weights");
}

#[test]
fn weights_that_are_not_finite_are_never_saved() {
    let sandbox = Sandbox::with_first_release();
    let train = "train --data animals.csv --steps 1 --out model";
    sandbox.fails(2, &format!("{train} --lr 1e39"), "finite in f32");
    for flags in [
        "--optimizer sgd --lr 3e38",
        "--lr 1e30 --weight-decay 1e30",
        "--model base/bert --optimizer sgd --lr 1e38",
        "--lr 1e38 --eval animals.csv --save-every 1",
    ] {
        sandbox.fails(1, &format!("{train} {flags}"), "not finite");
        assert_eq!(sandbox.files("model"), [""; 0], "{flags}");
    }
}

#[test]
fn no_output_may_name_an_input_or_another_output() {
    let sandbox = Sandbox::with_model();
    let weights = sandbox.read("model/model.safetensors");
    sandbox.write("data/words.json", r#"[{"text": "a", "target": "x"}, {"text": "b", "target": "y"}]"#);
    #[cfg(unix)]
    std::fs::hard_link(sandbox.0.path().join("animals.csv"), sandbox.0.path().join("link.csv")).unwrap();
    let cases = [
        ("train --data animals.csv --profile ./animals.csv", "--profile would overwrite the data"),
        #[cfg(unix)]
        ("train --eval animals.csv --log link.csv", "--log would overwrite the data"),
        ("train --model model --log model/../model/model.safetensors", "--log would overwrite the model"),
        ("eval --model model --data animals.csv --profile animals.csv", "would overwrite the data"),
        ("predict --model model hi --profile model/words.json", "would overwrite the model"),
        ("predict --model model hi --profile model/checkpoint.singlet", "would overwrite the model"),
        ("train --data data/words.json --out data", "--out would overwrite the data"),
        ("train --log run.json --profile run.json", "would both write"),
        ("train --out new --log new/checkpoint.singlet", "would both write"),
    ];
    for (line, message) in cases {
        sandbox.fails(2, line, message);
    }
    assert!(sandbox.read("model/model.safetensors") == weights && sandbox.read("animals.csv") == ANIMALS.as_bytes());
    sandbox.run("train --model model --data animals.csv --out model --overwrite --log model/run.jsonl").success();
}

#[test]
fn overwriting_leaves_no_file_of_the_earlier_model() {
    let sandbox = Sandbox::with_first_release();
    sandbox.write(
        "base/llama/model.safetensors.index.json",
        r#"{"weight_map": {"a": "part-1.safetensors", "b": "notes.txt"}}"#,
    );
    for file in
        ["part-1.safetensors", "pytorch_model.bin", "tokenizer.model", "adapter/adapter_config.json", "notes.txt"]
    {
        sandbox.write(&format!("base/llama/{file}"), "");
    }
    sandbox.run("train --data animals.csv --out base/llama --overwrite").success();
    let left = ["checkpoint.singlet", "config.json", "model.safetensors", "notes.txt", "singlet.json", "words.json"];
    assert_eq!(sandbox.files("base/llama"), left);

    // With no model beside it, a file of such a name is the user's own.
    sandbox.write("mine/vocab.txt", "mine");
    sandbox.run("train --data animals.csv --out mine").success();
    assert_eq!(sandbox.read("mine/vocab.txt"), b"mine");
    sandbox.write("mine/chat_template.jinja", "mine");
    sandbox.run("train --data animals.csv --out mine --resume").success();
    assert_eq!(sandbox.read("mine/chat_template.jinja"), b"mine");
    sandbox.write("part/added_tokens.json", "{}");
    sandbox.fails(2, "train --data animals.csv --out part", "already holds a model (added_tokens.json)");
}

#[test]
fn text_from_files_reaches_the_terminal_escaped_and_short() {
    let sandbox = Sandbox::new();
    let hostile = format!("\u{1b}[2J\u{9b}1m\r{}", "x".repeat(5000));
    let row = |text: &str, target: &str| serde_json::json!({"text": text, "target": target}).to_string() + "\n";
    sandbox.write("rows.jsonl", row("a", &hostile) + &row("b", &hostile.to_uppercase()));
    sandbox.write("keys.jsonl", serde_json::json!({&hostile: 1}).to_string());
    sandbox.write("odd/config.json", serde_json::json!({"model_type": hostile}).to_string());
    sandbox.write("typed/config.json", serde_json::json!({"model_type": "t5", "d_model": hostile}).to_string());
    for line in [
        "train --data rows.jsonl --eval rows.jsonl",
        "train --data keys.jsonl",
        "train --model odd",
        "train --model typed",
    ] {
        let run = sandbox.run(line);
        let said = stderr(&run) + &stdout(&run);
        assert!(said.contains("[2J") && !said.contains(|c: char| c.is_control() && c != '\n'), "{line}: {said:?}");
        assert!(said.lines().all(|line| line.len() < 800), "{line}");
    }
}

#[test]
fn a_vocabulary_of_long_words_loads_and_labels_that_could_not_are_refused_at_once() {
    let sandbox = Sandbox::new();
    let word = |number: usize| format!("{}{number}", "x".repeat(1 << 20));
    sandbox.write(
        "long.csv",
        "text,target\n".to_owned() + &(0..34).map(|row| format!("{},{}\n", word(row), row % 2)).collect::<String>(),
    );
    sandbox.run("train --data long.csv --steps 1 --out model").success();
    sandbox.run("predict --model model hi").success();
    sandbox.fails(2, "train --data long.csv --text-column target --target-column text --out labels", "can be loaded");
}

#[test]
fn a_dry_run_says_so_and_gives_counts_but_no_model_and_no_verdict() {
    let sandbox = Sandbox::new();
    let said = sandbox.says("train --data animals.csv --steps 2 --out model --dry-run --plan-for a770");
    assert!(said.contains("its values mean nothing") && said.contains("schedule for a770"), "{said}");
    assert!(!sandbox.0.path().join("model").exists());

    let bench = sandbox.json("bench --problem gelu --seconds 0 --dry-run");
    assert_eq!(bench["dispatches_per_step"], 2);
    let check = sandbox.json("check --op add --dry-run");
    assert!(check["passed"] == 0 && check["failed"] == 0 && check["report"]["dispatches"] != 0, "{check}");
    sandbox.fails(2, "probe --plan-for a380", "a770, b580");
}
