"""transformers, PEFT, Lightning and DistributedDataParallel, with an import as the only change."""

import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import accelerate
import lightning
import peft
import pytest
import safetensors.torch
import tokenizers
import torch
import torchvision
import transformers
from singlet_torch import SingletWarning
from torch import nn


@pytest.fixture(autouse=True)
def own_environment():
    """transformers 4 leaves its precision in a variable, which later tests would inherit."""
    with mock.patch.dict(os.environ):
        yield


def gpt2(dropout=0.0):
    torch.manual_seed(0)
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    marks = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    return transformers.GPT2LMHeadModel(
        transformers.GPT2Config(vocab_size=32, n_embd=16, n_layer=1, n_head=2, **rates, **marks)
    )


def train(model, folder, resume=None, **options):
    """The loss of each step, and the devices and dtypes of the logits."""
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.arange(128).view(16, 8) * 7 % 32]
    settings = {"max_steps": 4, "per_device_train_batch_size": 2, "learning_rate": 0.01, "logging_steps": 1}
    arguments = transformers.TrainingArguments(folder, save_steps=2, disable_tqdm=True, **settings, **options)
    seen = set()
    model.lm_head.register_forward_hook(lambda module, inputs, logits: seen.add((logits.device.type, logits.dtype)))
    trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:2])
    trainer.train(resume)
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return [*losses, trainer.evaluate()["eval_loss"]], seen


@pytest.mark.parametrize("lora", [False, True])
def test_the_trainer_takes_singlet_and_follows_the_cpu(tmp_path, lora):
    def model():
        return peft.get_peft_model(gpt2(), peft.LoraConfig(task_type="CAUSAL_LM")) if lora else gpt2()

    (expected, on_cpu), (losses, seen) = train(model(), tmp_path, use_cpu=True), train(model(), tmp_path)
    assert (on_cpu, seen) == ({("cpu", torch.float32)}, {("singlet", torch.float32)})
    assert losses == pytest.approx(expected, rel=1e-3)


def test_the_trainer_computes_in_bf16_and_resumes_with_its_dropout(tmp_path):
    losses, seen = train(gpt2(0.3), tmp_path, bf16=True)
    assert seen == {("singlet", torch.bfloat16)}
    assert train(gpt2(0.3), tmp_path, tmp_path / "checkpoint-2", bf16=True)[0] == pytest.approx(losses, rel=1e-5)


def test_the_trainer_scales_its_loss_in_fp16(tmp_path):
    losses, seen = train(gpt2(), tmp_path, fp16=True)
    assert seen == {("singlet", torch.float16)}
    assert torch.load(tmp_path / "checkpoint-4/scaler.pt")["_growth_tracker"] == 4
    assert losses == pytest.approx(train(gpt2(), tmp_path, use_cpu=True)[0], rel=1e-2)


def test_a_model_that_a_trainer_moves_to_the_cpu_is_heard_of(tmp_path):
    with pytest.warns(SingletWarning, match="training on cpu"):
        train(gpt2().to("singlet"), tmp_path, use_cpu=True)


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}, {"do_sample": True, "top_k": 5, "top_p": 0.01}])
def test_generation_follows_the_cpu(agrees, options):
    def program(device):
        prompts = torch.tensor([[0, 5, 6], [7, 8, 9]], device=device)
        return gpt2().to(device).eval().generate(prompts, attention_mask=prompts > 0, max_new_tokens=6, **options)

    agrees(program)


@pytest.fixture
def saved(tmp_path):
    """The folder of a model and its tokenizer."""
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(number): number for number in range(32)}, "0"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path)
    gpt2().save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize("device_map", [None, "singlet", "auto"])
def test_a_saved_model_loads_and_trains(agrees, saved, device_map):
    def program(device):
        if device == "cpu" or device_map is None:
            model = transformers.AutoModelForCausalLM.from_pretrained(saved).to(device)
        else:
            model = transformers.AutoModelForCausalLM.from_pretrained(saved, device_map=device_map)
        ids = torch.tensor([[3, 4, 5]], device=device)
        model.train()(ids, labels=ids).loss.backward()
        return model.lm_head.weight.grad

    agrees(program)


