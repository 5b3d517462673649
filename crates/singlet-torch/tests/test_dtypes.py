"""Dtypes that Singlet lacks behave as in PyTorch, and no integer ever wraps where PyTorch's would not."""

import itertools
import operator

import pytest
import torch

HELD = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
HELD += [torch.float16, torch.bfloat16, torch.float32]


@pytest.mark.parametrize("function", [operator.add, operator.mul, operator.truediv, operator.lt, torch.maximum])
def test_promotion_follows_pytorch(agrees, function):
    def program(device):
        vectors = [torch.tensor([1, 100]).to(device, dtype) for dtype in HELD]
        others = vectors + [vector[1] for vector in vectors] + ([] if function is torch.maximum else [True, 3, 2.5])
        return [function(a, b) for a, b in itertools.product(vectors, others)]

    agrees(program)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64])
def test_integer_arithmetic_and_bits_follow_pytorch(agrees, dtype):
    def program(device):
        a = torch.tensor([-128, -7, 0, 5, 127]).to(dtype).to(device)
        b = torch.tensor([3, -2, 9, 5, -100]).to(dtype).to(device)
        quotients = a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a // 4
        return a + b, a - b, a * b, -a, a.abs(), a**3, *quotients, a & b, a | b, a ^ b, ~a, a << 3, a >> 2, a.sum()

    agrees(program)


def test_an_int64_beyond_32_bits_is_exact_by_fallback(agrees, fallbacks):
    def program(device):
        wide, narrow = torch.tensor([2**40, -3]).to(device), torch.tensor([2**30, 5]).to(device)
        return wide, wide + 1, narrow * 8, narrow + 2**35, (narrow + 2**29).repeat(4).sum()

    agrees(program)
    assert fallbacks() == 4


def test_an_overflow_that_only_the_device_can_see_is_an_error():
    unknown = torch.tensor([2.0**30, 1.0]).to("singlet").long()
    assert (unknown + 5).tolist() == [2**30 + 5, 6]
    with pytest.raises(RuntimeError, match="more than the 32 bits"):
        (unknown * 4).tolist()


def test_a_cast_from_a_float_saturates():
    floats = torch.tensor([-torch.inf, -1.9, 300.7, 1e20]).to("singlet")
    assert floats.long().tolist() == [-(2**31), -1, 300, 2**31 - 1]
    assert floats.to(torch.uint8).tolist() == [0, 0, 255, 255]


def test_a_number_that_overflows_its_tensor_is_refused():
    with pytest.raises(RuntimeError, match="overflow"):
        torch.zeros(2, dtype=torch.half, device="singlet").fill_(1e9)


def test_wide_complex_numbers_fall_back(agrees, fallbacks):
    def program(device):
        x = torch.randn(4, dtype=torch.complex128).to(device)
        return (x * x.conj()).real, x.conj().clone(), x.conj().imag + 1

    agrees(program)
    assert fallbacks() > 0
