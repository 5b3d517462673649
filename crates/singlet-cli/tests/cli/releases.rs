//! What a release saved still predicts and resumes.
//!
//! `release-1` has a run of each family, as the first release left it after three steps, and that release's own answers
//! and losses after six. These files must never be written anew.

use serde_json::{Map, Value};

use super::{Sandbox, assert_near};

fn runs(sandbox: &Sandbox) -> Map<String, Value> {
    serde_json::from_slice(&sandbox.read("answers.json")).unwrap()
}

#[test]
fn the_first_releases_models_and_adapters_give_its_answers() {
    let sandbox = Sandbox::with_first_release();
    for (name, run) in runs(&sandbox) {
        let adapter = name.ends_with("-lora").then(|| format!("{name}/adapter"));
        for model in adapter.into_iter().chain([name]) {
            let output = sandbox.json(&format!("predict --model {model} --data rows.csv"));
            for (row, prediction) in output["predictions"].as_array().unwrap().iter().enumerate() {
                assert_eq!(prediction["text"], run["texts"][row], "{model}");
                assert_near(&prediction["score"], &run["scores"][row], 1e-5);
            }
        }
    }
}

#[test]
fn a_first_release_classifier_ignores_the_problem_type_that_it_inherited() {
    let sandbox = Sandbox::with_first_release();
    let mut config: Value = serde_json::from_slice(&sandbox.read("bert/config.json")).unwrap();
    for problem_type in ["regression", "multi_label_classification"] {
        config["problem_type"] = problem_type.into();
        sandbox.write("bert/config.json", config.to_string());
        let output = sandbox.json("predict --model bert --data rows.csv");
        assert_near(&output["predictions"][0]["score"], &runs(&sandbox)["bert"]["scores"][0], 1e-5);
    }
}

/// Their rates, the order of their labels, their heads and their tokens are not what a new run would get.
#[test]
fn the_first_releases_runs_go_on_as_they_began() {
    let sandbox = Sandbox::with_first_release();
    for (name, run) in runs(&sandbox) {
        let flags = run["flags"].as_str().unwrap();
        let train = format!("train {flags} --data rows.csv --eval rows.csv --batch-size 2 --out {name} --resume");
        sandbox.fails(2, &format!("{train} --steps 6 --lr 1e-4"), "the learning rate: 0.001 in the checkpoint");
        // The second goes on from a checkpoint of today's.
        sandbox.run(&format!("{train} --steps 4")).success();
        let summary = sandbox.json(&format!("{train} --steps 6"));
        for key in ["loss", "eval_loss"] {
            assert_near(&summary[key], &run[key], 1e-5);
        }
    }
}
