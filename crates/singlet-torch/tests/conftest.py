import subprocess
import sys
import textwrap
from os import environ

import pytest
import singlet_torch  # noqa: F401
import torch


def count_fallbacks():
    return sum(fallback["count"] for fallback in torch.singlet.report()["fallbacks"])


@pytest.fixture(autouse=True)
def no_fallbacks(request):
    """Every test runs wholly on the device, unless it asks for `fallbacks`."""
    torch.manual_seed(0)
    before = count_fallbacks()
    yield
    if "fallbacks" not in request.fixturenames:
        assert count_fallbacks() == before, torch.singlet.report()["fallbacks"]


@pytest.fixture
def fallbacks():
    """A function that gives the number of fallbacks since the test began."""
    before = count_fallbacks()
    return lambda: count_fallbacks() - before


@pytest.fixture
def agrees():
    """Checks that a function of a device gives on ours what it gives on the CPU."""

    def check(function, **tolerance):
        results = []
        for device in ("singlet", "cpu"):
            torch.manual_seed(0)
            results.append(function(device))
        torch.testing.assert_close(*results, check_device=False, equal_nan=True, **tolerance)

    return check


@pytest.fixture
def python():
    """Runs a program in a new interpreter, with more variables in its environment."""

    def run(program, **variables):
        command = [sys.executable, "-c", textwrap.dedent(program)]
        done = subprocess.run(command, env=environ | variables, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done

    return run
