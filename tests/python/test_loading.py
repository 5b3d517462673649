"""Singlet reads a checkpoint as `transformers` and PEFT do, or refuses it by name."""

import json

import peft
import pytest
import tiny
import torch
import transformers as hf
from answers import TEXTS, assert_same_causal_loss, assert_same_scores, generate, load, logits, texts_of
from safetensors.torch import load_file, save_file

CLASSIFIER = hf.AutoModelForSequenceClassification
AUTO = {"t5": hf.AutoModelForSeq2SeqLM, "llama": hf.AutoModelForCausalLM}
ODD_TEXTS = [*TEXTS, "my card ", " Caté [SEP] <mask> </s> dog", "it 猫 runs " * 30]


def assert_same_text(singlet, folder, family, limit=("--max-new-tokens", 8)):
    options = {"max_new_tokens": limit[1]} if limit else {}
    expected = generate(load(AUTO[family], folder), hf.AutoTokenizer.from_pretrained(folder), TEXTS, **options)
    assert texts_of(singlet.predict(folder, TEXTS, *limit)) == expected
    return expected


def assert_same_classes(singlet, folder, texts=ODD_TEXTS):
    found = logits(load(CLASSIFIER, folder), hf.AutoTokenizer.from_pretrained(folder), texts)
    assert_same_scores(singlet.predict(folder, texts), found)


def classifier(singlet, family, **changes):
    folder = tiny.save(singlet.folder / "model", family, CLASSIFIER, **{"num_labels": 3, **changes})
    tiny.edit(folder / "tokenizer_config.json", model_max_length=40)
    return folder


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        ("bert", {"do_lower_case": False}),
        ("bert", {"strip_accents": False, "tokenize_chinese_chars": False}),
        ("bert", {"truncation_side": "left", "model_max_length": 9}),
        ("bert", {"split_special_tokens": True}),
        ("bert", {"tokenizer_class": ..., "do_lower_case": ..., "cls_token": "[MASK]"}),
        ("bert", {"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": False}),
        ("bert", {"additional_special_tokens": ["Cat"], "extra_special_tokens": ...}),
        ("roberta", {}),
        ("roberta", {"add_prefix_space": True}),
        ("xlm-roberta", {}),
        ("xlm-roberta", {"add_prefix_space": False}),
    ],
    ids=str,
)
def test_tokenizer_configs(singlet, family, keys):
    folder = classifier(singlet, family)
    tiny.edit(folder / "tokenizer_config.json", **keys)
    assert_same_classes(singlet, folder)


def test_the_config_overrules_a_cased_tokenizer_file(singlet):
    folder = classifier(singlet, "bert")
    tiny.edit(folder / "tokenizer.json", normalizer=None)
    assert_same_classes(singlet, folder)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_vocabulary_without_tokenizer_json(singlet, family):
    folder = classifier(singlet, family)
    hf.AutoTokenizer.from_pretrained(folder).backend_tokenizer.model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    assert_same_classes(singlet, folder)
    singlet("train", "--model", folder, "--data", singlet.rows([{"text": "it", "target": 1}]), "--out", "out")
    assert_same_classes(singlet, singlet.folder / "out")


@pytest.mark.parametrize("activation", ["gelu_new", "gelu_fast", "quick_gelu", "relu2", "silu", "leaky_relu", "tanh"])
def test_activations(singlet, activation):
    assert_same_classes(singlet, classifier(singlet, "bert", hidden_act=activation), TEXTS)


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize(
    ("task", "keys", "targets", "labels"),
    [
        ("classify", {"num_labels": 2}, [0, 1, 1, 0], [0, 1, 1, 0]),
        ("regression", {"num_labels": 1}, [0, 1, 0.5, 0], [0, 1, 0.5, 0]),
        (
            "multi-label",
            {"id2label": {0: "a", 1: "b"}, "problem_type": "multi_label_classification"},
            ["a", ["b", "a"], "", "b"],
            [[1.0, 0], [1, 1], [0, 0], [0, 1]],
        ),
    ],
)
def test_a_foreign_head_predicts_and_trains_as_in_pytorch(singlet, family, task, keys, targets, labels):
    folder = tiny.save(singlet.folder / "model", family, CLASSIFIER, **keys)
    rows = [{"text": text, "pair": "my card", "target": target} for text, target in zip(TEXTS, targets)]
    model, tokenizer = load(CLASSIFIER, folder), hf.AutoTokenizer.from_pretrained(folder)
    assert_same_scores(singlet.predict(folder, rows, "--pair-column", "pair"), logits(model, tokenizer, rows), task)

    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    inputs = tokenizer(TEXTS, ["my card"] * 4, padding=True, return_tensors="pt")
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(**inputs, labels=torch.tensor(labels)).loss
        loss.backward()
        optimizer.step()
    flags = ["--data", singlet.rows(rows), "--pair-column", "pair", "--steps", 3, "--lr", 1e-3, "--dropout", 0]
    assert singlet("train", "--model", folder, *flags)["loss"] == pytest.approx(loss.item(), rel=1e-3)


