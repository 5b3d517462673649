//! Fine-tuning Flan-T5, SmolLM2 and three encoders against PyTorch's recorded runs. These tests download the models, and need `../shared`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;
use singlet::nn::Module;
use singlet::{DType, Device, Fallback, Precision, Report, Support};
use singlet_models::data::{self, Columns, Example};
use singlet_models::{Decoding, Destination, Model, Span, Step, Task, Trainer};

/// A recorded run, and its model on the device under test.
struct Reference {
    record: Value,
    device: Device,
    model: Model,
}

pub fn shared(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared").join(file)
}

pub fn examples(file: &str) -> Vec<Example> {
    data::read(shared("data").join(file), &Columns::default()).unwrap()
}

pub fn record(name: &str) -> Value {
    let path = shared("runs").join(name);
    serde_json::from_slice(&std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))).unwrap()
}

/// As the recorded runs generate: greedily, and at most 20 tokens.
fn decoding() -> Decoding {
    let mut decoding = Decoding::default();
    decoding.max_new_tokens = Some(20);
    decoding
}

impl Reference {
    fn load(name: &str) -> Self {
        Self::load_in(Precision::F32, name)
    }

    fn load_in(precision: Precision, name: &str) -> Self {
        let record = record(name);
        let fallback = if precision == Precision::F64 { Fallback::Allow } else { Fallback::Deny };
        let device = singlet_tests::options().fallback(fallback).open().unwrap();
        let training = examples(record["recipe"]["train_file"].as_str().unwrap());
        let mut model = Model::load_for(record["model"].as_str().unwrap(), &training, &device).unwrap();
        model.set_precision(precision).unwrap();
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

        let mut examples = examples(recorded["train_file"].as_str().unwrap());
        if self.model.task() == Task::Causal {
            examples.iter_mut().for_each(|example| example.target = None);
        }
        let mut trainer = Trainer::new(&self.model, &examples, None, recipe).unwrap();
        while let Some(step) = trainer.step().unwrap() {
            println!("step {}: loss {:.6}, gradient norm {:.6}", step.number, step.loss, step.grad_norm);
            if let Some(expected) = self.record["steps"].get(step.number - 1) {
                assert_matches(&step, expected, self.model.precision());
            }
        }
        let summary = trainer.finish().unwrap();
        assert_eq!(summary.steps, count);
        let unused = self.record["parameters_with_grad_none"].as_array().cloned().unwrap_or_default();
        assert_eq!(unused, summary.parameters_without_gradient);
        if self.model.precision() != Precision::F64 {
            self.assert_ran_on_the_device_without_fp64();
        }
    }

    /// The share of the work in matrix products whose operands were of `dtype`.
    fn share_of_products(&self, dtype: DType) -> f64 {
        let flops = self.device.report().matmul_flops;
        flops[&dtype] as f64 / flops.values().sum::<u64>() as f64
    }

    fn assert_ran_on_the_device_without_fp64(&self) {
        let report = self.device.report();
        assert!(report.dispatches > 0 && report.fallbacks.is_empty() && report.fp64_pipelines == 0, "{report}");
    }
}

