"""Runs PyTorch's own OpInfo entries on the device, forward and backward, and compares them with the CPU.

    python conformance.py [--samples N] [--dtype DTYPE] [--page FILE] [--write] [ENTRY...]

It fails if an entry is wrong or crashes, or does worse than the page says.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import conformance_page

# Indices that PyTorch takes only from the CPU.
KEEPS_ARGUMENTS_ON_CPU = {"tensor_split"}
# Their elements are whatever the memory held.
UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}
SETTINGS = {"SINGLET_FALLBACK": "allow", "SINGLET_DISABLE": "f64"}


def entries(dtype):
    from torch.testing._internal.common_methods_invocations import op_db

    return [entry for entry in op_db if dtype in entry.supported_dtypes("cpu")]


def moved(value, device):
    """A copy with the same strides and offset. Some entries look beyond a view, so its whole storage goes along."""
    import torch

    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        plain = value.detach().resolve_conj().resolve_neg()
        whole = plain.as_strided((plain.untyped_storage().nbytes() // plain.element_size(),), (1,), 0)
        copy = whole.to(device, copy=True).as_strided(plain.shape, plain.stride(), plain.storage_offset())
        return copy.detach().requires_grad_(value.requires_grad)
    if isinstance(value, torch.Tensor):
        return value.detach().to(device, copy=True).requires_grad_(value.requires_grad)
    if type(value) in (list, tuple):
        return type(value)(moved(item, device) for item in value)
    if isinstance(value, dict):
        return {key: moved(item, device) for key, item in value.items()}
    return device if isinstance(value, (str, torch.device)) and str(value) == "cpu" else value


def evaluate(entry, sample, device):
    """The results, and the gradients of a weighted sum of them."""
    import torch
    from torch.utils._pytree import tree_leaves

    first, keywords = moved(sample.input, device), moved(sample.kwargs, device)
    arguments = moved(sample.args, "cpu" if entry.name in KEEPS_ARGUMENTS_ON_CPU else device)
    results = entry(first, *arguments, **keywords)

    def tracked(values):
        return [one for one in tree_leaves(values) if isinstance(one, torch.Tensor) and one.requires_grad]

    inputs, outputs = tracked([first, arguments, keywords]), tracked(sample.output_process_fn_grad(results))
    if not (inputs and outputs):
        return results, []
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(one.shape, generator=generator).to(one.device, one.dtype) for one in outputs]
    return results, torch.autograd.grad(outputs, inputs, weights, allow_unused=True)


def agrees_with_f64(entry, sample, actual):
    """Where the two devices differ, it may be the CPU's f32 that is further from the truth."""
    import torch
    from torch.utils._pytree import tree_map_only

    wider = {torch.float32: torch.float64, torch.complex64: torch.complex128}
    narrower = {wide: narrow for narrow, wide in wider.items()}

    def widened(value):
        is_narrow = isinstance(value, torch.Tensor) and value.dtype in wider
        return value.detach().to(wider[value.dtype]).requires_grad_(value.requires_grad) if is_narrow else value

    try:
        exact = evaluate(entry, sample.transform(widened), "cpu")
        rounded = tree_map_only(torch.Tensor, lambda one: one.to(narrower.get(one.dtype, one.dtype)), exact)
        torch.testing.assert_close(actual, rounded, equal_nan=True, **TOLERANCE)
    except Exception:
        return False
    return True


