//! `--recompute`, `--lora` and `--task causal`.

use assert_cmd::assert::OutputAssertExt;
use serde_json::{Map, Value, json};
use singlet::{DType, Device, Tensor};

use super::{Sandbox, assert_near, stderr, stdout};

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

        singlet::manual_seed(0);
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
fn resuming_does_not_hold_frozen_weights_twice() {
    let sandbox = Sandbox::new();
    sandbox.run("train --data animals.csv --steps 1 --embedding-size 256 --hidden-size 1024 --out model").success();
    let train = "train --model model --data animals.csv --lora 1 --out tuned --resume --adapter-only --steps";
    let [fresh, resumed] =
        [2, 4].map(|steps| sandbox.json(&format!("{train} {steps}"))["report"]["peak_bytes"].as_u64().unwrap());
    assert!(resumed < fresh * 5 / 4, "{resumed} and {fresh}");
}

#[test]
fn an_adapter_can_be_narrowed_saved_alone_and_used_as_a_model() {
    let sandbox = Sandbox::with_llama();
    let train = "train --model llama --data animals.csv --eval animals.csv --lora 2 --lr 0.02";
    let summary =
        sandbox.json(&format!("{train} --lora-alpha 3 --lora-targets q_proj,mlp.up_proj --adapter-only --out out"));
    let config: Value = serde_json::from_slice(&sandbox.read("out/adapter_config.json")).unwrap();
    assert_eq!(config["target_modules"], json!(["model.layers.0.mlp.up_proj", "model.layers.0.self_attn.q_proj"]));
    assert!(config["lora_alpha"] == 3.0 && !sandbox.0.path().join("out/model.safetensors").exists());
    assert_near(&sandbox.json("eval --model out --data animals.csv")["eval_loss"], &summary["eval_loss"], 1e-5);

    sandbox.fails(2, &format!("{train} --lora-targets proj"), "is called `proj`\nhelp: this model has `down_proj`");
    sandbox.fails(2, &format!("{train} --out out"), "already holds a model");
    sandbox.fails(2, &format!("{train} --out out --resume"), "was saved with --adapter-only");
    sandbox.fails(2, "train --model llama --adapter-only --out other", "--lora");
}

#[test]
fn merging_keeps_an_update_that_bf16_would_round_away() {
    let sandbox = Sandbox::with_llama();
    sandbox
        .run("train --model llama --data animals.csv --lora 2 --precision bf16-true --lr 1e-5 --steps 20 --out out")
        .success();
    let load = |file: &str| singlet::safetensors::load(sandbox.0.path().join(file), &Device::cpu()).unwrap();
    let (base, merged) = (load("llama/model.safetensors"), load("out/model.safetensors"));
    let adapter = load("out/adapter/adapter_model.safetensors");

    let layer = "model.layers.0.mlp.up_proj";
    let [down, up] =
        ["A", "B"].map(|name| adapter[&format!("base_model.model.{layer}.lora_{name}.weight")].cast(DType::F32));
    let update = up.matmul(&down).unwrap().mul(2.0).unwrap();
    let weight = format!("{layer}.weight");
    let change = merged[&weight].sub(base[&weight].cast(DType::BF16).cast(DType::F32)).unwrap();
    let size = |tensor: &Tensor| tensor.abs().unwrap().sum(.., false).unwrap().item::<f32>().unwrap();
    assert!(size(&change.sub(&update).unwrap()) < 0.01 * size(&update));
}

#[test]
fn sampling_follows_the_seed_and_not_the_batch() {
    let sandbox = Sandbox::with_llama();
    let predict = "predict --model llama --data animals.csv --max-new-tokens 8";
    let texts = |flags: &str| stdout(&sandbox.run(&format!("{predict} {flags}")).success());
    let sampled = texts("--temperature 2 --seed 1");
    assert_eq!(sampled, texts("--temperature 2 --seed 1 --batch-size 1"));
    assert_ne!(sampled, texts("--temperature 2 --seed 2"));
    assert!(texts("") == texts("--temperature 0") && texts("") == texts("--top-p 1e-9"));
    sandbox.fails(2, &format!("{predict} --temperature -1"), "not negative");
    sandbox.fails(2, &format!("{predict} --top-p 0.5 --beams 2"), "does not sample");
    sandbox.fails(2, &format!("{predict} --chat"), "no chat template");
}

#[test]
fn a_template_with_no_end_token_gets_the_models_own() {
    let sandbox = Sandbox::with_llama();
    sandbox.write("llama/chat_template.jinja", "{% for message in messages %}{{ message.content }} and {% endfor %}");
    let turn = |role: &str, content: &str| json!({"role": role, "content": content});
    let rows = [vec![turn("user", "it purrs"), turn("assistant", "cat naps")], vec![turn("user", "it barks")]];
    sandbox.write("chat.jsonl", rows.map(|messages| json!({"messages": messages}).to_string()).join("\n"));
    let said = sandbox.says("train --model llama --data chat.jsonl --steps 30 --lr 0.02 --out out");
    assert!(said.contains("1 training row(s) are left out") && said.contains("line 2"), "{said}");
    sandbox.command("predict --model out --chat").arg("it purrs").assert().stdout("cat naps\n");
    sandbox.fails(2, "train --data chat.jsonl", "the rows are conversations");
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
