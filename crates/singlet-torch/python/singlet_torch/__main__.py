"""`python -m singlet_torch`: the adapters, the device that is picked and why, and whether it computes."""

import json
import platform
import sys
from typing import Any

import torch

from . import __version__, _native, singlet


def _field(name: str, value: object) -> None:
    print(f"{name:12} {value}")


def _print_adapter(adapter: dict[str, Any]) -> None:
    print()
    _field(f"gpu:{adapter['index']}", adapter["name"])
    _field("  driver", f"{adapter['driver']} ({adapter['backend']}, {adapter['kind']})")
    _field("  features", ", ".join(f"{name} {'yes' if has else 'no'}" for name, has in adapter["features"].items()))


def _self_test() -> None:
    """Compares a small layer's gradient with the CPU's."""
    weights, gradients = torch.linspace(-1, 1, 64 * 64).view(64, 64), []
    for device in ("cpu", "singlet"):
        x = weights.to(device, copy=True).requires_grad_()
        torch.nn.functional.gelu(x @ x / 8).log_softmax(-1).square().mean().backward()
        assert x.grad is not None
        gradients.append(x.grad.cpu())
    torch.testing.assert_close(gradients[1], gradients[0], rtol=1e-3, atol=1e-4)


def main() -> int:
    _field("singlet", __version__)
    _field("pytorch", torch.__version__)
    _field("system", f"{platform.system()} {platform.machine()}, Python {platform.python_version()}")
    adapters = json.loads(_native.adapters_json())
    try:
        name, reason, _ = _native.selected()
        _field("selected", f"{name} ({reason})")
        _self_test()
    except (RuntimeError, AssertionError) as error:
        _field("self-test", f"fail: {error}")
        status = 1
    else:
        _field("self-test", f"pass, with {len(singlet.report()['fallbacks'])} fallbacks")
        status = 0
    if not adapters:
        _field("adapters", "none")
    for adapter in adapters:
        _print_adapter(adapter)
    return status


if __name__ == "__main__":
    sys.exit(main())
