"""What `transformers` makes of the same texts, to compare with."""

import pytest
import torch
import transformers as hf

TEXTS = ["it purrs", "It barks and runs ", "my  red Cat, 12 cards.", "naps"]


def load(auto, folder, **options):
    model, report = auto.from_pretrained(folder, output_loading_info=True, **options)
    assert not report["missing_keys"] and not report["mismatched_keys"], report
    assert all(key.startswith(("head.", "pooler.", "roberta.pooler.")) for key in report["unexpected_keys"]), report
    return model


@torch.no_grad()
def generate(model, tokenizer, prompts, **options):
    """Each prompt is a text or its ids."""
    texts = []
    for prompt in prompts:
        ids = torch.tensor([tokenizer(prompt).input_ids if isinstance(prompt, str) else prompt])
        output = model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options)[0].tolist()
        new = output[1 if model.config.is_encoder_decoder else ids.shape[1] :]
        ends = model.generation_config.eos_token_id
        is_ended = new[-1] in (ends if isinstance(ends, list) else [ends])
        texts.append(tokenizer.decode(new[:-1] if is_ended else new, skip_special_tokens=True))
    return texts


@torch.no_grad()
def logits(model, tokenizer, rows):
    rows = [{"text": row} if isinstance(row, str) else row for row in rows]
    encode = [tokenizer(row["text"], row.get("pair"), truncation=True, return_tensors="pt") for row in rows]
    return torch.cat([model.eval()(**inputs).logits for inputs in encode])


def assert_same_scores(predictions, logits, task="classify"):
    if task == "regression":
        found, expected = [[float(one["text"])] for one in predictions], logits
    else:
        found = [list(one["probabilities"].values()) for one in predictions]
        expected = logits.sigmoid() if task == "multi-label" else logits.softmax(-1)
    torch.testing.assert_close(torch.tensor(found), expected, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def assert_same_causal_loss(loss, folder, rows):
    """Each row has its ids, and its labels with -100 for those that are not learnt."""
    model = load(hf.AutoModelForCausalLM, folder)
    counts = [sum(label != -100 for label in labels[1:]) for _, labels in rows]
    losses = [model(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item() for ids, labels in rows]
    assert loss == pytest.approx(sum(loss * count for loss, count in zip(losses, counts)) / sum(counts), rel=1e-5)


def texts_of(predictions):
    return [one["text"] for one in predictions]
