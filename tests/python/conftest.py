"""Runs the `singlet` binary that `SINGLET_BINARY` names, in a folder of the test's own."""

import json
import os
import subprocess

import pytest
import transformers as hf

hf.logging.disable_progress_bar()


class Singlet:
    def __init__(self, folder):
        self.folder = folder
        self.stderr = ""

    def run(self, *arguments):
        command = [os.environ["SINGLET_BINARY"], *map(str, arguments), "--device", "cpu", "--json"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)
        self.stderr = done.stderr
        return done

    def __call__(self, *arguments):
        done = self.run(*arguments)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def refusal(self, *arguments):
        done = self.run(*arguments)
        assert done.returncode == 2, done.stderr
        return done.stderr

    def rows(self, rows):
        path = self.folder / "rows.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    def predict(self, model, rows, *flags):
        rows = [{"text": row} if isinstance(row, str) else row for row in rows]
        return self("predict", "--model", model, "--data", self.rows(rows), *flags)["predictions"]

    def loss(self, model, rows, *flags):
        return self("eval", "--model", model, "--data", self.rows(rows), *flags)["eval_loss"]


@pytest.fixture
def singlet(tmp_path):
    return Singlet(tmp_path)