fn assert_matches(step: &Step, expected: &Value, precision: Precision) {
    let (loss_tolerance, norm_tolerance) = match (precision.products().is_half(), step.number) {
        (false, ..=3) => (1e-3, 1e-3),
        (false, _) => (1e-3, 1e-2),
        (true, ..=3) => (3e-2, 5e-2),
        (true, _) => (3e-2, f64::INFINITY),
    };
    for (key, found, tolerance) in [("loss", step.loss, loss_tolerance), ("grad_norm", step.grad_norm, norm_tolerance)]
    {
        let expected = expected[key].as_f64().unwrap();
        let difference = (found / expected - 1.0).abs();
        println!("step {}: {key} differs from PyTorch's by {difference:.1e}", step.number);
        assert!(difference <= tolerance, "step {}: {key} is {found}, not {expected}", step.number);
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
    let reference = Reference::load("flan-t5-small.json");
    reference.train(10);
    // Weights, gradients and Adam's two moments, of four bytes each.
    let needed = 16 * reference.record["parameters"].as_u64().unwrap();
    let ratio = reference.device.report().peak_bytes as f64 / needed as f64;
    println!("peak memory: {ratio:.3} times the weights, gradients and state");
    assert!(ratio <= 1.25);
}

#[test]
#[ignore = "needs ../shared and the Hub"]
fn whole_ten_steps_in_bf16() {
    let reference = Reference::load_in(Precision::BF16, "flan-t5-small.json");
    reference.train(10);
    assert!(reference.share_of_products(DType::BF16) > 0.9);
}

#[test]
#[ignore = "needs ../shared and the Hub"]
fn whole_ten_steps_in_f16() {
    let reference = Reference::load_in(Precision::F16, "flan-t5-small.json");
    reference.train(10);
    // The last projection of each feed-forward block stays in f32.
    assert!(reference.share_of_products(DType::F16) > 0.75);
}

#[test]
#[ignore = "needs ../shared and the Hub"]
fn whole_ten_steps_in_f64() {
    let reference = Reference::load_in(Precision::F64, "flan-t5-small.json");
    reference.train(10);
    let report = reference.device.report();
    if reference.device.adapter().is_some_and(|adapter| adapter.support(DType::F64) == Support::Cpu) {
        // A warning is given for each reason, so one reason is one warning.
        let reasons: BTreeSet<&String> = report.fallbacks.iter().map(|fallback| &fallback.reason).collect();
        assert!(reasons.len() == 1 && report.fp64_pipelines == 0, "{report}");
    }
    assert!(report.matmul_flops.keys().all(|&dtype| dtype == DType::F64), "{report}");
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

/// The losses of Flan-T5 with dropout on, and the model and its device's report afterwards.
fn fine_tune(steps: usize, change: impl FnOnce(&mut Model)) -> (Vec<f64>, Model, Report) {
    let Reference { device, mut model, .. } = Reference::load("flan-t5-small.json");
    change(&mut model);
    let mut recipe = model.recipe();
    recipe.length = Span::Steps(steps);
    let mut trainer = Trainer::new(&model, &examples("banking8-train.csv"), None, recipe).unwrap();
    let losses = std::iter::from_fn(|| trainer.step().unwrap()).map(|step| step.loss).collect();
    drop(trainer);
    (losses, model, device.report())
}

#[test]
#[ignore = "needs ../shared and the Hub"]
fn whole_steps_with_recomputation_keep_half_the_activations() {
    let [(plain, _, kept), (recomputed, _, report)] =
        [false, true].map(|recomputes| fine_tune(3, |model| model.set_recompute(recomputes).unwrap()));
    assert_eq!(recomputed, plain);
    assert!(2 * report.peak_activation_bytes <= kept.peak_activation_bytes && report.peak_bytes < kept.peak_bytes);
}

#[test]
#[ignore = "needs ../shared and the Hub"]
fn whole_two_epochs_of_lora_learn_the_task_in_half_the_memory() {
    if crate::device().name().contains("SwiftShader") {
        return singlet_tests::skip("two epochs of Flan-T5, which take too long here");
    }
    let (_, model, report) = fine_tune(150, |model| model.add_lora(8).unwrap());
    // Three steps of a full fine-tune take no more memory than two epochs would.
    assert!(2 * report.peak_bytes < fine_tune(3, |_| ()).2.peak_bytes, "{report}");
    let accuracy = model.evaluate(&examples("banking8-test.csv"), &decoding()).unwrap().accuracy;
    assert!(accuracy >= Some(0.88), "{accuracy:?}");
}

/// Every recorded step of an encoder's run, in f32 and in bf16.
fn train_encoder(name: &str) {
    for precision in [Precision::F32, Precision::BF16] {
        let reference = Reference::load_in(precision, name);
        let sizes = reference.model.named_parameters().into_iter().map(|(_, weight)| weight.value().len());
        assert_eq!(reference.record["parameters"], sizes.sum::<usize>());
        reference.train(reference.record["steps"].as_array().unwrap().len());
        let share = reference.share_of_products(precision.products());
        println!("{:.1}% of the products were in {precision}", 100.0 * share);
        assert!(share > 0.9);
    }
}

#[test]
#[ignore = "needs ../shared and the Hub"]
fn whole_run_of_english_minilm() {
    train_encoder("all-MiniLM-L6-v2.json");
}

#[test]
#[ignore = "needs ../shared and the Hub"]
fn whole_run_of_multilingual_minilm() {
    train_encoder("paraphrase-multilingual-MiniLM-L12-v2.json");
}

#[test]
#[ignore = "needs ../shared and the Hub"]
fn whole_run_of_xlm_roberta() {
    train_encoder("xlm-roberta-base.json");
}

#[test]
#[ignore = "needs ../shared and the Hub"]
fn whole_run_of_smollm2() {
    let reference = Reference::load("SmolLM2-135M-Instruct.json");
    assert_eq!(reference.record["parameters"], reference.model.parameter_count());
    reference.train(5);
    drop(reference);
    // The weights start as bf16 values, so autocast rounds most of the first updates away, as it does in PyTorch.
    Reference::load_in(Precision::BF16, "SmolLM2-135M-Instruct.json").train(1);
}
