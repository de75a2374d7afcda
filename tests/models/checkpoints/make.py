"""Saves the training checkpoints in this folder. It needs PyTorch, and they were saved with 2.13."""

import argparse
import collections
import datetime
import enum
import functools
import os
from pathlib import Path

import numpy as np
import torch
from torch import nn

HERE = Path(__file__).parent


class Phase(enum.Enum):
    WARM_UP = 1


class Settings(dict):
    """As the dicts of configuration libraries."""


class Steps(list):
    pass


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def net(first=0):
    """Its weights and biases count up from `first`."""
    layers = nn.Sequential(nn.Linear(3, 2))
    nn.utils.vector_to_parameters(torch.arange(8.0) + first, layers.parameters())
    return layers


def objects():
    """What training scripts keep beside the weights."""
    other = net(100)
    optimizer = torch.optim.Adam(other.parameters())
    other(torch.ones(3)).sum().backward()
    optimizer.step()
    loop = []
    loop.append(loop)
    return {
        "args": argparse.Namespace(
            rate=0.1, data=Path("photos"), device=torch.device("cpu"), dtype=torch.half
        ),
        "accuracy": np.float64(0.9),
        "losses": np.arange(3.0),
        "counts": collections.Counter("aab"),
        "by_phase": collections.defaultdict(list, {Phase.WARM_UP: [datetime.date(2020, 1, 1)]}),
        "others": [{1}, frozenset([2]), b"\xff", collections.deque([3]), Steps([4]), loop, MakesAFolder()],
        "schedule": functools.partial(max, 1),
        "optimizer": optimizer.state_dict(),
        "criterion": nn.CrossEntropyLoss(torch.ones(2)),
        "criterion_state": nn.CrossEntropyLoss(torch.ones(2)).state_dict(),
        "odd_tensors": [torch.ones(2, dtype=torch.cfloat), torch.ones(2, dtype=torch.uint16)],
        "sparse": torch.eye(2).to_sparse(),
        "net": net().state_dict(),
        "best": other.state_dict(),
    }


if __name__ == "__main__":
    # The older form would store each module's source, and its path on this machine.
    torch.serialization.get_source_lines_and_file = lambda _: ([], 0, "")
    torch.save(objects(), HERE / "objects.zip.pth")
    torch.save(objects(), HERE / "objects.older.pth", _use_new_zipfile_serialization=False, pickle_protocol=4)
    parameters = dict(net().named_parameters())
    parameters["0.bias"].skips_decay = True
    layouts = {
        "nested": {"run": Settings(epoch=3, weights=parameters)},
        "flat": {"epoch": 3, **net().state_dict()},
        "averaged": {"backbone_ema": net(100).state_dict(), "backbone": net().state_dict()},
        "listed": [net().state_dict(), 3],
        "two": {"teacher": net(100).state_dict(), "student": net().state_dict()},
    }
    for name, checkpoint in layouts.items():
        torch.save(checkpoint, HERE / f"{name}.pth")
