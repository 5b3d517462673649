//! The models and the trainer, on a tiny T5 with made-up weights.

use std::fs;
use std::path::Path;

use serde_json::{Map, Value, json};
use singlet::nn::Module;
use singlet::{Device, Tensor};
use singlet_models::data::Example;
use singlet_models::{ClassifierSize, Decoding, Destination, Error, Metric, Model, Recipe, Span, Step, T5, Trainer};
use tempfile::TempDir;

pub const WORDS: [&str; 12] = ["<pad>", "</s>", "<unk>", "a", "b", "c", "d", "e", "f", "g", "h", "i"];
pub const WIDTH: usize = 8;
const END: i32 = 1;
const SOURCES: [&[i32]; 3] = [&[3, 4, 5, 6, 7, END], &[8, END], &[11, 9, 10, END]];
const TARGETS: [&[i32]; 3] = [&[5, END], &[9, 3, 3, 7, END], &[4, 8, END]];

#[derive(Clone, Copy, PartialEq)]
enum Version {
    /// ReLU, with the head tied to the embedding.
    Original,
    /// Gated GELU, with a head of its own.
    Flan,
}

fn weight_shapes(version: Version) -> Vec<(String, Vec<usize>)> {
    let mut shapes = vec![("shared".to_owned(), vec![WORDS.len(), WIDTH])];
    for (stack, attentions) in [("encoder", &["SelfAttention"][..]), ("decoder", &["SelfAttention", "EncDecAttention"])]
    {
        shapes.push((format!("{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"), vec![8, 2]));
        shapes.push((format!("{stack}.final_layer_norm"), vec![WIDTH]));
        let feed_forward: &[&str] = if version == Version::Flan { &["wi_0", "wi_1", "wo"] } else { &["wi", "wo"] };
        let sublayers =
            attentions.iter().map(|name| (*name, &["q", "k", "v", "o"][..])).chain([("DenseReluDense", feed_forward)]);
        for (index, (name, matrices)) in sublayers.enumerate() {
            for layer in (0..2).map(|block| format!("{stack}.block.{block}.layer.{index}")) {
                shapes.push((format!("{layer}.layer_norm"), vec![WIDTH]));
                shapes.extend(matrices.iter().map(|matrix| (format!("{layer}.{name}.{matrix}"), vec![WIDTH, WIDTH])));
            }
        }
    }
    shapes.extend((version == Version::Flan).then(|| ("lm_head".to_owned(), vec![WORDS.len(), WIDTH])));
    shapes.into_iter().map(|(name, shape)| (name + ".weight", shape)).collect()
}

/// A T5 of two layers a side.
fn tiny_t5(version: Version) -> TempDir {
    let config = json!({
        "model_type": "t5", "vocab_size": WORDS.len(), "d_model": WIDTH, "d_ff": WIDTH, "d_kv": 4, "num_heads": 2,
        "num_layers": 2, "relative_attention_num_buckets": 8, "relative_attention_max_distance": 12, "dropout_rate": 0.0,
        "decoder_start_token_id": 0, "tie_word_embeddings": version == Version::Original,
        "feed_forward_proj": if version == Version::Flan { "gated-gelu" } else { "relu" },
    });
    made_up_model(&weight_shapes(version), config)
}

/// A folder with weights of these shapes, in shards, and a tokenizer that knows [`WORDS`].
pub fn made_up_model(shapes: &[(String, Vec<usize>)], config: Value) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut state = 8_u32;
    let mut draw = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 8) as f32 / (1 << 24) as f32 - 0.5
    };
    let cpu = Device::cpu();
    let mut weight_map = Map::new();
    for (index, shard) in shapes.chunks(30).enumerate() {
        let file = format!("shard-{index}.safetensors");
        let tensors = shard.iter().map(|(name, shape)| {
            weight_map.insert(name.clone(), file.clone().into());
            let centre = if shape.len() == 1 { 1.0 } else { 0.0 };
            let values: Vec<f32> = (0..shape.iter().product()).map(|_| centre + 1.5 * draw()).collect();
            (name.clone(), Tensor::from_slice(&values, shape, &cpu).unwrap())
        });
        singlet::safetensors::save(folder.path().join(&file), tensors).unwrap();
    }
    let vocabulary: Map<String, Value> =
        WORDS.iter().zip(0..).map(|(word, id)| (word.to_string(), id.into())).collect();
    let end = json!({
        "id": END, "content": "</s>", "special": true,
        "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
    });
    let tokenizer = json!({
        "added_tokens": [end], "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>"},
    });
    let index = json!({"metadata": {}, "weight_map": weight_map});
    for (file, json) in
        [("config.json", config), ("tokenizer.json", tokenizer), ("model.safetensors.index.json", index)]
    {
        fs::write(folder.path().join(file), json.to_string()).unwrap();
    }
    folder
}

pub fn edit_json(path: &Path, edit: impl FnOnce(&mut Value)) {
    let mut json = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    edit(&mut json);
    fs::write(path, json.to_string()).unwrap();
}