def test_new_labels_follow_the_old(singlet):
    folder = classifier(singlet, "roberta", id2label={0: "red", 1: "dog", 2: "cat"})
    rows = singlet.rows([{"text": "it", "target": "dog"}, {"text": "naps", "target": "ant"}])
    singlet("train", "--model", folder, "--data", rows, "--lr", 0, "--out", "out")
    models = [load(CLASSIFIER, path) for path in [folder, singlet.folder / "out"]]
    before, after = [logits(model, hf.AutoTokenizer.from_pretrained(folder), TEXTS) for model in models]
    assert list(models[1].config.id2label.values()) == ["red", "dog", "cat", "ant"]
    torch.testing.assert_close(after[:, :3], before)


def test_numbers_that_run_past_the_classes_are_new_labels(singlet):
    folder = classifier(singlet, "bert", id2label={0: "1 star", 1: "2 stars", 2: "3 stars"})
    rows = singlet.rows([{"text": "it", "target": stars} for stars in [1, 2, 3]])
    singlet("train", "--model", folder, "--data", rows, "--out", "out")
    assert list(singlet.predict("out", ["it"])[0]["probabilities"])[3:] == ["1", "2", "3"]


@pytest.mark.parametrize(
    "keys",
    [
        {"eos_token_id": [1]},
        {"feed_forward_proj": "gated-gelu_new"},
        {"feed_forward_proj": "gated-silu", "tie_word_embeddings": False},
        {"feed_forward_proj": "gelu", "num_decoder_layers": 1},
    ],
    ids=str,
)
def test_t5_configs(singlet, keys):
    folder = tiny.save(singlet.folder / "model", "t5", **keys)
    model, tokenizer = load(AUTO["t5"], folder), hf.AutoTokenizer.from_pretrained(folder)
    expected = model(**tokenizer("my card ", text_target="red cat", return_tensors="pt")).loss.item()
    # The file's own pipeline makes a token of the last space.
    tiny.edit(folder / "tokenizer.json", pre_tokenizer={"type": "Metaspace", "replacement": "▁"})
    assert singlet.loss(folder, [{"text": "my card ", "target": "red cat"}]) == pytest.approx(expected, rel=1e-5)
    assert_same_text(singlet, folder, "t5")


def test_a_target_that_cannot_be_spelt_is_named(singlet):
    singlet.loss(tiny.save(singlet.folder / "model", "t5"), [{"text": "it", "target": one} for one in ["a", "a{"]])
    assert "`a{`" in singlet.stderr and "line 2" in singlet.stderr and "line 1" not in singlet.stderr


def test_a_stored_head_is_used_though_the_config_ties_it(singlet):
    folder = tiny.save(singlet.folder / "model", "llama")
    tiny.edit(folder / "config.json", tie_word_embeddings=True)
    assert_same_text(singlet, folder, "llama")


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("family", AUTO)
@pytest.mark.parametrize(
    "keys",
    [
        {"eos_token_id": list(range(1, 30))},
        {"eos_token_id": ...},
        {"repetition_penalty": 1.8},
        {"no_repeat_ngram_size": 2},
        {"eos_token_id": list(range(1, 50)), "min_new_tokens": 4},
        {"eos_token_id": list(range(1, 50)), "min_length": 7, "renormalize_logits": True},
        {"suppress_tokens": list(range(20, 50)), "begin_suppress_tokens": list(range(20))},
        {"bad_words_ids": [[token, token] for token in range(3, 55)] + [[7]]},
        {"forced_bos_token_id": 9, "forced_eos_token_id": 8},
        {"eos_token_id": list(range(1, 30)), "length_penalty": 2.0, "early_stopping": "never"},
        {"eos_token_id": list(range(1, 30)), "length_penalty": -0.5, "early_stopping": True},
    ],
    ids=lambda keys: "-".join(keys),
)
def test_generation_configs(singlet, family, keys, beams):
    folder = tiny.save(singlet.folder / "model", family, tie_word_embeddings=False)
    tiny.edit(folder / "generation_config.json", num_beams=beams, **keys)
    assert_same_text(singlet, folder, family)


