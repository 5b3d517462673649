//! A tiny Llama with made-up weights. The expected values are what `transformers` 5.17 computes from the same folders.

use serde_json::{Value, json};
use singlet::Device;
use singlet_models::data::Example;
use singlet_models::{Decoding, Destination, Model, Span, Trainer};
use tempfile::TempDir;

use crate::models::{WIDTH, WORDS, assert_near, edit_json, made_up_model};

const ROWS: [(&str, &str); 3] = [("a b c d e", "c"), ("f", "g a a e"), ("i g h", "b f")];

/// Two layers, in which four heads share two of keys and values. `changes` go into the config.
fn tiny_llama(changes: Value) -> TempDir {
    let mut config = json!({
        "model_type": "llama", "vocab_size": WORDS.len(), "hidden_size": WIDTH, "intermediate_size": 12, "head_dim": 6,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "rope_theta": 30.0,
        "tie_word_embeddings": true, "bos_token_id": 0, "eos_token_id": 1,
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let mut shapes = vec![("model.embed_tokens.weight".to_owned(), vec![WORDS.len(), WIDTH])];
    for layer in ["model.layers.0", "model.layers.1"] {
        let attention = [("q", [24, WIDTH]), ("k", [12, WIDTH]), ("v", [12, WIDTH]), ("o", [WIDTH, 24])];
        for (name, shape) in attention {
            shapes.push((format!("{layer}.self_attn.{name}_proj.weight"), shape.into()));
            let bias = (format!("{layer}.self_attn.{name}_proj.bias"), vec![shape[0]]);
            shapes.extend((config["attention_bias"] == true).then_some(bias));
        }
        let feed_forward = [("gate", [12, WIDTH]), ("up", [12, WIDTH]), ("down", [WIDTH, 12])];
        shapes.extend(feed_forward.map(|(name, shape)| (format!("{layer}.mlp.{name}_proj.weight"), shape.into())));
        shapes
            .extend(["input", "post_attention"].map(|name| (format!("{layer}.{name}_layernorm.weight"), vec![WIDTH])));
    }
    shapes.push(("model.norm.weight".into(), vec![WIDTH]));
    shapes
        .extend((config["tie_word_embeddings"] == false).then(|| ("lm_head.weight".into(), vec![WORDS.len(), WIDTH])));
    made_up_model(&shapes, config)
}

/// With a head of its own, biases, two ends, and the stretched positions of Llama 3.
fn later_llama() -> TempDir {
    let scaling = json!({
        "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 32,
    });
    tiny_llama(
        json!({"tie_word_embeddings": false, "attention_bias": true, "eos_token_id": [1, 5], "rope_scaling": scaling}),
    )
}

fn texts() -> Vec<Example> {
    ROWS.map(|(text, _)| Example::unlabelled(text)).into()
}

fn answers() -> Vec<Example> {
    ROWS.map(|(text, target)| Example::new(text, target)).into()
}

/// Each step's loss and gradient norm.
fn train(model: &Model, examples: &[Example]) -> Vec<f64> {
    let mut recipe = model.recipe();
    (recipe.length, recipe.learning_rate) = (Span::Steps(2), 0.01);
    let mut trainer = Trainer::new(model, examples, None, recipe).unwrap();
    std::iter::from_fn(|| trainer.step().unwrap()).flat_map(|step| [step.loss, step.grad_norm]).collect()
}

fn predict(model: &Model, beams: usize, max_new_tokens: usize) -> Vec<String> {
    let mut decoding = Decoding::default();
    (decoding.beams, decoding.max_new_tokens) = (beams, Some(max_new_tokens));
    model.predict(&texts(), &decoding).unwrap().into_iter().map(|prediction| prediction.text).collect()
}

fn check_training(device: &Device) {
    let linear = json!({"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 9.0}});
    for (folder, examples, expected) in [
        (tiny_llama(json!({})), texts(), [3.923993, 3.650151, 3.431228, 5.959918]),
        (tiny_llama(linear), answers(), [3.360815, 4.082334, 2.728462, 2.851240]),
        (later_llama(), answers(), [2.582015, 4.145168, 2.150366, 2.503544]),
    ] {
        let found = train(&Model::load(folder.path(), device).unwrap(), &examples);
        assert_eq!(found.len(), expected.len());
        found.into_iter().zip(expected).for_each(|(found, expected)| assert_near(found, expected));
    }
}

/// The prompts differ in length, and the outputs outgrow the cache's first size.
fn check_generation(device: &Device) {
    let [early, later] =
        [tiny_llama(json!({})), later_llama()].map(|folder| Model::load(folder.path(), device).unwrap());
    assert_eq!(
        predict(&early, 1, 14),
        [
            "f <pad> c <pad> <pad> <pad> <pad> <pad> <pad> <pad> <unk> <unk> g g",
            "",
            "g g g g g a a <unk> <unk> <unk> <unk> <unk> <unk> <unk>"
        ]
    );
    assert_eq!(predict(&later, 1, 6), ["<unk> g <pad> <pad> <unk>", "g g g g g g", "<pad> <pad> g g g <pad>"]);
    assert_eq!(predict(&later, 3, 6), ["g g g g g g", "g g g g g g", "<pad> <pad> g g <pad> <unk>"]);
}

fn check_adapters_and_recomputation(device: &Device) {
    let (base, saved) = (tiny_llama(json!({"attention_dropout": 0.2})), tempfile::tempdir().unwrap());
    let [(plain, _), (recomputed, model)] = [false, true].map(|recomputes| {
        let mut model = Model::load(base.path(), device).unwrap();
        singlet::manual_seed(0);
        model.add_lora(2).and_then(|()| model.set_recompute(recomputes)).unwrap();
        (train(&model, &answers()), model)
    });
    recomputed.into_iter().zip(plain).for_each(|(found, expected)| assert_near(found, expected));

    model.save(&Destination::new(saved.path()).unwrap()).unwrap();
    let loss = |model: &Model| model.evaluate(&texts(), &Decoding::default()).unwrap().loss;
    let [merged, untrained] = [saved, base].map(|folder| loss(&Model::load(folder.path(), device).unwrap()));
    assert_near(merged, loss(&model));
    assert!((merged - untrained).abs() > 0.01, "{merged} and {untrained}");
}

fn check_all(device: &Device) {
    check_training(device);
    check_generation(device);
    check_adapters_and_recomputation(device);
}

#[test]
fn on_the_cpu_it_trains_and_generates_as_in_transformers() {
    check_all(&Device::cpu());
}

#[test]
fn a_config_that_cannot_be_followed_is_refused_by_name() {
    for (key, value, cause) in [
        ("num_key_value_heads", json!(0), "must divide"),
        ("num_attention_heads", json!(0), "`num_attention_heads` must be from 1"),
        ("head_dim", json!(3), "even width"),
        ("num_hidden_layers", json!(1), "more layers than the 1"),
        ("hidden_act", json!("gelu"), "only `silu`"),
        ("eos_token_id", json!([]), "among the 12 tokens"),
        ("pad_token_id", json!(12), "among the 12 tokens"),
        ("rope_scaling", json!({"type": "yarn"}), "scaled by `yarn`"),
        ("rope_scaling", json!({"type": "llama3", "factor": 2.0}), "missing or out of range"),
        ("tie_word_embeddings", json!(false), "`lm_head.weight` is missing"),
    ] {
        let folder = tiny_llama(json!({}));
        edit_json(&folder.path().join("config.json"), |config| config[key] = value);
        let error = Model::load(folder.path(), &Device::cpu()).unwrap_err();
        assert!(error.is_bad_input() && error.to_string().contains(cause), "{key}: {error}");
    }
}

mod long {
    #[test]
    #[ignore = "compiles many shaders"]
    fn it_trains_and_generates_as_in_transformers() {
        super::check_all(&crate::device());
    }
}
