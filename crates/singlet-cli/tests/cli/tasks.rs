//! Regression, several labels a row, the metrics, and what `train` says of its data and its result.

use serde_json::{Value, json};

use super::{Sandbox, assert_near, stdout};

/// A file in which each of the `targets` has a word of its own.
fn with_targets(sandbox: &Sandbox, targets: &[&str]) {
    let rows = targets.iter().enumerate().map(|(row, target)| format!("word{row},\"{target}\"\n"));
    sandbox.write("rows.csv", "text,target\n".to_owned() + &rows.collect::<String>());
}

fn labels(sandbox: &Sandbox, model: &str) -> Vec<String> {
    let output = sandbox.json(&format!("predict --model {model} hi"));
    let probabilities = output["predictions"][0]["probabilities"].as_object().unwrap();
    assert_near(&json!(probabilities.values().filter_map(Value::as_f64).sum::<f64>()), &json!(1), 1e-5);
    probabilities.keys().cloned().collect()
}

#[test]
fn a_regression_learns_numbers_of_any_size() {
    let sandbox = Sandbox::new();
    with_targets(&sandbox, &["150000", "420000.5", "-80000", "260000"]);
    let summary =
        sandbox.json("train --task regression --data rows.csv --eval rows.csv --steps 150 --dropout 0 --out model");
    assert!(summary["mae"].as_f64() < Some(3000.0) && summary["pearson"].as_f64() > Some(0.999), "{summary}");
    assert_eq!((&summary["accuracy"], &summary["f1"]), (&Value::Null, &Value::Null));
    assert_eq!(sandbox.json("eval --model model --data rows.csv")["eval_loss"], summary["eval_loss"]);
    let number = stdout(&sandbox.run("predict --model model word1").success());
    assert_near(&number.trim().parse().unwrap(), &json!(420_000), 0.02);

    with_targets(&sandbox, &["1", "2,5"]);
    sandbox.fails(2, "train --task regression --data rows.csv", "line 3: `2,5` is not a number");
}

#[test]
fn a_row_can_have_several_labels_or_none() {
    let sandbox = Sandbox::new();
    with_targets(&sandbox, &["b, a", "", "['c']", "a"]);
    let summary = sandbox.json("train --task multi-label --data rows.csv --eval rows.csv --steps 100 --out model");
    assert_eq!([&summary["accuracy"], &summary["f1"], &summary["micro_f1"]], [1.0; 3]);
    sandbox.run("predict --model model --data rows.csv").success().stdout("a,b\n\nc\na\n");
    assert_eq!(sandbox.json("eval --model model --data rows.csv")["examples"], 4);

    for flags in [["[0, 1, 1]", "[1, 0, 0]"], ["[0.0, 1.0]", "[1.0, 0.0]"]] {
        with_targets(&sandbox, &flags);
        sandbox.fails(2, "train --task multi-label --data rows.csv", "zeros and ones");
    }
}

#[test]
fn targets_that_look_like_another_task_get_a_warning() {
    let sandbox = Sandbox::new();
    for (targets, warning) in [
        (&["0.5", "3.25", "1"][..], "--task regression"),
        (&["a,b", "a", "c"], "--task multi-label"),
        (&["1", "1.0", "2"], "`1` and `1.0` are the same number"),
    ] {
        with_targets(&sandbox, targets);
        assert!(sandbox.says("train --data rows.csv --steps 1").contains(warning), "{warning}");
    }
    with_targets(&sandbox, &["0", "1", "2"]);
    assert!(!sandbox.says("train --data rows.csv --steps 1").contains("--task"));
}

#[test]
fn numbers_are_in_their_order_and_new_labels_come_last() {
    let sandbox = Sandbox::new();
    with_targets(&sandbox, &["10", "9", "-1"]);
    sandbox.run("train --data rows.csv --out first").success();
    assert_eq!(labels(&sandbox, "first"), ["-1", "9", "10"]);
    sandbox.run("train --model first --data animals.csv --out second").success();
    assert_eq!(labels(&sandbox, "second"), ["-1", "9", "10", "cat", "dog"]);
}

#[test]
fn each_class_has_its_row_in_the_table() {
    let sandbox = Sandbox::with_model();
    sandbox.write("test.csv", "text,target\nit purrs,cat\nit barks,cat\nit barks and runs,dog\n");
    let eval = "eval --model model --data test.csv --batch-size 2";
    let scores = sandbox.json(eval);
    assert_eq!(
        scores["classes"][0],
        json!({"label": "cat", "precision": 1.0, "recall": 0.5, "f1": 2.0 / 3.0, "support": 2})
    );
    assert_eq!(scores["f1"], 2.0 / 3.0);
    assert!(stdout(&sandbox.run(eval)).ends_with("    0.500   1.000   0.667        1  dog\n"));
    assert!(sandbox.says(eval).lines().any(|line| line.starts_with("evaluated 2/3") && line.ends_with("left")));
}

#[test]
fn a_share_of_the_data_can_be_held_out() {
    let sandbox = Sandbox::new();
    let run = sandbox.run("train --eval-split 0.1 --steps 1 --json").success();
    let summary: Value = serde_json::from_str(&stdout(&run)).unwrap();
    let supports = summary["classes"].as_array().unwrap().iter().map(|class| class["support"].as_u64().unwrap());
    assert!(supports.clone().sum::<u64>() == 60 && supports.min() > Some(0), "{summary}");
    assert!(super::stderr(&run).contains("on 540 examples"));
    sandbox.fails(2, "train --eval-split 1", "between 0 and 1");
    sandbox.fails(2, "train --data animals.csv --eval-split 0.9", "leaves none");
}

#[test]
fn a_model_that_learnt_nothing_or_is_not_saved_is_pointed_out() {
    let sandbox = Sandbox::new();
    sandbox.write("same.csv", "text,target\nit,cat\nit,dog\n");
    for flags in ["--eval same.csv", ""] {
        let said = sandbox.says(&format!("train --data same.csv --steps 20 {flags}"));
        assert!(
            said.contains("no better than always answering the commonest label") && said.contains("discarded"),
            "{said}"
        );
    }
    assert!(!sandbox.says("train --data animals.csv --eval animals.csv --steps 20 --out model").contains("warning"));
}

#[test]
fn each_family_and_lora_have_their_own_rate_and_no_other_default() {
    let sandbox = Sandbox::with_first_release();
    for (flags, rate) in
        [("bert", 1e-4), ("t5", 3e-4), ("llama", 5e-5), ("bert --lora 1", 5e-4), ("llama --lr 0.1", 0.1)]
    {
        let recipe = &sandbox.json(&format!("train --data rows.csv --steps 1 --model base/{flags}"))["recipe"];
        assert_eq!(
            (&recipe["learning_rate"], &recipe["schedule"], &recipe["clip"]),
            (&json!(rate), &json!("constant"), &Value::Null)
        );
    }
}