fn examples() -> Vec<Example> {
    let text = |ids: &[i32]| ids[..ids.len() - 1].iter().map(|&id| WORDS[id as usize]).collect::<Vec<_>>().join(" ");
    SOURCES.iter().zip(TARGETS).map(|(source, target)| Example::new(text(source), text(target))).collect()
}

fn train(model: &Model, held_out: Option<&[Example]>, change: impl FnOnce(&mut Recipe)) -> Result<Vec<Step>, Error> {
    let mut recipe = model.recipe();
    (recipe.length, recipe.shuffle, recipe.learning_rate) = (Span::Steps(3), false, 0.01);
    change(&mut recipe);
    let mut trainer = Trainer::new(model, &examples(), held_out, recipe)?;
    let steps = std::iter::from_fn(|| trainer.step().transpose()).collect::<Result<_, _>>()?;
    assert_eq!(trainer.finish()?.parameters_without_gradient, [""; 0]);
    Ok(steps)
}

fn weights(model: &Model) -> Vec<(String, Vec<f32>)> {
    model.named_parameters().into_iter().map(|(name, variable)| (name, variable.value().to_vec().unwrap())).collect()
}

fn loss(model: &T5, sources: &[&[i32]], targets: &[&[i32]]) -> f64 {
    model.loss(sources, targets, 0.0).unwrap().item::<f32>().unwrap().into()
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() <= 1e-4 * expected.abs(), "{found} is not {expected}");
}

/// The expected values in this test and the next are what `transformers` 5.17 computes from the same folders.
#[test]
fn both_versions_of_t5_load_from_shards_and_give_the_loss_of_transformers() {
    for (version, expected) in [(Version::Original, 2.771520), (Version::Flan, 2.854038)] {
        let model = T5::load(tiny_t5(version).path(), &crate::device()).unwrap();
        assert_near(loss(&model, &SOURCES, &TARGETS), expected);
    }
}

#[test]
fn beam_search_finds_what_transformers_finds() {
    let model = T5::load(tiny_t5(Version::Flan).path(), &crate::device()).unwrap();
    let found: Vec<Vec<i32>> =
        model.generate(&SOURCES, 3, 6).unwrap().into_iter().map(|output| output.tokens).collect();
    assert_eq!(found, [vec![10, 6, 5, 0, END], vec![5, 11, 5, 11, 5, 11], vec![10; 6]]);
}

#[test]
fn cached_generation_equals_uncached() {
    let model = T5::load(tiny_t5(Version::Flan).path(), &crate::device()).unwrap();
    let outputs = model.generate(&SOURCES, 1, 18).unwrap();
    assert!(outputs.iter().any(|output| output.tokens.len() == 18), "the cache must outgrow its first size");

    let targets: Vec<&[i32]> = outputs.iter().map(|output| output.tokens.as_slice()).collect();
    let uncached = model.logits(&SOURCES, &targets, 0.0).unwrap().log_softmax(-1).unwrap().to_vec::<f32>().unwrap();
    for (output, row) in outputs.iter().zip(uncached.chunks(18 * WORDS.len())) {
        let mut total = 0.0;
        for (&token, choices) in output.tokens.iter().zip(row.chunks(WORDS.len())) {
            assert!(choices.iter().all(|&other| other <= choices[token as usize]));
            total += f64::from(choices[token as usize]);
        }
        assert_near(output.log_probability.into(), total);
    }
}

#[test]
fn padding_does_not_change_the_loss() {
    let model = T5::load(tiny_t5(Version::Flan).path(), &crate::device()).unwrap();
    let alone =
        SOURCES.iter().zip(TARGETS).map(|(source, target)| loss(&model, &[source], &[target]) * target.len() as f64);
    assert_near(loss(&model, &SOURCES, &TARGETS), alone.sum::<f64>() / TARGETS.concat().len() as f64);
}

#[test]
fn accumulation_equals_the_larger_batch() {
    let (folder, device) = (tiny_t5(Version::Flan), crate::device());
    let run = |batch_size, accumulate| {
        let model = Model::load(folder.path(), &device).unwrap();
        train(&model, None, |recipe| (recipe.batch_size, recipe.accumulate) = (batch_size, accumulate)).unwrap()
    };
    let (whole, parts) = (run(3, 1), run(2, 2));
    assert!(whole[2].loss < whole[0].loss);
    for (whole, parts) in whole.iter().zip(&parts) {
        assert_near(parts.loss, whole.loss);
        assert_near(parts.grad_norm, whole.grad_norm);
    }
}

