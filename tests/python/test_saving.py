"""What Singlet saves, `transformers` and PEFT load whole, and they give its answers."""

import json

import peft
import pytest
import tiny
import transformers as hf
from answers import TEXTS, assert_same_scores, generate, load, logits, texts_of

TARGETS = {
    "classify": ["cat", "dog", "red", "cat"],
    "regression": ["120.5", "-30", "400", "0"],
    "multi-label": ["cat,red", "dog", "", "red"],
}
GENERATORS = {
    "t5": (hf.AutoModelForSeq2SeqLM, peft.AutoPeftModelForSeq2SeqLM),
    "llama": (hf.AutoModelForCausalLM, peft.AutoPeftModelForCausalLM),
}
# PEFT only warns of a weight that an adapter lacks.
pytestmark = pytest.mark.filterwarnings("error:.*missing adapter keys")


def train(singlet, base, rows, *flags):
    singlet("train", "--model", base, "--data", singlet.rows(rows), "--steps", 8, "--lr", 0.01, "--out", "out", *flags)
    return singlet.folder / "out"


def labelled(task):
    return [{"text": text, "target": target} for text, target in zip(TEXTS, TARGETS[task])]


@pytest.mark.parametrize("lora", [[], ["--lora", 2]])
@pytest.mark.parametrize("head", ["linear", "standard"])
@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_encoders(singlet, family, task, head, lora):
    base = tiny.save(singlet.folder / "base", family)
    out = train(singlet, base, labelled(task), "--task", task, "--head", head, *lora)
    predictions = singlet.predict(out, TEXTS)
    model, tokenizer = load(hf.AutoModelForSequenceClassification, out), hf.AutoTokenizer.from_pretrained(out)
    assert_same_scores(predictions, logits(model, tokenizer, TEXTS), task)
    if task == "classify":
        assert [one["label"] for one in hf.pipeline("text-classification", out)(TEXTS)] == texts_of(predictions)
    if lora:
        adapter = out / "adapter"
        model = peft.AutoPeftModelForSequenceClassification.from_pretrained(adapter, num_labels=model.num_labels)
        found = logits(model, hf.AutoTokenizer.from_pretrained(adapter), TEXTS)
        assert_same_scores(predictions, found, task)
        assert_same_scores(singlet.predict(adapter, TEXTS), found, task)


@pytest.mark.parametrize("tokenizer_class", ["BertTokenizer", "PreTrainedTokenizerFast", "SomeOtherTokenizer"])
def test_pairs_and_their_truncation(singlet, tokenizer_class):
    base = tiny.save(singlet.folder / "base", "bert", hf.AutoModelForMaskedLM)
    tiny.edit(base / "tokenizer_config.json", tokenizer_class=tokenizer_class)
    rows = [row | {"pair": pair} for row, pair in zip(labelled("classify"), reversed(TEXTS))]
    out = train(singlet, base, rows, "--pair-column", "pair", "--max-length", 8)
    found = logits(load(hf.AutoModelForSequenceClassification, out), hf.AutoTokenizer.from_pretrained(out), rows)
    assert_same_scores(singlet.predict(out, rows, "--pair-column", "pair"), found)


@pytest.mark.parametrize("lora", [[], ["--lora", 2], ["--lora", 2, "--lora-alpha", 7, "--adapter-only"]])
@pytest.mark.parametrize(
    ("family", "is_tied"), [("t5", True), ("t5", False), ("llama", True), ("llama", False)], ids=str
)
def test_generators(singlet, family, is_tied, lora):
    base = tiny.save(singlet.folder / "base", family, tie_word_embeddings=is_tied)
    out = train(singlet, base, labelled("classify"), "--target-column", "target", *lora)
    expected = texts_of(singlet.predict(out, TEXTS, "--max-new-tokens", 6))
    auto, auto_peft = GENERATORS[family]
    if "--adapter-only" in lora:
        assert not (out / "model.safetensors").exists()
        models = [auto_peft.from_pretrained(out)]
    else:
        models = [load(auto, out), *([auto_peft.from_pretrained(out / "adapter")] if lora else [])]
    for model in models:
        assert generate(model, hf.AutoTokenizer.from_pretrained(out), TEXTS, max_new_tokens=6) == expected


def test_the_template_and_the_generation_config_survive(singlet):
    base = tiny.save(singlet.folder / "base", "llama")
    tiny.edit(base / "generation_config.json", eos_token_id=[2, 3], do_sample=True, temperature=0.6, mine=1)
    out = train(singlet, base, labelled("classify"))
    assert (out / "chat_template.jinja").read_text() == tiny.TEMPLATE
    [before, after] = [json.loads((folder / "generation_config.json").read_text()) for folder in [base, out]]
    assert before == after


def test_a_model_with_no_end_token_learns_to_stop_at_its_tokenizers(singlet):
    base = tiny.save(singlet.folder / "base", "llama", eos_token_id=None)
    out = train(singlet, base, labelled("classify"), "--target-column", "target", "--steps", 60)
    assert texts_of(singlet.predict(out, TEXTS)) == TARGETS["classify"]
    assert (
        generate(load(hf.AutoModelForCausalLM, out), hf.AutoTokenizer.from_pretrained(out), TEXTS)
        == TARGETS["classify"]
    )