@pytest.mark.parametrize("family", AUTO)
@pytest.mark.parametrize("keys", [{"max_new_tokens": 3}, {"max_length": 20}], ids=str)
def test_limits_in_the_generation_config(singlet, family, keys):
    folder = tiny.save(singlet.folder / "model", family)
    tiny.edit(folder / "generation_config.json", **keys)
    assert_same_text(singlet, folder, family, limit=())


def test_generation_keys_in_the_models_config(singlet):
    folder = tiny.save(singlet.folder / "model", "llama", eos_token_id=None)
    (folder / "generation_config.json").unlink()
    tiny.edit(folder / "config.json", repetition_penalty=2.0, num_beams=2)
    assert_same_text(singlet, folder, "llama")


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("generation_config.json", "sequence_bias", [[[5], 2.0]]),
        ("generation_config.json", "num_beam_groups", 2),
        ("config.json", "is_causal", False),
        ("config.json", "sliding_window", 2),
        ("config.json", "quantization_config", {"quant_method": "gptq"}),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(singlet, file, key, value):
    folder = tiny.save(singlet.folder / "model", "llama")
    tiny.edit(folder / file, **{key: value})
    assert f"`{key}`" in singlet.refusal("predict", "--model", folder, "it purrs")


@pytest.mark.parametrize("keys", [{"legacy": True}, {"add_prefix_space": False}, {"add_eos_token": True}], ids=str)
def test_a_whole_text_has_one_start_and_one_end(singlet, keys):
    folder = tiny.save(singlet.folder / "model", "llama")
    tokenizer = hf.AutoTokenizer.from_pretrained(folder, **keys)
    tokenizer.add_bos_token = True
    tokenizer.save_pretrained(folder)
    tiny.edit(folder / "tokenizer_config.json", **keys)
    for text in ["red cat", "<s> red cat", "<s>red cat</s>"]:
        ids = [1, *(id for id in tokenizer(text).input_ids if id not in [1, 2]), 2]
        assert_same_causal_loss(singlet.loss(folder, [{"text": text}]), folder, [(ids, ids)])


def test_byte_pairs_are_not_cleaned_up(singlet):
    folder = tiny.save(singlet.folder / "model", "llama")
    tiny.edit(folder / "tokenizer_config.json", clean_up_tokenization_spaces=True)
    rows = singlet.rows([{"prompt": "it", "completion": "a , b . c"}])
    assert (
        singlet("train", "--model", folder, "--data", rows, "--eval", rows, "--steps", 60, "--lr", 0.01)["accuracy"]
        == 1
    )


CONVERSATION = [
    {"role": role, "content": content}
    for role, content in zip(["user", "assistant"] * 2, ["it purrs", " cat ", "it barks", "red dog"])
]
# With blocks on lines of their own, and the tag that `transformers` finds the assistant's turns by.
TAGGED_TEMPLATE = """{{ bos_token }}
{%- for message in messages %}
  {% if message.role not in ['user', 'assistant'] %}{{ raise_exception('no such role: ' ~ message.role) }}{% endif %}
  {{- message.role ~ ':' -}}
  {% if message.role == 'assistant' %}
    {% generation %} {{ message.content | trim }}{{ eos_token }}{% endgeneration %}
  {% else %} {{ message.content.strip() }}.{% endif %}
{% endfor %}
{% if add_generation_prompt %}assistant:{% endif %}"""


def test_only_the_assistants_turns_are_learnt(singlet):
    folder = tiny.save(singlet.folder / "model", "llama", max_position_embeddings=128)
    (folder / "chat_template.jinja").write_text(TAGGED_TEMPLATE)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    marked = tokenizer.apply_chat_template(CONVERSATION, return_assistant_tokens_mask=True)
    labels = [id if is_learnt else -100 for id, is_learnt in zip(marked["input_ids"], marked["assistant_masks"])]
    assert_same_causal_loss(singlet.loss(folder, [{"messages": CONVERSATION}]), folder, [(marked["input_ids"], labels)])

    rows = singlet.rows([{"messages": CONVERSATION}, {"messages": [{"role": "tool", "content": "it"}]}])
    assert "line 2: the chat template refuses it: no such role: tool" in singlet.refusal(
        "eval", "--model", folder, "--data", rows
    )


def test_a_turn_is_learnt_though_the_template_drops_its_reasoning(singlet):
    folder = tiny.save(singlet.folder / "model", "llama", max_position_embeddings=128)
    (folder / "chat_template.jinja").write_text(tiny.TEMPLATE.replace(".strip()", ".split('</think>')[-1].strip()"))
    reasoned = [*CONVERSATION[:3], {"role": "assistant", "content": "<think>it runs</think>red dog"}]
    assert singlet.loss(folder, [{"messages": reasoned}]) == singlet.loss(folder, [{"messages": CONVERSATION}])


