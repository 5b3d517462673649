"""Optimizers, mixed precision, random numbers and the layers that a device supplies."""

import pytest
import torch
import torch.nn.functional as F
from singlet_torch import SingletWarning
from torch import nn
from torch.utils.checkpoint import checkpoint


def network(device):
    return nn.Sequential(nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(True), nn.Linear(8, 2)).to(device)


def gradients(module, output):
    output.square().sum().backward()
    return [output, *(parameter.grad for parameter in module.parameters())]


OPTIMIZERS = [
    (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    (torch.optim.Adam, {"weight_decay": 0.1, "amsgrad": True}),
    (torch.optim.AdamW, {"maximize": True}),
]
CASES = [(kind, options | {form: True}) for kind, options in OPTIMIZERS for form in ("foreach", "fused")]
CASES += [
    (getattr(torch.optim, name), {})
    for name in ["Adadelta", "Adafactor", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop"]
]


@pytest.mark.parametrize(("kind", "options"), CASES)
def test_optimizers_follow_the_cpu(agrees, kind, options):
    def program(device):
        model, x = network(device), torch.randn(16, 4).to(device)
        optimizer = kind(model.parameters(), lr=0.01, **options)
        for _ in range(3):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
        return model.state_dict()

    agrees(program, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_multiplies_in_half_and_sums_in_f32(dtype):
    name = {torch.bfloat16: "bf16", torch.float16: "f16"}[dtype]
    model, before = network("singlet"), torch.singlet.report()["matmul_flops"]
    with torch.autocast("singlet", dtype):
        logits = model(torch.randn(5, 4, device="singlet"))
        loss = F.cross_entropy(logits, torch.zeros(5, dtype=torch.long, device="singlet"))
        assert F.linear(torch.ones(2), torch.ones(2, 2)).dtype == torch.float32
    loss.backward()
    torch.singlet.synchronize()
    after = torch.singlet.report()["matmul_flops"]
    assert (logits.dtype, loss.dtype, model[0].weight.grad.dtype) == (dtype, torch.float32, torch.float32)
    assert after[name] > before.get(name, 0) and after.get("f32") == before.get("f32")


def test_an_autocast_for_another_device_is_heard_of():
    with pytest.warns(SingletWarning, match="in f32"), torch.autocast("cpu", torch.bfloat16):
        network("singlet")(torch.randn(5, 4, device="singlet"))


@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_skips_a_step_that_overflowed(agrees, fused):
    def program(device):
        model, x, scales = network(device), torch.randn(16, 4).to(device), []
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, fused=fused)
        scaler = torch.amp.GradScaler(device, growth_interval=2)
        for factor in (1, torch.inf, 1, 1, 1):
            optimizer.zero_grad()
            scaler.scale(model(x).square().mean() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            scales.append(scaler.get_scale())
        return scales, model.state_dict()

    agrees(program, rtol=1e-4, atol=1e-5)


def test_seeds_and_states_repeat_draws():
    def draw(**generator):
        return torch.randn(8, device="singlet", **generator).tolist()

    torch.manual_seed(1)
    cpu_state, first, state, second = torch.get_rng_state(), draw(), torch.singlet.get_rng_state(), draw()
    assert first != second and torch.equal(cpu_state, torch.get_rng_state())
    torch.singlet.set_rng_state(state)
    assert draw() == second
    torch.manual_seed(1)
    assert draw() == first
    own = [draw(generator=torch.Generator("singlet").manual_seed(seed)) for seed in (5, 5, 6)]
    assert own[0] == own[1] != own[2] and draw() == second


def test_draws_have_their_distributions():
    with torch.device("singlet"):
        count, weights = 40_000, torch.tensor([0.1, 0.0, 0.6, 0.3])
        for draws, mean, std in [
            (torch.rand(count), 0.5, 12**-0.5),
            (torch.normal(2, 3, (count,)), 2, 3),
            (torch.empty(count).exponential_(2), 0.5, 0.5),
            (torch.randint(3, 7, (count,)), 4.5, 1.25**0.5),
            (torch.full((count,), 0.2).bernoulli(), 0.2, 0.4),
            (F.dropout(torch.ones(count), 0.2), 1, 0.5),
        ]:
            assert abs(draws.float().mean() - mean) < 0.02 * std and abs(draws.float().std() / std - 1) < 0.03
        for classes in (weights.multinomial(count, True), weights.expand(count, 4).multinomial(1).flatten()):
            torch.testing.assert_close(classes.bincount(minlength=4) / count, weights, rtol=0.05, atol=0)
        assert sorted(weights.multinomial(3).tolist()) == [0, 2, 3]
        shuffled = torch.randperm(50).tolist()
        assert shuffled != sorted(shuffled) == list(range(50))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_repeats_its_dropout(reentrant):
    def block(x):
        heads = F.dropout(x * x, 0.5).view(1, 2, 8, 4)
        return F.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.3)

    results = []
    for run in (block, lambda x: checkpoint(block, x, use_reentrant=reentrant)):
        torch.manual_seed(0)
        x = torch.randn(64, device="singlet", requires_grad=True)
        run(x).square().sum().backward()
        results.append(x.grad)
    torch.testing.assert_close(*results)


def test_attention_dropout_has_the_gradient_of_the_mask_that_it_drew():
    queries, keys = torch.randn(2, 1, 1, 6, 4, device="singlet")
    values = torch.eye(6, device="singlet").view(1, 1, 6, 6).requires_grad_()
    weights = F.scaled_dot_product_attention(queries, keys, values, dropout_p=0.5)
    weights.sum().backward()
    assert 0 < (weights == 0).sum() < 36
    torch.testing.assert_close(values.grad[0, 0, :, 0], weights.sum(-2).flatten())


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers_follow_the_cpu(agrees, kind):
    def program(device):
        layer, x = kind(3, 4, num_layers=2, bidirectional=True).to(device), torch.randn(5, 2, 3).to(device)
        return gradients(
            layer, torch.cat([layer(nn.utils.rnn.pack_padded_sequence(x, [5, 3]))[0].data, layer(x)[0][0]])
        )

    agrees(program, rtol=1e-4, atol=1e-5)


def test_a_gradient_penalty_follows_the_cpu(agrees):
    def program(device):
        critic = nn.Sequential(
            nn.Conv2d(2, 4, 3, 2, 1), nn.GroupNorm(2, 4), nn.SiLU(), nn.AvgPool2d(2), nn.Conv2d(4, 1, 1, bias=False)
        )
        x = torch.randn(3, 2, 8, 8).to(device).requires_grad_()
        return gradients(critic, torch.autograd.grad(critic.to(device)(x).sum(), x, create_graph=True)[0])

    agrees(program, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("entries", [40, 3000])
def test_the_last_of_repeated_indices_overwrites(agrees, entries):
    def program(device):
        index, source = torch.randint(50, (2, entries)).to(device), torch.randn(2, entries).to(device)
        base = torch.zeros(2, 60, device=device)
        return base.scatter(1, index, source), base.scatter_reduce(1, index, source, "amin", include_self=False)

    agrees(program)


def test_attention_and_the_lstm_have_second_derivatives_when_asked(agrees):
    def program(device):
        layer, x = nn.LSTM(3, 4).to(device), torch.randn(5, 2, 3).to(device).requires_grad_()
        with torch.backends.cudnn.flags(enabled=False), nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            states = layer(x)[0]
            total = F.scaled_dot_product_attention(states, states, states).square().sum()
        return gradients(layer, torch.autograd.grad(total, x, create_graph=True)[0])

    agrees(program, rtol=1e-3, atol=1e-5)
