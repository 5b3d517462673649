use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use proptest::prelude::*;
use serde_json::{Value, json};
use singlet::{DType, Device, Tensor, safetensors};
use tempfile::TempDir;

use super::{CONFIG, WEIGHTS, WEIGHTS_INDEX};
use crate::data::Example;
use crate::testing::{damaged, measure, seeded};
use crate::{ClassifierSize, Decoding, Destination, Model, PointerGeneratorSize, Prediction, Result};

const SHARDS: [&str; 2] = ["a.safetensors", "b.safetensors"];

/// A model's folder, and the device to load it on.
struct Folder(TempDir, Device);

impl Folder {
    fn classifier() -> Self {
        let folder = Self(tempfile::tempdir().unwrap(), Device::cpu());
        singlet::manual_seed(0);
        let size = ClassifierSize { embedding_size: 4, hidden_size: 4, layers: 2 };
        let model = Model::classifier(&[Example::new("a", "x"), Example::new("b", "y")], size, &folder.1).unwrap();
        model.save(&Destination::new(folder.0.path()).unwrap()).unwrap();
        folder
    }

    /// A T5 of width 2 in two shards.
    fn t5(dtype: DType) -> Self {
        let folder = Self(tempfile::tempdir().unwrap(), Device::cpu());
        let mut weight_map = BTreeMap::new();
        for (file, shapes) in SHARDS.into_iter().zip([t5_stack("encoder"), t5_stack("decoder")]) {
            weight_map.extend(shapes.iter().map(|(name, _)| (name.clone(), file)));
            let tensors = shapes.into_iter().map(|(name, shape)| {
                let values: Vec<f32> =
                    (0..shape.iter().product()).map(|at| ((at + name.len()) % 7) as f32 / 4.0).collect();
                (name, Tensor::from_slice(&values, &shape, &folder.1).unwrap().cast(dtype))
            });
            safetensors::save(folder.path(file), tensors).unwrap();
        }
        let config = json!({
            "model_type": "t5", "vocab_size": 4, "d_model": 2, "d_ff": 2, "d_kv": 2, "num_heads": 1, "num_layers": 1,
            "relative_attention_num_buckets": 4, "layer_norm_epsilon": 1e-6, "dropout_rate": 0.1, "eos_token_id": 1,
        });
        let tokenizer = json!({
            "normalizer": {"type": "Precompiled", "precompiled_charsmap": base64(&charsmap())},
            "pre_tokenizer": {"type": "Metaspace", "replacement": "_"},
            "decoder": {"type": "Metaspace", "replacement": "_"},
            "model": {"type": "Unigram", "unk_id": 2, "vocab": [["<pad>", 0], ["</s>", 0], ["<unk>", 0], ["_b", -1]]},
        });
        folder.write(CONFIG, config.to_string());
        folder.write("tokenizer.json", tokenizer.to_string());
        folder.write(WEIGHTS_INDEX, json!({"weight_map": weight_map}).to_string());
        folder
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.path(file)).unwrap()
    }

    fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(file), contents).unwrap();
    }

    fn set(self, file: &str, pointer: &str, value: Value) -> Self {
        let mut json: Value = serde_json::from_slice(&self.read(file)).unwrap();
        *json.pointer_mut(pointer).unwrap() = value;
        self.write(file, json.to_string());
        self
    }

    fn predict(&self) -> Result<Vec<Prediction>> {
        let model = Model::load(self.0.path(), &self.1)?;
        let max_new_tokens = (model.task() != crate::Task::Classify).then_some(2);
        model.predict(&[Example::unlabelled("a b é")], &Decoding { max_new_tokens, ..Decoding::default() })
    }

    #[track_caller]
    fn assert_refused(&self, message: &str) {
        let (error, usage) = measure(|| self.predict().expect_err(message));
        assert!(error.is_bad_input() && error.to_string().contains(message), "{error}");
        assert!(usage.peak_bytes < 1 << 20, "{usage:?}");
    }

    /// With any damage to `file` the model works or is refused, and takes little memory either way.
    fn withstands_damage_to(&self, file: &str) {
        let whole = self.read(file);
        proptest!(seeded(300), |(bytes in damaged(whole.clone()))| {
            self.write(file, bytes);
            let (result, usage) = measure(|| self.predict());
            prop_assert!(usage.peak_bytes < 16 << 20, "{usage:?}");
            if let Err(error) = result {
                let (message, folder) = (error.to_string(), self.0.path().display().to_string());
                prop_assert!(message.contains(&folder) || message.contains("not finite"), "{message}");
                prop_assert!(!message.contains("contradict"), "a panic was caught: {message}");
            }
        });
        self.write(file, whole);
    }
}

