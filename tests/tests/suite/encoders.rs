//! BERT and RoBERTa as classifiers, on tiny checkpoints with made-up weights.

use std::f64::consts::LN_2;
use std::fs;

use serde_json::{Map, Value, json};
use singlet::{DType, Device, Precision, Selection, safetensors};
use singlet_models::data::Example;
use singlet_models::{Companion, Decoding, Destination, Model, Span, Step, Trainer};
use singlet_tests::sample;
use tempfile::TempDir;

const WORDS: [&str; 10] = ["<s>", "<pad>", "</s>", "<unk>", "a", "b", "c", "d", "e", "f"];
const WIDTH: usize = 8;
const POSITIONS: usize = 12;
const POOLER: [&str; 2] = ["pooler.dense.weight", "pooler.dense.bias"];

/// An encoder of two layers. RoBERTa's weights are named as in a checkpoint that has a head.
fn tiny(family: &str) -> TempDir {
    let (prefix, token_types) = if family == "bert" { ("", 2) } else { ("roberta.", 1) };
    let mut shapes = Vec::new();
    for (kind, rows) in [("word", WORDS.len()), ("position", POSITIONS), ("token_type", token_types)] {
        shapes.push((format!("embeddings.{kind}_embeddings.weight"), vec![rows, WIDTH]));
    }
    let parts = "attention.self.query attention.self.key attention.self.value attention.output.dense \
                 attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm";
    let layers = (0..2).flat_map(|layer| parts.split(' ').map(move |part| format!("encoder.layer.{layer}.{part}")));
    for name in layers.chain(["embeddings.LayerNorm".into(), "pooler.dense".into()]) {
        let shape = if name.ends_with("Norm") { vec![WIDTH] } else { vec![WIDTH, WIDTH] };
        shapes.extend([(format!("{name}.weight"), shape), (format!("{name}.bias"), vec![WIDTH])]);
    }
    let (folder, cpu) = (tempfile::tempdir().unwrap(), Device::cpu());
    let weights = shapes.iter().zip(1..).map(|((name, shape), seed)| {
        let centre = if name.ends_with("Norm.weight") { 1.0 } else { 0.0 };
        (prefix.to_owned() + name, sample(shape, seed, &cpu).mul(0.5).unwrap().add(centre).unwrap())
    });
    safetensors::save(folder.path().join("model.safetensors"), weights).unwrap();

    let config = json!({
        "model_type": family, "vocab_size": WORDS.len(), "hidden_size": WIDTH, "intermediate_size": WIDTH,
        "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": POSITIONS, "pad_token_id": 1,
        "type_vocab_size": token_types, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0,
    });
    let vocabulary: Map<String, Value> =
        WORDS.iter().zip(0..).map(|(word, id)| (word.to_string(), id.into())).collect();
    let processor = if family == "bert" { "BertProcessing" } else { "RobertaProcessing" };
    let mut processor = json!({"type": processor, "cls": ["<s>", 0], "sep": ["</s>", 2]});
    if family != "bert" {
        (processor["trim_offsets"], processor["add_prefix_space"]) = (true.into(), false.into());
    }
    let tokenizer = json!({
        "pre_tokenizer": {"type": "WhitespaceSplit"}, "post_processor": processor,
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>"},
    });
    for (file, json) in [("config.json", config), ("tokenizer.json", tokenizer)] {
        fs::write(folder.path().join(file), json.to_string()).unwrap();
    }
    folder
}

/// The last is too long for either model, and has to be shortened.
fn pairs() -> Vec<Example> {
    let rows = [("a b c", "d", "yes"), ("e", "f a", "no"), ("b b d e f a c c d e", "c a f", "yes")];
    rows.map(|(text, pair, label)| Example::new(text, label).with_pair(pair)).into()
}

fn singles() -> Vec<Example> {
    pairs().into_iter().map(|example| Example::new(example.text, example.target.unwrap())).collect()
}

fn train(model: &Model, examples: &[Example]) -> Vec<Step> {
    let mut recipe = model.recipe();
    (recipe.length, recipe.shuffle, recipe.learning_rate) = (Span::Steps(3), false, 0.02);
    let mut trainer = Trainer::new(model, examples, None, recipe).unwrap();
    let steps = std::iter::from_fn(|| trainer.step().unwrap()).collect();
    assert_eq!(trainer.finish().unwrap().parameters_without_gradient, POOLER);
    steps
}

/// Each step's loss and gradient norm is what `transformers` and PyTorch's AdamW give.
#[test]
fn encoders_train_as_they_do_in_transformers() {
    let cases = [
        ("bert", pairs(), [LN_2, 1.191615, 0.615771, 1.002699, 0.526295, 1.195329]),
        ("roberta", pairs(), [LN_2, 0.886877, 0.640385, 0.691697, 0.582072, 1.268177]),
        ("xlm-roberta", singles(), [LN_2, 1.071804, 0.623461, 0.87969, 0.529875, 1.552022]),
    ];
    for (family, examples, expected) in cases {
        let model = Model::load_for(tiny(family).path(), &examples, &crate::device()).unwrap();
        let found: Vec<f64> = train(&model, &examples).iter().flat_map(|step| [step.loss, step.grad_norm]).collect();
        let is_near = found.iter().zip(expected).all(|(found, expected)| (found / expected - 1.0).abs() < 1e-4);
        assert!(is_near, "{family}: {found:?} is not {expected:?}");
    }
}

