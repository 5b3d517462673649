"""What depends on the backend: training, waiting, errors from the device, f64 and the fallback policy."""

import signal
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn


def test_a_model_trains_as_on_the_cpu_with_no_fp64(agrees):
    def program(device):
        model = nn.Sequential(nn.Embedding(9, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 9)).to(device)
        optimizer, ids, losses = torch.optim.AdamW(model.parameters(), lr=0.01), torch.arange(9, device=device), []
        for _ in range(3):
            optimizer.zero_grad()
            losses.append(F.cross_entropy(model(ids), ids.flip(0)) * 0.1)
            losses[-1].backward()
            optimizer.step()
        return torch.stack(losses)

    before = torch.singlet.report()["fp64_pipelines"]
    agrees(program)
    assert torch.singlet.report()["fp64_pipelines"] == before


def test_an_index_out_of_range_is_an_error_that_spares_other_tensors():
    table = torch.ones(3, 2, device="singlet")
    with pytest.raises(IndexError):
        F.embedding(torch.tensor([0, 3]).to("singlet"), table).cpu()
    computed = (table[:, 0] * 5).long()
    column = table[:, 0]
    for bad in (
        table[computed],
        table.index_select(0, computed),
        F.embedding(computed, table),
        F.cross_entropy(table, computed),
        column.gather(0, computed),
        column.scatter(0, computed, column),
        column.scatter_add(0, computed, column),
        column.scatter_reduce(0, computed, column, "amax"),
        column.index_add(0, computed, column),
    ):
        with pytest.raises(IndexError, match="out of range"):
            bad.cpu()
    assert table.sum().item() == 6


def test_another_bad_value_is_no_index_error():
    ones = torch.ones(3, device="singlet")
    with pytest.raises(RuntimeError, match="divided by 0"):
        (ones.long() // (ones - 1).long()).cpu()


def test_a_wrong_call_gets_pytorchs_own_error():
    with pytest.raises(RuntimeError, match="mat1 and mat2 shapes cannot be multiplied"):
        torch.ones(2, 3, device="singlet") @ torch.ones(2, 3, device="singlet")


def test_policies_and_limits_come_from_the_environment(python):
    program = """
        import os, pytest, torch, singlet_torch
        assert not torch.singlet.is_initialized()
        matrix = torch.eye(2, device="singlet")
        with pytest.raises(RuntimeError, match="fallback policy is `deny`\\nhelp: set SINGLET_FALLBACK=warn"):
            torch.linalg.svd(matrix)
        if torch.singlet.get_device_name() != "CPU":
            with pytest.raises(RuntimeError, match="f64"):
                (torch.arange(3.0, device="singlet").double() / 3).cpu()
        with pytest.raises(torch.OutOfMemoryError):
            (torch.arange(2.0**24, device="singlet") + 1).cpu()
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(2**40, device="singlet")
        assert matrix.sum().item() == 2
    """
    done = python(program, SINGLET_FALLBACK="deny", SINGLET_MEMORY_LIMIT="16MiB", SINGLET_DISABLE="f64")
    assert done.stderr.count('singlet: using "') == 1


def test_a_fallback_is_right_counted_and_heard_of_once(python):
    program = """
        import torch, singlet_torch
        matrix = torch.tensor([[4.0, 1.0], [1.0, 3.0]])
        for _ in range(2):
            assert torch.equal(torch.linalg.eigvalsh(matrix.to("singlet")).cpu(), torch.linalg.eigvalsh(matrix))
        (fallback,) = torch.singlet.report()["fallbacks"]
        assert (fallback["op"], fallback["dtype"], fallback["count"]) == ("_linalg_eigh", "f32", 2)
    """
    assert python(program).stderr.count("SingletWarning: `_linalg_eigh` on f32 runs on the CPU") == 1


def test_f64_is_true_f64(agrees, fallbacks):
    agrees(lambda device: (torch.arange(3, dtype=torch.float64, device=device) / 3 + 1e-12).erfc(), rtol=1e-15, atol=0)


@pytest.mark.skipif(sys.platform == "win32", reason="it has no interval timers")
def test_a_read_that_a_signal_interrupted_can_be_repeated():
    if torch.singlet.get_device_name() == "CPU":
        pytest.skip("the CPU backend computes on the calling thread, and never waits")
    x = torch.randn(1024, 1024).to("singlet")
    expected, product = (x @ x).cpu(), x @ x
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.001)
            product.cpu()
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert torch.equal(product.cpu(), expected)
