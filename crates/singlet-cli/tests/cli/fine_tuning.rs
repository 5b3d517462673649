//! `--recompute`, `--lora` and `--task causal`.

use assert_cmd::assert::OutputAssertExt;
use serde_json::{Map, Value, json};
use singlet::{Device, Tensor};

use super::{Sandbox, stderr};

impl Sandbox {
    /// Starts with an untrained Llama of one layer in `llama`, which knows the words of `animals.csv`.
    fn with_llama() -> Self {
        let sandbox = Self::new();
        let words = ["?", "<s>", "</s>", "it", "purrs", "barks", "and", "naps", "runs", "cat", "dog"];
        let vocabulary: Map<String, Value> =
            words.iter().zip(0..).map(|(&word, id)| (word.into(), id.into())).collect();
        let tokenizer = json!({
            "pre_tokenizer": {"type": "WhitespaceSplit"},
            "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "?"},
        });
        let config = json!({
            "model_type": "llama", "vocab_size": 16, "hidden_size": 16, "intermediate_size": 16,
            "num_hidden_layers": 1, "num_attention_heads": 2,
        });
        sandbox.write("llama/tokenizer.json", tokenizer.to_string());
        sandbox.write("llama/config.json", config.to_string());

        let projections = "self_attn.q self_attn.k self_attn.v self_attn.o mlp.gate mlp.up mlp.down".split(' ');
        let matrices = projections.map(|name| format!("model.layers.0.{name}_proj"));
        let norms = ["model.layers.0.input_layernorm", "model.layers.0.post_attention_layernorm", "model.norm"];
        let weights = matrices
            .chain(["model.embed_tokens".into(), "lm_head".into()])
            .map(|name| (name, Tensor::normal(&[16, 16], 0.0, 0.2, &Device::cpu())))
            .chain(norms.map(|name| (name.into(), Tensor::normal(&[16], 1.0, 0.1, &Device::cpu()))))
            .map(|(name, weights)| (name + ".weight", weights.unwrap()));
        singlet::safetensors::save(sandbox.0.path().join("llama/model.safetensors"), weights).unwrap();
        sandbox
    }
}

#[test]
fn recomputing_gives_the_same_loss_and_keeps_fewer_activations() {
    let sandbox = Sandbox::new();
    let [plain, recomputed] = ["", "--recompute"].map(|flag| sandbox.json(&format!("train --data animals.csv {flag}")));
    assert_eq!(plain["loss"], recomputed["loss"]);
    assert!(recomputed["report"]["peak_activation_bytes"].as_u64() < plain["report"]["peak_activation_bytes"].as_u64());
    sandbox.fails(2, "train --model pointer-generator --recompute", "no stack of layers");
}

#[test]
fn lora_saves_a_merged_model_and_its_adapter_and_resumes() {
    let sandbox = Sandbox::with_model();
    let train = "train --model model --data animals.csv --eval animals.csv --lora 2 --resume";
    let whole = sandbox.json(&format!("{train} --steps 4 --out whole"));
    assert_eq!(whole["parameters_without_gradient"], json!([]));
    let losses =
        [whole, sandbox.json("eval --model whole --data animals.csv")].map(|one| one["eval_loss"].as_f64().unwrap());
    assert!((losses[0] / losses[1] - 1.0).abs() < 1e-3, "{losses:?}");
    let config: Value = serde_json::from_slice(&sandbox.read("whole/adapter/adapter_config.json")).unwrap();
    assert_eq!((&config["r"], config["target_modules"].as_array().unwrap().len()), (&json!(2), 8));

    for steps in [2, 4] {
        sandbox.run(&format!("{train} --steps {steps} --out paused")).success();
    }
    for file in ["model.safetensors", "adapter/adapter_model.safetensors"] {
        assert!(sandbox.read(&format!("paused/{file}")) == sandbox.read(&format!("whole/{file}")), "{file}");
    }
    sandbox.fails(2, &format!("{train} --steps 4 --out paused --lora 3"), "the rank of the adapters: 2 in the");
    sandbox.fails(2, &format!("{train} --out model"), "the model that the adapters belong to");
    sandbox.fails(2, "train --lora 2", "starts from scratch");

    sandbox.run("train --data animals.csv --out whole --overwrite").success();
    assert!(!sandbox.0.path().join("whole/adapter").exists());
}

#[test]
fn a_causal_model_learns_whole_texts_unless_it_is_given_a_target_column() {
    let sandbox = Sandbox::with_llama();
    let train = "train --model llama --task causal --steps 40 --lr 0.02";
    sandbox.write("lines.txt", "it purrs and naps\n\nit barks and runs\n");
    let summary = sandbox.json(&format!("{train} --data lines.txt --eval lines.txt --out texts"));
    assert_eq!((&summary["accuracy"], &summary["rouge_l"]), (&Value::Null, &Value::Null));
    assert_eq!(sandbox.json("eval --model texts --data lines.txt")["eval_loss"], summary["eval_loss"]);
    sandbox.command("predict --model texts").args(["it purrs", "it barks and"]).assert().stdout("and naps\nruns\n");

    let train = format!("{train} --data animals.csv --eval animals.csv");
    assert_eq!(sandbox.json(&format!("{train} --target-column target"))["accuracy"], 1.0);
    assert!(stderr(&sandbox.run(&format!("{train} --max-length 3")).success()).contains("2 of 4 training texts were"));
    sandbox.fails(2, &format!("{train} --keep-best accuracy"), "its only metric is eval_loss");
    sandbox.fails(2, &format!("{train} --max-length 1"), "at least 2");
    sandbox.fails(2, "train --task causal", "is a model for --task classify");
}