#[test]
fn bf16_takes_effect_and_every_weight_is_saved() {
    check_bf16(&singlet_tests::options().device(Selection::Cpu).open().unwrap());
}

/// The `device` must be new, since its products are counted.
fn check_bf16(device: &Device) {
    let (folder, saved) = (tiny("bert"), tempfile::tempdir().unwrap());
    let mut model = Model::load_for(folder.path(), &pairs(), device).unwrap();
    model.set_precision(Precision::BF16).unwrap();
    let loss = train(&model, &pairs())[2].loss;
    let flops = device.report().matmul_flops;
    assert!(10 * flops[&DType::BF16] > 9 * flops.values().sum::<u64>(), "{flops:?}");

    let exact = train(&Model::load_for(folder.path(), &pairs(), &Device::cpu()).unwrap(), &pairs())[2].loss;
    assert!(loss != exact && (loss / exact - 1.0).abs() < 3e-2, "{loss} against {exact}");

    model.save(&Destination::new(saved.path()).unwrap()).unwrap();
    let [before, after] = [folder, saved]
        .map(|folder| safetensors::load(folder.path().join("model.safetensors"), &Device::cpu()).unwrap());
    for (name, weight) in before {
        assert_ne!(weight.to_vec::<f32>().unwrap(), after[&name].to_vec::<f32>().unwrap(), "{name}");
    }
}

#[test]
fn a_saved_classifier_keeps_its_head_and_gains_new_labels() {
    let (folder, cpu) = (tempfile::tempdir().unwrap(), Device::cpu());
    let model = Model::load_for(tiny("roberta").path(), &pairs(), &cpu).unwrap();
    train(&model, &pairs());
    model.save(&Destination::new(folder.path()).unwrap()).unwrap();

    let predict = |model: &Model| model.predict(&pairs(), &Decoding::default()).unwrap();
    let reloaded = Model::load(folder.path(), &cpu).unwrap();
    assert_eq!((reloaded.companion(), predict(&reloaded)), (Companion::Pair, predict(&model)));
    assert_eq!(predict(&Model::load_for(folder.path(), &pairs()[..1], &cpu).unwrap()), predict(&model));

    let others = ["up", "down"].map(|label| Example::new("a", label).with_pair("b"));
    let extended = Model::load_for(folder.path(), &others, &cpu).unwrap();
    assert_eq!(extended.labels(), ["no", "yes", "down", "up"]);
    let odds = |model: &Model| predict(model)[0].probabilities[0] / predict(model)[0].probabilities[1];
    assert!((odds(&extended) / odds(&model) - 1.0).abs() < 1e-5);
}

#[test]
fn what_an_encoder_cannot_do_is_refused_with_the_cause() {
    let (folder, cpu) = (tiny("roberta"), Device::cpu());
    let load = |examples: &[Example]| Model::load_for(folder.path(), examples, &cpu);
    let predict = |model: Model, examples: &[Example]| model.predict(examples, &Decoding::default()).err();
    let limited = |max_length| {
        let mut model = load(&pairs())?;
        let mut preprocessing = model.preprocessing().clone();
        preprocessing.max_length = max_length;
        model.set_preprocessing(preprocessing).map(|()| model)
    };
    let configured = |key: &str, value: Value| {
        let folder = tiny("bert");
        let path = folder.path().join("config.json");
        let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        config[key] = value;
        fs::write(path, config.to_string()).unwrap();
        Model::load_for(folder.path(), &pairs(), &cpu).err()
    };
    let refusals = [
        (Model::load(folder.path(), &cpu).err(), "no head"),
        (load(&pairs()[..1]).err(), "at least 2 labels"),
        (predict(load(&pairs()).unwrap(), &singles()), "need a second text"),
        (predict(load(&singles()).unwrap(), &pairs()), "reads single texts"),
        (limited(11).err(), "positions for 10 tokens"),
        (predict(limited(5).unwrap(), &pairs()), "a maximum length of 6 or more"),
        (configured("num_attention_heads", json!(0)), "does not split into 0 heads"),
        (configured("num_hidden_layers", json!(1)), "more layers than the 1 in the config"),
        (configured("intermediate_size", json!(1_u64 << 40)), "the config asks for [1099511627776, 8]"),
        (configured("position_embedding_type", json!("relative_key")), "relative positions"),
    ];
    for (error, cause) in refusals {
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(cause)), "{cause}: {error:?}");
    }
}

mod long {
    #[test]
    #[ignore = "compiles many shaders"]
    fn an_encoder_trains_in_bf16() {
        super::check_bf16(&singlet_tests::options().open().unwrap());
    }
}
