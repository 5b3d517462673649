"""Tiny checkpoints of each family, with random weights, as `transformers` saves them."""

import json
import string

import torch
import transformers as hf

WORDS = ["it", "purrs", "barks", "and", "naps", "runs", "cat", "dog", "red", "my", "card", "user", "assistant"]
LETTERS = list(string.ascii_lowercase + "CIT,.:0123456789")
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role + ': ' + message['content'].strip() + eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)


def numbered(tokens):
    return {token: number for number, token in enumerate(dict.fromkeys(tokens))}


def merges(space):
    """Merges that spell each word, after a `space`, from left to right."""
    pairs = [(space + word[:end], word[end]) for word in WORDS for end in range(len(word))]
    return list(dict.fromkeys(pairs))


def pieces():
    return [("▁" + word, -2.0) for word in WORDS] + [(letter, -5.0) for letter in ["▁", *LETTERS]]


def tokenizer_of(family):
    if family == "t5":
        return hf.T5Tokenizer([("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *pieces()], extra_ids=0)
    if family == "bert":
        special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        return hf.BertTokenizer(numbered(special + WORDS + LETTERS + ["##s", "It", "Cat"]))
    if family == "xlm-roberta":
        special = [(token, 0.0) for token in ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]]
        return hf.XLMRobertaTokenizer(special + pieces())
    space = "▁" if family == "llama" else "Ġ"
    tokens = [space, *LETTERS, *(left + right for left, right in merges(space))]
    if family == "roberta":
        return hf.RobertaTokenizer(numbered(["<s>", "<pad>", "</s>", "<unk>", "<mask>", *tokens]), merges(space))
    tokenizer = hf.LlamaTokenizer(numbered(["<unk>", "<s>", "</s>", *tokens]), merges(space), add_bos_token=True)
    tokenizer.chat_template = TEMPLATE
    return tokenizer


def save(folder, family, auto=None, width=16, layers=2, **changes):
    """Saves a model of the class `auto`, by default the family's usual one. The `changes` go into its config."""
    tokenizer = tokenizer_of(family)
    if family == "t5":
        sizes = {"d_model": width, "d_ff": width, "d_kv": 4, "num_heads": 2, "num_layers": layers}
        sizes.update(decoder_start_token_id=0)
    else:
        sizes = {
            "hidden_size": width,
            "intermediate_size": width,
            "num_hidden_layers": layers,
            "num_attention_heads": 2,
        }
        sizes.update(max_position_embeddings=48, initializer_range=0.3)
    config = hf.AutoConfig.for_model(family, **{"vocab_size": len(tokenizer), **sizes, **changes})
    torch.manual_seed(0)
    usual = {"t5": hf.AutoModelForSeq2SeqLM, "llama": hf.AutoModelForCausalLM}.get(family, hf.AutoModel)
    (auto or usual).from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def edit(path, **changes):
    """Changes keys of a JSON file. `...` removes one."""
    keys = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in keys.items() if value is not ...}))
