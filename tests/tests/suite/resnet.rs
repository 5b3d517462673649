//! ResNet against `transformers`, in both layouts: a tiny one with made-up weights, and ResNet-50.

use std::fs;

use serde_json::json;
use singlet::nn::Module;
use singlet::{Device, Tensor, no_grad, safetensors};
use singlet_models::ResNet;
use singlet_tests::{assert_near, sample};
use tempfile::TempDir;

/// What one forward pass in evaluation, and then one forward and backward pass in training, give.
struct Outcome {
    evaluation_logits: Tensor,
    training_logits: Tensor,
    loss: f64,
    gradient_norm: f64,
}

fn run(network: &ResNet, images: &Tensor, labels: &Tensor, channels_last: bool) -> singlet::Result<Outcome> {
    let images = if channels_last { images.channels_last()? } else { images.clone() };
    assert_eq!(images.is_channels_last(), channels_last);
    network.set_training(false);
    let evaluation_logits = no_grad(|| network.forward(&images))?;
    network.set_training(true);
    let training_logits = network.forward(&images)?;
    let loss = training_logits.cross_entropy(labels)?;
    let gradient_norm = loss.backward()?.norm()?.item()?;
    Ok(Outcome { evaluation_logits, training_logits, loss: loss.item()?, gradient_norm })
}

/// A stem and two bottleneck blocks. The first keeps its input's shape, and the second halves and widens it.
fn tiny() -> TempDir {
    let block = |stage, unit| format!("encoder.stages.{stage}.layers.0.{unit}");
    let units = [
        ("embedder.embedder".into(), [8, 3, 7, 7]),
        (block(0, "layer.0"), [2, 8, 1, 1]),
        (block(0, "layer.1"), [2, 2, 3, 3]),
        (block(0, "layer.2"), [8, 2, 1, 1]),
        (block(1, "shortcut"), [16, 8, 1, 1]),
        (block(1, "layer.0"), [4, 8, 1, 1]),
        (block(1, "layer.1"), [4, 4, 3, 3]),
        (block(1, "layer.2"), [16, 4, 1, 1]),
    ];
    let mut shapes = vec![("classifier.1.weight".to_owned(), vec![2, 16]), ("classifier.1.bias".into(), vec![2])];
    for (unit, shape) in units {
        shapes.push((format!("resnet.{unit}.convolution.weight"), shape.into()));
        let parts = ["weight", "bias", "running_mean", "running_var"];
        shapes.extend(parts.map(|part| (format!("resnet.{unit}.normalization.{part}"), vec![shape[0]])));
    }
    let (folder, cpu) = (tempfile::tempdir().unwrap(), Device::cpu());
    let weights = shapes.iter().zip(1..).map(|((name, shape), seed)| {
        (name, sample(shape, seed, &cpu).add(if name.ends_with("var") { 4.0 } else { 0.0 }).unwrap())
    });
    safetensors::save(folder.path().join("model.safetensors"), weights).unwrap();
    let config = json!({"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]});
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    folder
}

fn check_tiny(device: &Device) -> singlet::Result<()> {
    let folder = tiny();
    let (images, labels) = (sample(&[2, 3, 18, 15], 99, device), Tensor::from_slice(&[0, 1], &[2], device)?);
    let logits = |values: [f32; 4]| Tensor::from_slice(&values, &[2, 2], &Device::cpu());
    for channels_last in [false, true] {
        let found = run(&ResNet::load(folder.path(), device).unwrap(), &images, &labels, channels_last)?;
        assert_near(&found.evaluation_logits, &logits([0.0384, -1.57625, 0.53769, -2.14979])?, 1e-4, "evaluation");
        assert_near(&found.training_logits, &logits([-0.3206, 1.15834, 0.45807, 0.40067])?, 1e-4, "training");
        assert!((found.gradient_norm / 5.311435 - 1.0).abs() < 1e-4, "{}", found.gradient_norm);
    }
    Ok(())
}

#[test]
fn a_tiny_resnet_gives_the_values_of_transformers_in_both_layouts() -> singlet::Result<()> {
    check_tiny(&Device::cpu())
}

mod long {
    #[test]
    #[ignore = "compiles many shaders"]
    fn a_tiny_resnet_gives_them_on_the_device() -> singlet::Result<()> {
        super::check_tiny(&crate::device())
    }
}

mod reference {
    use singlet::Fallback;

    use super::*;
    use crate::reference::{record, shared};

    #[test]
    #[ignore = "needs ../shared and the Hub"]
    fn whole_pass_of_resnet_50_in_both_layouts() -> singlet::Result<()> {
        let (record, device) = (record("resnet-50.json"), singlet_tests::options().fallback(Fallback::Deny).open()?);
        let tensors = safetensors::Reader::open(shared("runs/resnet-50.safetensors"))?;
        let (images, labels) = (tensors.read("pixel_values", &device)?, tensors.read("labels", &device)?);
        let distance = |found: &Tensor, name| {
            let cpu = Device::cpu();
            found.to_device(&cpu)?.sub(tensors.read(name, &cpu)?)?.abs()?.amax(.., false)?.item::<f64>()
        };
        let relative = |found: f64, key| (found / record["f64"][key].as_f64().unwrap() - 1.0).abs();
        for channels_last in [false, true] {
            let network = ResNet::load(record["model"].as_str().unwrap(), &device).unwrap();
            assert_eq!(record["parameters"], network.parameters().iter().map(|one| one.value().len()).sum::<usize>());
            let found = run(&network, &images, &labels, channels_last)?;
            let errors = [
                ("evaluation logits", distance(&found.evaluation_logits, "eval_logits_f64")?, 1e-3),
                ("training logits", distance(&found.training_logits, "train_logits_f64")?, 1e-2),
                ("loss", relative(found.loss, "loss"), 1e-3),
                ("gradient norm", relative(found.gradient_norm, "grad_norm"), 1e-2),
            ];
            println!("channels last: {channels_last}: {errors:?}");
            assert!(errors.iter().all(|(_, error, limit)| error <= limit));
        }
        Ok(())
    }
}
