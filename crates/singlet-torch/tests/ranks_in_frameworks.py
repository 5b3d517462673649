"""Run by `torchrun`: `Trainer` and Lightning share each batch among the ranks, and end as one process does."""

import os

import lightning
import singlet_torch  # noqa: F401
import torch
import transformers
from torch import nn

RATE, STEPS = 0.1, 3


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers, self.seen = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)), set()

    def forward(self, x):
        self.seen.add((x.device.type, len(x)))
        return {"loss": self.layers(x).square().mean()}

    def training_step(self, batch):
        return self(**batch)["loss"]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), RATE)


def with_trainer(model, rows):
    recipe = {"optim": "sgd", "learning_rate": RATE, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    sizes = {"max_steps": STEPS, "per_device_train_batch_size": 4}
    arguments = transformers.TrainingArguments("out", disable_tqdm=True, **recipe, **sizes)
    transformers.Trainer(model, arguments, train_dataset=rows).train()


def with_lightning(model, rows):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    lightning.Trainer(devices=2, max_epochs=STEPS, **quiet).fit(model, torch.utils.data.DataLoader(rows, 4))


os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if os.uname().sysname == "Linux" else "lo0")
expected, points = Regression(), torch.randn(8, 4)
optimizer = expected.configure_optimizers()
for _ in range(STEPS):
    optimizer.zero_grad()
    expected(points)["loss"].backward()
    optimizer.step()

for train in (with_trainer, with_lightning):
    model = Regression()
    train(model, [{"x": point} for point in points])
    assert model.seen == {("singlet", 4)}, model.seen
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), check_device=False)
assert not torch.singlet.report()["fallbacks"]
print("agrees", flush=True)
