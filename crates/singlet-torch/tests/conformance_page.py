"""Writes the results of `conformance.py` as a page of the manual, and reads them back."""

import re
import textwrap

# From the best to the worst.
STATUSES = ["native", "fallback", "unsupported", "wrong", "crash"]
HEADINGS = {"native": "On the device", "fallback": "By fallback", "unsupported": "Not supported"}

INTRODUCTION = """\
# PyTorch's ops on Singlet

These are the {total} entries of PyTorch {version}'s own OpInfo suite that support f32. Every sample of each was run on
Singlet's CPU backend, forward and backward, and compared with PyTorch's CPU to within 1e-4: in f32 or, where
the two differ, in f64. Random and uninitialised results are compared by shape and dtype. An entry with a sample that
asks for f64 counts as a fallback, which it is on a card without FP64.
[PyTorch programs on Singlet](pytorch.md) says what differs in general.

| Result | Entries |
|---|---|
| On the device, with no fallback | {native} |
| Right, with some part run on PyTorch's CPU kernels as a counted fallback | {fallback} |
| An error | {unsupported} |
| Wrong, or a crash | {failed} |

`SINGLET_UPDATE_DOCS=1 cargo xtask torch --long` writes this page.
"""


def render(version, results):
    def having(*statuses):
        return sorted((name, note) for name, (status, note) in results.items() if status in statuses)

    counts = {status: len(having(status)) for status in HEADINGS}
    release = ".".join(version.split(".")[:2])
    parts = [INTRODUCTION.format(total=len(results), version=release, failed=len(having("wrong", "crash")), **counts)]
    names = ", ".join(f"`{name}`" for name, _ in having("native"))
    parts += [f"## {HEADINGS['native']}\n", textwrap.fill(names, 120) + "\n"]
    for status, column in [("fallback", "What runs on the CPU"), ("unsupported", "Why")]:
        rows = "".join(f"| `{name}` | {note} |\n" for name, note in having(status))
        parts += [f"## {HEADINGS[status]}\n", f"| Entry | {column} |\n|---|---|\n{rows}"]
    return "\n".join(parts)


def parse(page):
    """The status of each entry."""
    sections = dict(section.split("\n", 1) for section in page.split("\n## ")[1:])
    pattern = {"native": r"`(.+?)`", "fallback": r"(?m)^\| `(.+?)`", "unsupported": r"(?m)^\| `(.+?)`"}
    return {name: status for status, title in HEADINGS.items() for name in re.findall(pattern[status], sections[title])}