def chosen_samples(entry, dtype, count):
    import torch

    torch.manual_seed(0)
    samples = list(entry.sample_inputs("cpu", dtype, requires_grad=entry.supports_autograd))
    if count is None or len(samples) <= count:
        return samples
    return [samples[(2 * index + 1) * len(samples) // (2 * count)] for index in range(count)]


def judge(entry, dtype, count):
    """The entry's status, and what there is to say about it."""
    import torch
    from torch.utils._pytree import tree_leaves, tree_map_only

    def counts():
        report = torch.singlet.report()
        return {(one["op"], one["dtype"], one["reason"]): one["count"] for one in report["fallbacks"]}

    before, dtypes, compared = counts(), set(), 0
    for sample in chosen_samples(entry, dtype, count):
        try:
            expected = evaluate(entry, sample, "cpu")
        except Exception:
            continue
        torch.manual_seed(0)
        try:
            actual = tree_map_only(torch.Tensor, lambda one: one.detach().cpu(), evaluate(entry, sample, "singlet"))
        except Exception as error:
            return "unsupported", " ".join(str(error).split()).split(". ")[0]
        # Two devices draw different numbers, so only shapes and dtypes can agree.
        has_drawn = torch.singlet.get_rng_state()[8:].any()
        if has_drawn or entry.name in UNINITIALISED:
            actual, expected = tree_map_only(torch.Tensor, lambda one: one.to("meta"), [actual, expected])
        try:
            torch.testing.assert_close(actual, expected, equal_nan=True, **TOLERANCE)
        except (AssertionError, TypeError) as error:
            if not agrees_with_f64(entry, sample, actual):
                return "wrong", " ".join(f"{error} {sample.summary()}".split())[:600]
        dtypes |= {one.dtype for one in tree_leaves(actual) if isinstance(one, torch.Tensor)}
        compared += 1

    if not compared:
        return "unsupported", "no sample runs on PyTorch's CPU either"
    on_cpu = sorted({key[0] for key, count in counts().items() if count != before.get(key)})
    # So that every backend gives one verdict: that of a card without FP64.
    if torch.float64 in dtypes and not on_cpu:
        on_cpu = ["the f64 that it asks for, on a card without FP64"]
    return ("fallback", ", ".join(on_cpu)) if on_cpu else ("native", "")


def work(options):
    """Prints a line before each entry and one after it, so that the parent knows which one a crash belongs to."""
    import singlet_torch  # noqa: F401
    import torch.testing._utils

    warnings.simplefilter("ignore")
    # Entries would put the random state back, which hides that they have drawn.
    torch.testing._utils.freeze_rng_state = contextlib.nullcontext
    dtype = getattr(torch, options.dtype)
    chosen = [entry for entry in entries(dtype) if not options.entries or entry.full_name in options.entries]
    for entry in chosen[options.skip :]:
        print("\n" + json.dumps([torch.__version__, entry.full_name, "crash", ""]), flush=True)
        print(
            "\n" + json.dumps([torch.__version__, entry.full_name, *judge(entry, dtype, options.samples)]), flush=True
        )


def supervise():
    """PyTorch's version, and the status and note of each entry."""
    version, results = "", {}
    while True:
        command = [sys.executable, __file__, *sys.argv[1:], "--skip", str(len(results))]
        known = len(results)
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | SETTINGS) as worker:
            for line in worker.stdout:
                if line.startswith('["'):
                    version, name, *results[name] = json.loads(line)
        if worker.returncode == 0:
            return version, results
        if len(results) == known:
            sys.exit("the worker failed before it reached an entry")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("entries", nargs="*", metavar="ENTRY", help="by default, all of them")
    parser.add_argument("--samples", type=int, help="how many samples of each entry; by default, all of them")
    parser.add_argument("--dtype", default="float32", choices=["float32", "complex64"])
    parser.add_argument("--page", type=Path, help="the page of the manual that lists the results")
    parser.add_argument("--write", action="store_true", help="write the page instead of comparing with it")
    parser.add_argument("--skip", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.skip is not None:
        return work(options)

    version, results = supervise()
    if options.write:
        options.page.write_text(conformance_page.render(version, results), encoding="utf-8")
    listed = conformance_page.parse(options.page.read_text(encoding="utf-8")) if options.page else {}
    rank = conformance_page.STATUSES.index
    failures = [name for name, (status, _) in results.items() if rank(status) > rank(listed.get(name, "unsupported"))]
    for name, (status, note) in results.items():
        if name in failures or (status != "native" and not options.page):
            print(f"{status:11} {name}: {note}")
    totals = [
        f"{sum(result[0] == status for result in results.values())} {status}" for status in conformance_page.STATUSES
    ]
    print(f"{len(results)} entries: {', '.join(totals)}")
    sys.exit(1 if failures or not results else 0)


if __name__ == "__main__":
    main()
