"""Views alias, writes show through them, and storages can be copied and saved."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn


def test_writes_show_through_views(agrees):
    def program(device):
        whole = torch.arange(24.0, device=device).view(4, 6)
        part = whole.t()[1:4, ::2]
        part.mul_(2)
        whole[0] = 7
        whole.diagonal().zero_()
        whole[whole > 20] = -1
        whole.unfold(1, 2, 2)[1].neg_()
        whole[:1].expand(3, 6).fill_(5)
        return whole, part

    agrees(program)


def test_a_view_of_a_lazily_permuted_copy_reads_the_right_elements(agrees):
    def program(device):
        copied = torch.arange(60.0, device=device).view(3, 4, 5).permute(2, 0, 1).contiguous()
        return copied[1:, 1], copied.view(6, 10)[2:5, 3:], copied.flatten()[7:50:3]

    agrees(program)


def test_a_clone_is_independent_and_a_view_is_not():
    original = torch.ones(4, device="singlet")
    clone, view = original.clone(), original[1:]
    original.add_(1)
    assert (clone.tolist(), view.tolist()) == ([1] * 4, [2] * 3)
    assert view.data_ptr() == original.data_ptr() + 4 != clone.data_ptr() + 4


def test_writing_to_a_broadcast_tensor_is_refused():
    with pytest.raises(RuntimeError, match="more than one element"):
        torch.zeros(1, device="singlet").expand(3).add_(torch.arange(3.0, device="singlet"))


def test_out_arguments_are_resized_and_keep_their_aliases():
    out = torch.ones(2, device="singlet")
    alias = out[:]
    out.resize_(0)
    torch.add(torch.arange(4.0, device="singlet"), 1, out=out)
    assert (out.tolist(), alias.tolist()) == ([1, 2, 3, 4], [1, 2])


def test_autograd_sees_writes():
    x = torch.ones(2, device="singlet", requires_grad=True)
    for write in (lambda y: y.add_(1), lambda y: torch._foreach_add_([y], 1)):
        y = x.exp()
        with torch.no_grad():
            write(y)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_results_keep_the_layout_of_their_input(layout):
    x = torch.randn(2, 3, 6, 6).to("singlet", memory_format=layout)
    layers = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Upsample(scale_factor=2)
    )
    assert layers.to("singlet")(x).is_contiguous(memory_format=layout)
    assert x.cpu().is_contiguous(memory_format=layout)


def test_moving_a_module_keeps_its_weights_tied():
    model = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3))
    weight = model[1].weight = model[0].weight
    for move in (lambda: model.to("singlet"), model.half, model.cpu):
        move()
        assert model[1].weight is model[0].weight is weight


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.uint8, torch.bool])
def test_saving_and_copying_keep_values_and_aliases(dtype):
    whole = torch.arange(6).to("singlet", dtype)
    file = io.BytesIO()
    torch.save([whole, whole[2:]], file)
    for first, second in (torch.load(io.BytesIO(file.getvalue())), copy.deepcopy([whole, whole[2:]])):
        assert first.device == whole.device and torch.equal(first, whole)
        second.zero_()
        assert first.count_nonzero() == 1
    assert torch.equal(pickle.loads(pickle.dumps(whole)), whole)
    assert torch.equal(torch.load(io.BytesIO(file.getvalue()), map_location="cpu")[0], whole.cpu())


def test_a_copy_of_what_was_just_loaded_or_copied_computes_on_the_device():
    file = io.BytesIO()
    torch.save(torch.arange(4.0), file)
    loaded = torch.load(io.BytesIO(file.getvalue()), map_location="singlet")
    assert (copy.deepcopy(copy.deepcopy(loaded)) + 1).tolist() == [1, 2, 3, 4]


def test_a_storage_viewed_as_another_dtype_falls_back(agrees, fallbacks):
    agrees(lambda device: torch.arange(4.0, device=device).view(torch.int32) + 1)
    assert fallbacks() == 1


def test_tensors_on_two_devices_do_not_mix():
    x = torch.ones(2, device="singlet")
    assert (x + torch.tensor(2.0)).tolist() == [3, 3]
    assert x[torch.tensor([1])].tolist() == [1]
    for mixed in (lambda: x + torch.ones(2), lambda: torch.cat([x, torch.ones(2)]), lambda: torch.ones(2).add_(x)):
        with pytest.raises(RuntimeError, match="same device"):
            mixed()


def test_there_is_no_second_device():
    with pytest.raises(RuntimeError, match="no singlet:1"):
        torch.ones(2).to("singlet:1")