def test_a_chat_model_learns_to_answer_and_to_stop(singlet):
    folder = tiny.save(singlet.folder / "model", "llama", max_position_embeddings=128)
    (folder / "chat_template.jinja").unlink()
    # The turns end with a token that the model does not yet stop at.
    template = tiny.TEMPLATE.replace("eos_token", "unk_token")
    tiny.edit(folder / "tokenizer_config.json", chat_template=[{"name": "default", "template": template}])
    rows = singlet.rows([{"messages": CONVERSATION[:2]}, {"messages": CONVERSATION[2:]}])
    singlet("train", "--model", folder, "--data", rows, "--steps", 80, "--lr", 0.01, "--out", "out")

    out = singlet.folder / "out"
    tokenizer = hf.AutoTokenizer.from_pretrained(out)
    prompts = [
        tokenizer.apply_chat_template([turn], add_generation_prompt=True)["input_ids"] for turn in CONVERSATION[::2]
    ]
    assert generate(load(AUTO["llama"], out), tokenizer, prompts) == ["cat", "red dog"]
    assert texts_of(singlet.predict(out, ["it purrs", "it barks"], "--chat")) == ["cat", "red dog"]
    assert "--chat" not in singlet.stderr
    singlet.predict(out, ["it purrs"])
    assert "--chat" in singlet.stderr


def adapt(folder, auto, **options):
    config = peft.LoraConfig(r=2, lora_alpha=5, init_lora_weights=False, **options)
    model = peft.get_peft_model(auto.from_pretrained(folder), config).eval()
    model.save_pretrained(folder.parent / "adapter")
    return model, folder.parent / "adapter"


@pytest.mark.parametrize(
    "options", [{}, {"use_rslora": True, "target_modules": "all-linear"}, {"modules_to_save": ["lm_head"]}], ids=str
)
def test_an_adapter_from_peft(singlet, options):
    folder = tiny.save(singlet.folder / "model", "llama")
    model, adapter = adapt(folder, AUTO["llama"], task_type="CAUSAL_LM", **options)
    expected = generate(model, hf.AutoTokenizer.from_pretrained(folder), TEXTS, max_new_tokens=8)
    assert texts_of(singlet.predict(adapter, TEXTS, "--max-new-tokens", 8)) == expected


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_classifiers_adapter_from_peft_goes_on_training(singlet, family):
    folder = tiny.save(singlet.folder / "model", family)
    model, adapter = adapt(folder, CLASSIFIER, task_type="SEQ_CLS", target_modules=["query", "dense"])
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    assert_same_scores(singlet.predict(adapter, TEXTS), logits(model, tokenizer, TEXTS))

    flags = ["train", "--model", adapter, "--data", singlet.rows([{"text": "it", "target": 1}]), "--out", "out"]
    assert "of rank 2 and alpha 5" in singlet.refusal(*flags, "--lora", 3)
    singlet(*flags, "--lora", 2, "--lr", 0)
    again = peft.AutoPeftModelForSequenceClassification.from_pretrained(singlet.folder / "out/adapter")
    assert json.loads((singlet.folder / "out/adapter/adapter_config.json").read_text())["lora_alpha"] == 5
    torch.testing.assert_close(logits(again, tokenizer, TEXTS), logits(model, tokenizer, TEXTS))


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_an_adapter_with_its_own_biases(singlet, family):
    folder = tiny.save(singlet.folder / "model", family)
    model, adapter = adapt(folder, CLASSIFIER, task_type="SEQ_CLS", bias="all")
    for name, bias in model.named_parameters():
        if name.endswith("bias") and bias.requires_grad:
            bias.data.normal_()
    model.save_pretrained(adapter)
    assert_same_scores(singlet.predict(adapter, TEXTS), logits(model, hf.AutoTokenizer.from_pretrained(folder), TEXTS))


def test_an_adapter_that_cannot_be_followed_is_refused_by_name(singlet):
    folder = tiny.save(singlet.folder / "model", "llama")
    _, adapter = adapt(folder, AUTO["llama"])
    weights = load_file(adapter / "adapter_model.safetensors")
    save_file(weights | {"base_model.model.score.weight": torch.zeros(2, 16)}, adapter / "adapter_model.safetensors")
    assert "no place for its `score.weight`" in singlet.refusal("predict", "--model", adapter, "it")
    tiny.edit(adapter / "adapter_config.json", use_dora=True)
    assert "`use_dora`" in singlet.refusal("predict", "--model", adapter, "it")