fn t5_stack(stack: &str) -> Vec<(String, Vec<usize>)> {
    let attention = |name| (name, &["q", "k", "v", "o"][..]);
    let mut sublayers = vec![attention("SelfAttention"), ("DenseReluDense", &["wi", "wo"])];
    let mut shapes = vec![
        (format!("{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"), vec![4, 1]),
        (format!("{stack}.final_layer_norm"), vec![2]),
    ];
    match stack {
        "encoder" => shapes.push(("shared".into(), vec![4, 2])),
        _ => sublayers.insert(1, attention("EncDecAttention")),
    }
    for (index, (name, matrices)) in sublayers.into_iter().enumerate() {
        let layer = format!("{stack}.block.0.layer.{index}");
        shapes.push((format!("{layer}.layer_norm"), vec![2]));
        shapes.extend(matrices.iter().map(|matrix| (format!("{layer}.{name}.{matrix}"), vec![2, 2])));
    }
    shapes.into_iter().map(|(name, shape)| (name + ".weight", shape)).collect()
}

/// SentencePiece's table for replacing `a` by `b`.
fn charsmap() -> Vec<u8> {
    let mut units = [0_u32; 256];
    (units[0x61], units[0x60]) = (1 << 10 | 1 << 8 | 0x61, 1 << 31);
    [1024].into_iter().chain(units).flat_map(u32::to_le_bytes).chain(*b"b\0").collect()
}

fn base64(bytes: &[u8]) -> Value {
    base64::engine::general_purpose::STANDARD.encode(bytes).into()
}

fn safetensors_file(header: &Value, data_bytes: usize) -> Vec<u8> {
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &vec![0; data_bytes]].concat()
}

fn grow(path: &Path, bytes: u64) {
    fs::File::options().write(true).open(path).unwrap().set_len(bytes).unwrap();
}

#[test]
fn half_precision_checkpoints_load() {
    let expected = Folder::t5(DType::F32).predict().unwrap();
    for dtype in [DType::F16, DType::BF16] {
        assert_eq!(Folder::t5(dtype).predict().unwrap(), expected);
    }
}

#[test]
fn a_long_text_takes_memory_in_step_with_its_size() {
    for folder in [Folder::t5(DType::F32), Folder::classifier()] {
        let model = Model::load(folder.0.path(), &folder.1).unwrap();
        let decoding = Decoding { max_new_tokens: model.task().generates().then_some(2), ..Decoding::default() };
        let predict = |words: usize| {
            let example = Example::unlabelled("a b ".repeat(words / 2));
            measure(|| model.predict(&[example], &decoding).unwrap())
        };
        let ((short, _), (long, usage)) = (predict(600), predict(2 << 20));
        assert!(short == long && usage.peak_bytes < 64 << 20, "{usage:?}");
    }
}

#[test]
fn json_files_can_start_with_a_byte_order_mark() {
    let folder = Folder::t5(DType::F32);
    let expected = folder.predict().unwrap();
    for file in [CONFIG, WEIGHTS_INDEX, "tokenizer.json"] {
        folder.write(file, [super::BYTE_ORDER_MARK, &folder.read(file)].concat());
    }
    assert_eq!(folder.predict().unwrap(), expected);
}

#[test]
fn a_broken_safetensors_file_is_named_with_the_cause() {
    let folder = Folder::classifier();
    let whole = folder.read(WEIGHTS);
    let one = |dtype: &str, shape: Value, end: u64| json!({"embedding.weight": {"dtype": dtype, "shape": shape, "data_offsets": [0, end]}});
    let cases = [
        (Vec::new(), "not a whole safetensors file: it has only 0 bytes"),
        (whole[..100].to_vec(), "not a whole safetensors file: it declares a header of"),
        (
            whole[..whole.len() - 1].to_vec(),
            "not a whole safetensors file: it declares 1208 bytes of tensors, and has 1207",
        ),
        (vec![0xff; 64], "not a whole safetensors file: it declares a header of 18446744073709551615 bytes"),
        (b"version https://git-lfs".to_vec(), "it is a Git LFS pointer"),
        (safetensors_file(&one("F32", json!([3, 4]), 8), 8), "not a whole safetensors file: in its header"),
        (safetensors_file(&one("F32", json!([1_u64 << 38]), 1 << 40), 8), "not a whole safetensors file: it declares"),
        (safetensors_file(&one("F32", json!([3, 4]), 48), 48), "the weight `head.weight` is missing"),
        (
            safetensors_file(&one("F32", json!([4, 3]), 48), 48),
            "`embedding.weight` has the shape [4, 3], and the config",
        ),
    ];
    for (bytes, cause) in cases {
        folder.write(WEIGHTS, bytes);
        folder.assert_refused(&format!("{WEIGHTS}: {cause}"));
    }
    Folder::t5(DType::I32).assert_refused("a.safetensors: `shared.weight` is i32, and a weight must be a float");
}

