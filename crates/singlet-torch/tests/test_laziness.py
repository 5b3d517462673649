"""A plain loop fuses, reuses its plans and keeps its memory flat, whatever it reads."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn


def growth(step, repeats):
    """What so many steps add to the report."""
    before = torch.singlet.report()
    for _ in range(repeats):
        step()
    after = torch.singlet.report()
    return {key: after[key] - before[key] for key in ("dispatches", "plans", "buffers", "pipelines", "peak_bytes")}


def test_forward_and_backward_share_their_kernels():
    x, weights = torch.randn(64, 64).to("singlet").requires_grad_(), torch.randn(64, 64).to("singlet")

    def step():
        x.grad = None
        loss = (0.5 * x * (1 + torch.tanh(0.8 * (x + 0.04 * x**3))) * weights).sum()
        loss.backward()
        loss.item()

    assert 1 <= growth(step, 1)["dispatches"] <= 3


@pytest.mark.parametrize("style", ["reads", "never reads", "by hand", "accumulates"])
def test_a_repeated_step_plans_and_allocates_nothing(style):
    model = nn.Sequential(nn.Embedding(9, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, 9)).to("singlet")
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

    def step():
        model.zero_grad()
        for _ in range(3 if style == "accumulates" else 1):
            # Only the device can check these indices.
            ids = (torch.rand(32, device="singlet") * 8).long()
            loss = F.cross_entropy(model(ids), ids)
            loss.backward()
        if style == "by hand":
            with torch.no_grad():
                for parameter in model.parameters():
                    parameter -= 0.1 * parameter.grad
        else:
            optimizer.step()
            schedule.step()
        if style == "reads":
            loss.item()

    growth(step, 6)
    added = growth(step, 40)
    assert added.pop("dispatches") >= 40
    assert added == {"plans": 0, "buffers": 0, "pipelines": 0, "peak_bytes": 0}


def test_dropped_tensors_free_their_storages():
    torch.singlet.reset_peak_memory_stats()
    before = torch.singlet.memory_allocated()
    x = torch.ones(1000, device="singlet")
    assert torch.singlet.memory_allocated() == before + 4000
    del x
    assert (torch.singlet.memory_allocated(), torch.singlet.max_memory_allocated()) == (before, before + 4000)


def test_synchronize_computes_what_is_alive_and_nothing_else():
    x = torch.randn(8, 8).to("singlet")
    torch.singlet.synchronize()
    kept = []
    assert growth(lambda: (x @ x, None)[1] or torch.singlet.synchronize(), 1)["dispatches"] == 0
    assert growth(lambda: kept.append(x @ x) or torch.singlet.synchronize(), 1)["dispatches"] == 1