#[test]
fn a_saved_model_comes_back_the_same() {
    let device = crate::device();
    let load = |version| Model::load(tiny_t5(version).path(), &device).unwrap();
    let classifier = Model::classifier(&examples(), ClassifierSize::default(), &device).unwrap();
    for mut model in [load(Version::Original), load(Version::Flan), classifier] {
        let mut preprocessing = model.preprocessing().clone();
        (preprocessing.prefix, preprocessing.max_length, preprocessing.max_target_length) = ("i ".into(), 5, 3);
        model.set_preprocessing(preprocessing).unwrap();
        let folder = tempfile::tempdir().unwrap();
        model.save(&Destination::new(folder.path()).unwrap()).unwrap();
        assert!(Destination::new(folder.path()).unwrap_err().to_string().contains("already holds a model"));

        let reloaded = Model::load(folder.path(), &device).unwrap();
        assert_eq!(weights(&reloaded), weights(&model));
        assert_eq!(reloaded.preprocessing(), model.preprocessing());
        let predict = |model: &Model| model.predict(&examples(), &Decoding::default()).unwrap();
        assert_eq!(predict(&reloaded), predict(&model));
    }
}

#[test]
fn a_flan_t5_that_transformers_5_marked_as_tied_keeps_its_own_head() {
    let (folder, device) = (tiny_t5(Version::Flan), crate::device());
    let expected = loss(&T5::load(folder.path(), &device).unwrap(), &SOURCES, &TARGETS);
    edit_json(&folder.path().join("config.json"), |config| {
        (config["tie_word_embeddings"], config["scale_decoder_outputs"]) = (true.into(), false.into());
    });
    assert_eq!(loss(&T5::load(folder.path(), &device).unwrap(), &SOURCES, &TARGETS), expected);
}

#[test]
fn patience_stops_the_run_and_the_best_weights_return() {
    let mut model = Model::load(tiny_t5(Version::Flan).path(), &crate::device()).unwrap();
    let mut preprocessing = model.preprocessing().clone();
    preprocessing.max_target_length = 5;
    model.set_preprocessing(preprocessing).unwrap();
    // No training target has this word, so learning them makes it ever less likely.
    let held_out = [Example::new("f", "i i i i")];
    let steps = train(&model, Some(&held_out), |recipe| {
        (recipe.length, recipe.keep_best, recipe.patience) = (Span::Steps(20), Some(Metric::Loss), Some(2));
    });
    let losses: Vec<f64> = steps.unwrap().iter().map(|step| step.evaluation.unwrap().loss).collect();
    let best = losses.iter().copied().fold(f64::INFINITY, f64::min);
    assert!(losses.len() < 20 && losses[losses.len() - 3] == best, "{losses:?}");
    assert_near(model.evaluate(&held_out, &Decoding::default()).unwrap().loss, best);
}

#[test]
fn dropout_follows_the_seed() {
    let (folder, device) = (tiny_t5(Version::Flan), crate::device());
    let first_loss = |seed| {
        let model = Model::load(folder.path(), &device).unwrap();
        train(&model, None, |recipe| (recipe.length, recipe.dropout, recipe.seed) = (Span::Steps(1), 0.3, seed))
            .unwrap()[0]
            .loss
    };
    let first = first_loss(1);
    assert_eq!(first, first_loss(1));
    assert_ne!(first, first_loss(2));
}

#[test]
fn a_loss_that_is_not_finite_stops_the_run() {
    let device = crate::device();
    let model = Model::load(tiny_t5(Version::Flan).path(), &device).unwrap();
    let (_, embedding) = &model.named_parameters()[0];
    embedding
        .assign(&Tensor::from_slice(&[f32::NAN; WORDS.len() * WIDTH], &[WORDS.len(), WIDTH], &device).unwrap())
        .unwrap();
    let error = train(&model, None, |_| ()).unwrap_err();
    assert!(matches!(&error, Error::NonFinite(message) if message.contains("step 1")), "{error}");
}

#[test]
fn a_broken_folder_gets_an_error_that_names_the_cause() {
    let cases = [
        ("config.json", "/d_ff", json!(9), "wi_0.weight` has the shape [8, 8], and the config asks for [9, 8]"),
        ("config.json", "/num_layers", json!(3), "the weight `encoder.block.2.layer.0.layer_norm.weight` is missing"),
        ("config.json", "/num_layers", json!(1), "the encoder has more layers than the 1 in the config"),
        ("config.json", "/feed_forward_proj", json!("gated-mish"), "unknown variant `gated-mish`"),
        ("config.json", "/model_type", json!("gpt2"), "the architecture `gpt2` is not supported"),
        ("tokenizer.json", "/model/vocab/i", json!(99), "it has 100 tokens, and the model has embeddings for 12"),
        (
            "model.safetensors.index.json",
            "/weight_map/shared.weight",
            json!("gone.safetensors"),
            "has no gone.safetensors",
        ),
        ("model.safetensors.index.json", "/weight_map/shared.weight", json!("../a.safetensors"), "not a file inside"),
        ("model.safetensors.index.json", "/weight_map/shared.weight", json!("/a.safetensors"), "not a file inside"),
    ];
    let device = crate::device();
    for (file, pointer, value, message) in cases {
        let folder = tiny_t5(Version::Flan);
        edit_json(&folder.path().join(file), |json| *json.pointer_mut(pointer).unwrap() = value);
        let error = Model::load(folder.path(), &device).unwrap_err();
        assert!(error.is_bad_input() && error.to_string().contains(message), "{error}");
    }
}