def test_a_pipeline_takes_singlet_unless_it_is_given_the_cpu(saved):
    def pipeline(model, **options):
        return transformers.pipeline("text-generation", model, tokenizer=str(saved), **options)

    pipelines = [pipeline(str(saved), device="cpu"), pipeline(str(saved)), pipeline(gpt2().to("singlet"))]
    assert [one.model.device.type for one in pipelines] == ["cpu", "singlet", "singlet"]
    texts = [one("5", max_new_tokens=4, do_sample=False)[0]["generated_text"] for one in pipelines]
    assert texts == [texts[0]] * 3


def test_a_saved_adapter_loads(agrees, tmp_path):
    peft.get_peft_model(gpt2(), peft.LoraConfig(init_lora_weights=False)).save_pretrained(tmp_path)
    ids = torch.tensor([[3, 4, 5]])
    agrees(lambda device: peft.PeftModel.from_pretrained(gpt2().to(device), tmp_path)(ids.to(device)).logits)


def test_safetensors_loads_onto_the_device(tmp_path):
    safetensors.torch.save_file({"x": torch.arange(3, device="singlet")}, tmp_path / "file")
    x = safetensors.torch.load_file(tmp_path / "file", device="singlet")["x"]
    assert (x.device.type, x.tolist()) == ("singlet", [0, 1, 2])


def test_accelerate_resumes_the_random_numbers(tmp_path):
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerator = accelerate.Accelerator()
    accelerator.save_state(tmp_path)
    first = torch.rand(4, device=accelerator.device)
    accelerator.load_state(tmp_path)
    assert first.device.type == "singlet" and torch.equal(torch.rand(4, device="singlet"), first)


@pytest.mark.parametrize("imports", ["accelerate, singlet_torch", "singlet_torch, accelerate"])
def test_accelerate_still_takes_cuda_first(python, imports):
    pretend = "torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 1"
    assert python(f"import torch, {imports}; {pretend}; print(accelerate.PartialState().device)").stdout == "cuda\n"


def test_torchvisions_ops_take_the_mixed_dtypes_of_autocast(agrees, fallbacks):
    def program(device):
        boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 5], [5, 5, 7, 7]], device=device)
        scores, images = torch.rand(3).bfloat16().to(device), torch.rand(1, 2, 8, 8).bfloat16().to(device)
        with torch.autocast(device, torch.bfloat16):
            kept = torchvision.ops.nms(boxes, scores, 0.5)
            return kept, torchvision.ops.roi_align(images, [boxes[kept]], 2).bfloat16()

    agrees(program)
    assert fallbacks() == 2


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = nn.Linear(4, 2), set()

    def training_step(self, x):
        y = self.layer(x)
        self.seen.add((y.device.type, y.dtype))
        self.log("loss", loss := y.float().square().mean())
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.1)


@pytest.mark.parametrize(
    ("accelerator", "precision", "dtype"),
    [("auto", "32-true", torch.float32), ("singlet", "bf16-mixed", torch.bfloat16), ("gpu", "16-mixed", torch.float16)],
)
@pytest.mark.filterwarnings("error:.*CUDA is not available")
def test_lightning_takes_singlet_at_its_precision(tmp_path, accelerator, precision, dtype):
    model, rows = Regression(), torch.randn(8, 4)
    start = model.layer(rows).square().mean()
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "default_root_dir": tmp_path}
    trainer = lightning.Trainer(accelerator=accelerator, precision=precision, max_epochs=3, **quiet)
    trainer.fit(model, torch.utils.data.DataLoader(rows, 4))
    assert model.seen == {("singlet", dtype)}
    assert dtype != torch.float16 or trainer.precision_plugin.scaler.is_enabled()
    saved = Regression.load_from_checkpoint(trainer.checkpoint_callback.best_model_path, map_location="cpu")
    assert saved.layer(rows).square().mean() < start / 2


def test_fabric_takes_singlet_at_its_precision():
    fabric = lightning.Fabric(precision="bf16-mixed")
    with fabric.autocast():
        y = nn.Linear(2, 2).to(fabric.device)(torch.ones(2, device=fabric.device))
    assert (y.device.type, y.dtype) == ("singlet", torch.bfloat16)


def test_a_framework_that_was_imported_first_is_patched_too(python):
    done = python("import accelerate, singlet_torch; assert accelerate.Accelerator().device.type == 'singlet'")
    assert "Accelerate would have picked the CPU" in done.stderr


@pytest.mark.parametrize("program", ["ranks.py", "ranks_in_frameworks.py"])
def test_two_ranks_train_as_one_process(program, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", Path(__file__).with_name(program)]
    done = subprocess.run(launch, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.stdout.count("agrees") == 2, done.stderr