#[test]
fn a_bad_config_is_named_with_its_key() {
    let cases = [
        ("/d_model", json!("wide"), "config.json: `d_model`: invalid type"),
        ("/num_heads", json!(-1), "config.json: `num_heads`: invalid value"),
        ("/num_heads", json!(0), "in config.json, `num_heads` must be from 1"),
        ("/num_layers", json!(1_000_000_000), "in config.json, `num_layers` must be from 1 to 1024"),
        (
            "/vocab_size",
            json!(2_000_000_000),
            "`shared.weight` has the shape [4, 2], and the config asks for [2000000000, 2]",
        ),
        ("/layer_norm_epsilon", json!(-1), "in config.json, `layer_norm_epsilon` must be"),
        ("/dropout_rate", json!(1.5), "in config.json, `dropout_rate` must be"),
    ];
    for (pointer, value, message) in cases {
        Folder::t5(DType::F32).set(CONFIG, pointer, value).assert_refused(message);
    }
    let cases = [
        ("/labels", json!([]), "there must be at least 2 labels"),
        ("/layers", json!(1), "more layers than the 1 in the config"),
        ("/hidden_size", json!(32768), "the config asks for [32768, 4]"),
    ];
    for (pointer, value, message) in cases {
        Folder::classifier().set(CONFIG, pointer, value).assert_refused(message);
    }
}

#[test]
fn a_shard_index_must_agree_with_the_files_in_its_folder() {
    let moved = |file: &str| Folder::t5(DType::F32).set(WEIGHTS_INDEX, "/weight_map/shared.weight", file.into());
    for file in ["../a.safetensors", "/a.safetensors", "..\\a.safetensors", "C:a", "%2e%2e", "sub/a", "..", ""] {
        moved(file).assert_refused("which is not a file inside the model's folder");
    }
    moved("b.safetensors").assert_refused("index.json: it puts `shared.weight` in b.safetensors, which has no such");
    let twice = moved("c.safetensors");
    twice.write("c.safetensors", twice.read(SHARDS[0]));
    twice.assert_refused("is also in");
    Folder::t5(DType::F32).set(WEIGHTS_INDEX, "/weight_map", json!({})).assert_refused("it names 0 shards");
}

#[test]
fn a_file_past_its_limit_is_refused_unread() {
    for (file, limit) in [(CONFIG, 32), (WEIGHTS_INDEX, 32), ("tokenizer.json", 256)] {
        let folder = Folder::t5(DType::F32);
        grow(&folder.path(file), (limit << 20) + 1);
        folder.assert_refused(&format!("{file}: it has {} bytes, and the limit is {limit} MiB", (limit << 20) + 1));
    }
    let folder = Folder::classifier();
    folder.write(WEIGHTS, (17_u64 << 20).to_le_bytes());
    grow(&folder.path(WEIGHTS), 18 << 20);
    folder.assert_refused("its header has 17825792 bytes, and the limit is 16 MiB");
}

#[test]
fn a_damaged_table_of_replacements_is_refused_before_it_is_used() {
    let leaves_the_trie = (4 + 4 * 0x61 + 3, 0x7f);
    let leaves_the_strings = (4 + 4 * 0x60, 9);
    for (at, byte) in [(3, 0xff), leaves_the_trie, leaves_the_strings] {
        let mut charsmap = charsmap();
        charsmap[at] = byte;
        let folder =
            Folder::t5(DType::F32).set("tokenizer.json", "/normalizer/precompiled_charsmap", base64(&charsmap));
        folder.assert_refused("tokenizer.json: the normalizer's `precompiled_charsmap` is damaged");
    }
}

#[test]
fn a_t5_withstands_damage_to_each_of_its_files() {
    let folder = Folder::t5(DType::F16);
    for file in [CONFIG, WEIGHTS_INDEX, SHARDS[0], "tokenizer.json"] {
        folder.withstands_damage_to(file);
    }
}

#[test]
fn a_pointer_generator_withstands_damage_to_each_of_its_files() {
    let folder = Folder(tempfile::tempdir().unwrap(), Device::cpu());
    singlet::manual_seed(0);
    let size = PointerGeneratorSize { embedding_size: 2, hidden_size: 2 };
    let model = Model::pointer_generator(&[Example::new("ab", "bé")], size, &folder.1).unwrap();
    model.save(&Destination::new(folder.0.path()).unwrap()).unwrap();
    for file in [CONFIG, WEIGHTS] {
        folder.withstands_damage_to(file);
    }
}

#[test]
fn a_classifier_withstands_damage_to_each_of_its_files() {
    let folder = Folder::classifier();
    for file in [CONFIG, WEIGHTS, "words.json", "singlet.json"] {
        folder.withstands_damage_to(file);
    }
}
