"""The package's own definitions, at sizes and values that OpInfo's samples in f32 do not reach."""

import math

import pytest
import torch
import torch.nn.functional as F


def complex_numbers(*shape, device):
    return torch.randn(*shape, dtype=torch.complex64).to(device)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a * b.conj() - 2j * a + b.real,
        lambda a, b: (a / b, a / (1 + 2j), 3 / b, a / b.abs()),
        lambda a, b: (a @ b.mH, a.exp(), a.log(), a.angle(), a.sgn()),
        lambda a, b: torch.cat([a, b.flip(0)]).roll(1, 1)[[0, 4]].cumsum(1).mean(0),
        lambda a, b: torch.where(a.real > 0, a, 1j).masked_fill(b.imag > 0, 2 - 1j).tril().sum(),
        lambda a, b: (a.conj().clone(), b.clone().conj().copy_(a), a.clone().mul_(b), a.bool()),
    ],
)
def test_complex_arithmetic_and_its_gradients_stay_on_the_device(agrees, function):
    def program(device):
        a, b = (complex_numbers(3, 4, device=device).requires_grad_() for _ in range(2))
        results = function(a, b)
        results = results if isinstance(results, tuple) else [results]
        sum((result - 1).abs().sum() for result in results if result.requires_grad).backward()
        return [result.resolve_conj() for result in results], a.grad

    agrees(program, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("size", [1, 67, 400, 2 * 67, 8192])
def test_fourier_transforms_of_any_length(agrees, size):
    def program(device):
        x = torch.randn(2, size).to(device)
        spectrum = torch.fft.rfft(x, norm="ortho")
        return spectrum, torch.fft.irfft(spectrum * 1j, size, norm="ortho"), torch.fft.ifft(x.T, dim=0, norm="ortho")

    agrees(program, rtol=0, atol=5e-6)


def test_a_long_transform_with_no_small_factor_falls_back(agrees, fallbacks):
    agrees(lambda device: torch.fft.fft(torch.randn(4099).to(device)))
    assert fallbacks() == 1


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("name", ["i{}", "i{}e", "modified_bessel_k{}", "scaled_modified_bessel_k{}"])
def test_bessel_functions_have_the_precision_of_f32(name, order):
    x = torch.cat([torch.logspace(-20, 1.9, 2000), torch.tensor([0, -0.5, -30, math.nan])])
    function = getattr(torch.special, name.format(order))
    expected = function(x.double()).float()
    torch.testing.assert_close(function(x.to("singlet")).cpu(), expected, rtol=3e-6, atol=0, equal_nan=True)


def test_zeta_has_the_precision_of_f32_and_its_poles():
    s, q = torch.tensor([0.5, 1, 1.01, 2, 4, 7.5, 30])[:, None], torch.tensor([-20.5, -3, 0, 0.1, 1, 9, 1e4])
    found = torch.special.zeta(s.to("singlet"), q.to("singlet")).cpu()
    torch.testing.assert_close(found, torch.special.zeta(s, q), rtol=1e-5, atol=1e-37, equal_nan=True)


def test_the_cpus_own_attention_gives_its_log_sum_exp(agrees, fallbacks):
    attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    agrees(lambda device: attend(*torch.randn(3, 1, 2, 5, 4).to(device))[1])


def test_an_orthogonal_layer_follows_the_cpu(agrees):
    def program(device):
        layers = [torch.nn.utils.parametrizations.orthogonal(torch.nn.Linear(40, 40)), torch.nn.Linear(40, 3)]
        F.mse_loss(torch.nn.Sequential(*layers).to(device)(x := torch.randn(5, 40).to(device)), x[:, :3]).backward()
        return layers[0].parametrizations.weight.original.grad

    agrees(program, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("size", [33, 64, 128])
@pytest.mark.parametrize(("upper", "unit"), [(False, True), (True, False)])
def test_triangles_of_linear_attention_are_solved_on_the_device(agrees, size, upper, unit):
    def program(device):
        a = (torch.eye(size) + torch.randn(2, size, size) / size).to(device).requires_grad_()
        x = torch.linalg.solve_triangular(a, torch.randn(size, 3).to(device), upper=upper, unitriangular=unit)
        return x, torch.autograd.grad(x.square().sum(), a)

    agrees(program, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: torch.linalg.solve_triangular(a, a, upper=False),
        lambda a: torch.linalg.solve(a[:8, :8], a[:8]),
        lambda a: torch.linalg.matrix_exp(a[:8, :8]),
        torch.fft.rfft,
        lambda a: F.interpolate(a[None, None], 9, mode="bicubic", antialias=True),
    ],
)
def test_autocast_does_not_reach_into_a_definition(function):
    a = torch.eye(40, device="singlet") + torch.randn(40, 40, device="singlet") / 40
    with torch.autocast("singlet", torch.bfloat16):
        found = function(a)
    assert torch.equal(found.cpu(), function(a).cpu())


@pytest.mark.parametrize("function", [torch.fft.fft2, torch.linalg.inv, lambda a: a.quantile(0.3)])
def test_autocast_widens_for_an_op_that_has_no_half_kernel(agrees, function):
    def program(device):
        with torch.autocast(device, torch.bfloat16):
            return function((torch.eye(4) + torch.rand(4, 4) / 4).bfloat16().to(device))

    agrees(program)


def test_autocast_takes_the_cross_entropy_in_f32(agrees):
    def program(device):
        with torch.autocast(device, torch.bfloat16):
            return F.cross_entropy(torch.randn(2, 9).bfloat16().to(device), torch.tensor([3, 4], device=device))

    agrees(program)


def test_a_sparse_tensor_is_refused_with_advice():
    with pytest.raises(NotImplementedError, match="only dense"):
        torch.eye(3).to_sparse().to("singlet")
    with pytest.raises(NotImplementedError, match="sparse=False"):
        torch.nn.Embedding(4, 2, sparse=True).to("singlet")(torch.tensor([1], device="singlet")).sum().backward()
