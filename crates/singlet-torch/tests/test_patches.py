"""One test for each name of PyTorch's that the package replaces, and for each hook without which PyTorch fails."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from singlet_torch import _patches
from torch import nn
from torch.utils.data import DataLoader


def test_an_exception_in_a_backward_pass_reaches_its_caller():
    def fail():
        y = torch.ones(2, device="singlet", requires_grad=True) * 2
        y.register_hook(lambda gradient: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            y.sum().backward()
        caught.append(True)

    caught = []
    fail()
    thread = threading.Thread(target=fail)
    thread.start()
    thread.join()
    assert caught == [True, True]


def test_a_foreach_optimizer_updates_each_parameter_in_one_kernel():
    parameters = [torch.randn(64 + size).to("singlet") for size in range(200)]
    optimizer = torch.optim.AdamW(parameters, foreach=True)
    for _ in range(2):
        for parameter in parameters:
            parameter.grad = torch.randn(parameter.shape).to("singlet")
        before = torch.singlet.report()["dispatches"]
        optimizer.step()
    assert torch.singlet.report()["dispatches"] - before == len(parameters)


def test_storages_can_be_made():
    storage = torch.UntypedStorage([1, 2, 3], device="singlet")
    assert storage.clone().cpu().tolist() == [1, 2, 3]
    assert (storage.new().nbytes(), torch.UntypedStorage(8, device="singlet").nbytes()) == (0, 8)
    assert torch.UntypedStorage(8).device.type == "cpu"


def test_compile_leaves_the_graph_to_singlet():
    x = torch.randn(4, device="singlet")
    torch.testing.assert_close(torch.compile(lambda x: x.sin() + 1)(x), x.sin() + 1)


def test_generators_are_still_generators():
    assert torch.Generator("singlet").device.type == "singlet"
    assert type(torch.Generator()) is type(torch.default_generator)
    assert isinstance(torch.default_generator, torch.Generator) and not isinstance(3, torch.Generator)


def test_transformer_layers_infer_without_their_fused_kernels(agrees):
    def program(device):
        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).to(device).eval()
        is_padding = torch.tensor([[False] * 3, [False, False, True]], device=device)
        with torch.inference_mode():
            return encoder(torch.randn(2, 3, 8).to(device), src_key_padding_mask=is_padding)[:, :2]

    agrees(program, rtol=1e-4, atol=1e-5)


def test_the_accelerator_module_serves_the_device():
    kept = torch.ones(100, device="singlet") + 1
    torch.accelerator.synchronize()
    torch.accelerator.empty_cache()
    assert torch.accelerator.current_accelerator().type == "singlet"
    assert torch.accelerator.max_memory_allocated() >= torch.accelerator.memory_allocated() >= kept.nbytes
    with pytest.raises(NotImplementedError, match="no figures for `get_memory_info`"):
        torch.accelerator.get_memory_info(0)


@pytest.mark.skipif(not hasattr(torch.accelerator, "random"), reason="PyTorch has it from 2.14 on")
def test_the_accelerator_module_has_the_random_state():
    torch.manual_seed(7)
    assert torch.accelerator.random.initial_seed(0) == 7
    assert torch.equal(torch.accelerator.random.get_rng_state(), torch.singlet.get_rng_state())


def test_a_name_that_is_gone_fails_the_import():
    with pytest.raises(ImportError, match="has no `_gone`"):
        _patches.replace(torch.autograd, "_gone", lambda original: original)


def test_a_loader_pins_and_forks_after_the_device_is_open():
    total = torch.zeros(2, device="singlet")
    for batch in DataLoader(torch.ones(6, 2), 2, num_workers=1, pin_memory=True):
        total += batch.to("singlet", non_blocking=True).sum(0)
    assert total.to("cpu", non_blocking=True).tolist() == [6, 6]


@pytest.mark.skipif(sys.platform != "linux", reason="only there do workers fork")
def test_a_forked_worker_cannot_use_the_device():
    def collate(rows):
        return torch.stack(rows).to("singlet")

    with pytest.raises(RuntimeError, match="forked"):
        next(iter(DataLoader(torch.ones(2, 2), num_workers=1, collate_fn=collate, multiprocessing_context="fork")))


def test_importing_changes_no_result_on_the_cpu(python):
    program = """
        import torch
        from torch import nn

        def run():
            torch.manual_seed(0)
            model = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
            optimizer, x = torch.optim.AdamW(model.parameters()), torch.randn(2, 3, 8)
            model(x).square().sum().backward()
            optimizer.step()
            with torch.no_grad():
                return model.eval()(x)

        before = run()
        import singlet_torch
        assert torch.equal(run(), before) and not torch.singlet.is_initialized()
    """
    assert "singlet" not in python(program).stderr


def test_triton_is_loaded_before_any_driver(python, tmp_path):
    (tmp_path / "triton.py").touch()
    python(f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import singlet_torch; assert 'triton' in sys.modules")


def test_an_optimizer_can_be_made_after_every_driver_was_loaded(python, monkeypatch):
    monkeypatch.delenv("WGPU_BACKEND", raising=False)
    python("import singlet_torch, torch; torch.optim.SGD([torch.ones(1, device='singlet')])", SINGLET_DEVICE="auto")


def test_the_probe_names_the_device():
    printed = subprocess.run([sys.executable, "-m", "singlet_torch"], capture_output=True, text=True, check=True).stdout
    assert f"selected     {torch.singlet.get_device_name()} (" in printed and "self-test    pass" in printed


def test_the_readmes_example_learns(python):
    readme = (Path(__file__).parents[3] / "README.md").read_text(encoding="utf-8")
    loss, report = python(readme.split("```python")[1].split("```")[0]).stdout.split(" ", 1)
    assert float(loss) < 0.1 and "'fallbacks': []" in report


def test_an_op_that_pytorch_has_dropped_does_not_stop_the_import(python):
    hide = """
import torch, torch._decomp, torch._meta_registrations
namespace, own = type(torch.ops.aten), type(torch.ops.aten).__getattr__
vars(torch.ops.aten).pop("cholesky_solve", None)
namespace.__getattr__ = lambda ops, name: own(ops, "dropped" if name == "cholesky_solve" else name)
assert not hasattr(torch.ops.aten, "cholesky_solve")
"""
    assert python(hide + "import singlet_torch; print(torch.ones(2, device='singlet').sum().item())").stdout == "2.0\n"
