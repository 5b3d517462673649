//! Fine-tuning Flan-T5 against PyTorch's recorded runs. These tests download the model, and need `../shared`.

use std::path::{Path, PathBuf};

use serde_json::Value;
use singlet::{Device, Fallback};
use singlet_models::data::{self, Columns, Example};
use singlet_models::{Decoding, Destination, Model, Span, Step, Trainer};

/// A recorded run, and its model on the device under test.
struct Reference {
    record: Value,
    device: Device,
    model: Model,
}

fn shared(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared").join(file)
}

fn examples(file: &str) -> Vec<Example> {
    data::read(shared("data").join(file), &Columns::default()).unwrap()
}

/// As the recorded runs generate: greedily, and at most 20 tokens.
fn decoding() -> Decoding {
    let mut decoding = Decoding::default();
    decoding.max_new_tokens = Some(20);
    decoding
}

impl Reference {
    fn load(name: &str) -> Self {
        let path = shared("runs").join(name);
        let record = std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let record: Value = serde_json::from_slice(&record).unwrap();
        let device = singlet_tests::options().fallback(Fallback::Deny).open().unwrap();
        let model = Model::load(record["model"].as_str().unwrap(), &device).unwrap();
        Self { record, device, model }
    }

    /// Follows the recipe for `count` steps, and compares those that were recorded.
    fn train(&self, count: usize) {
        let recorded = &self.record["recipe"];
        let mut recipe = self.model.recipe();
        recipe.length = Span::Steps(count);
        recipe.batch_size = recorded["batch_size"].as_u64().unwrap() as usize;
        recipe.learning_rate = recorded["optimizer"]["lr"].as_f64().unwrap();
        recipe.dropout = recorded["dropout"].as_f64().unwrap();
        recipe.shuffle = false;

        let examples = examples(recorded["train_file"].as_str().unwrap());
        let mut trainer = Trainer::new(&self.model, &examples, None, recipe).unwrap();
        while let Some(step) = trainer.step().unwrap() {
            println!("step {}: loss {:.6}, gradient norm {:.6}", step.number, step.loss, step.grad_norm);
            if let Some(expected) = self.record["steps"].get(step.number - 1) {
                assert_matches(&step, expected);
            }
        }
        let summary = trainer.finish().unwrap();
        assert_eq!((summary.steps, summary.parameters_without_gradient), (count, Vec::new()));
        self.assert_ran_on_the_device_without_fp64();
    }

    fn assert_ran_on_the_device_without_fp64(&self) {
        let report = self.device.report();
        assert!(report.dispatches > 0 && report.fallbacks.is_empty() && report.fp64_pipelines == 0, "{report}");
    }
}

fn assert_matches(step: &Step, expected: &Value) {
    let norm_tolerance = if step.number <= 3 { 1e-3 } else { 1e-2 };
    for (key, found, tolerance) in [("loss", step.loss, 1e-3), ("grad_norm", step.grad_norm, norm_tolerance)] {
        let expected = expected[key].as_f64().unwrap();
        assert!((found / expected - 1.0).abs() <= tolerance, "step {}: {key} is {found}, not {expected}", step.number);
    }
}

#[test]
#[ignore = "needs ../shared and the Hub"]
fn first_steps_of_flan_t5() {
    let reference = Reference::load("flan-t5-small.json");
    let sizes = reference.model.named_parameters().into_iter().map(|(_, weight)| weight.value().len());
    assert_eq!(reference.record["parameters"], sizes.sum::<usize>());
    reference.train(2);
}

#[test]
#[ignore = "needs ../shared and the Hub"]
fn whole_ten_steps_of_flan_t5() {
    Reference::load("flan-t5-small.json").train(10);
}

#[test]
#[ignore = "needs ../shared and the Hub"]
fn whole_run_on_long_inputs() {
    Reference::load("flan-t5-small-long.json").train(2);
}

#[test]
#[ignore = "needs ../shared and the Hub"]
fn whole_greedy_outputs_before_training() {
    let reference = Reference::load("flan-t5-small.json");
    let recorded = reference.record["generations_before_training"].as_array().unwrap();
    let texts: Vec<Example> = recorded.iter().map(|row| Example::unlabelled(row["text"].as_str().unwrap())).collect();
    let found: Vec<String> =
        reference.model.predict(&texts, &decoding()).unwrap().into_iter().map(|one| one.text).collect();
    assert_eq!(found, recorded.iter().map(|row| row["output"].as_str().unwrap()).collect::<Vec<_>>());
    reference.assert_ran_on_the_device_without_fp64();
}

#[test]
#[ignore = "needs ../shared and the Hub"]
fn whole_sixty_steps_learn_the_task() {
    if crate::device().name().contains("SwiftShader") {
        return singlet_tests::skip("sixty steps of Flan-T5, which take too long here");
    }
    let reference = Reference::load("flan-t5-small.json");
    reference.train(60);
    let test = examples("banking8-test.csv");
    let answers = |model: &Model| -> Vec<String> {
        model.predict(&test, &decoding()).unwrap().into_iter().map(|prediction| prediction.text).collect()
    };
    let trained = answers(&reference.model);
    let right = trained.iter().zip(&test).filter(|(answer, example)| Some(*answer) == example.target.as_ref()).count();
    println!("exact match: {right} of {}", test.len());
    assert!(100 * right >= 88 * test.len());

    let folder = tempfile::tempdir().unwrap();
    reference.model.save(&Destination::new(folder.path()).unwrap()).unwrap();
    assert_eq!(answers(&Model::load(folder.path(), &reference.device).unwrap()), trained);
    reference.assert_ran_on_the_device_without_fp64();
}
