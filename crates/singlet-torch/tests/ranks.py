"""Run by `torchrun`: each rank trains on its share of a batch, and compares the weights with one process's."""

import os

import singlet_torch  # noqa: F401
import torch
import torch.distributed as dist
from torch import nn


def train(model, rows):
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    for _ in range(4):
        optimizer.zero_grad()
        model(rows).square().mean().backward()
        optimizer.step()
    return list(model.parameters())


def network(seed):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 2))


os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if os.uname().sysname == "Linux" else "lo0")
dist.init_process_group()
rank, device = dist.get_rank(), torch.device("singlet", int(os.environ["LOCAL_RANK"]))
rows = torch.randn(8, 4, generator=torch.Generator().manual_seed(0))
expected = train(network(0), rows)
for options in ({}, {"gradient_as_bucket_view": True}, {"find_unused_parameters": True}):
    parallel = nn.parallel.DistributedDataParallel(network(rank).to(device), **options)
    torch.testing.assert_close(train(parallel, rows.chunk(2)[rank].to(device)), expected, check_device=False)

for place in ("cpu", device):
    gathered = [torch.zeros((), device=place) for _ in range(2)]
    dist.all_gather(gathered, torch.tensor(rank + 1.0, device=place))
    assert [one.item() for one in gathered] == [1, 2]
dist.barrier()
assert not torch.singlet.report()["fallbacks"]
print("agrees", flush=True)
dist.destroy_process_group()
