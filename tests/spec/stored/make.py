"""Writes a sample of each stored format, as the installed edgeproof has it: python make.py FOLDER

Run it before a format is raised, and keep what it writes here, with its format in its name.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import keras
import numpy as np

import edgeproof
from benchmarks.in_process import in_this_process
from edgeproof.export.shrink import search
from edgeproof.export.shrink.checkpoint import Checkpoint
from edgeproof.export.training.selection import run
from edgeproof.study.findings import Findings
from tests import backbones, detectors
from tests.colours import COLOURS, colour_model, write_photos

RANDOM = np.random.default_rng(0)


def four_tasks(gain=8.0):
    """The strongest colour, the bright colours, the strongest at each place, and the brightness."""
    layers = keras.layers
    grid = keras.Input((2, 2, 3), name="grid")
    mixed = layers.Conv2D(3, 1, name="mix")(grid)
    mean = layers.GlobalAveragePooling2D()(mixed)
    outputs = [
        layers.Softmax(name="colour")(mean),
        layers.Activation("sigmoid", name="tags")(mean),
        layers.Softmax(name="mask")(mixed),
        layers.Dense(1, name="brightness")(mean),
    ]
    model = keras.Model(grid, outputs)
    model.set_weights([gain * np.eye(3)[None, None], np.zeros(3), np.ones((3, 1)) / 8, np.zeros(1)])
    return model


def write_grids(path):
    grids = RANDOM.normal(size=(40, 2, 2, 3)).astype(np.float32)
    seen = grids + RANDOM.normal(0, 0.4, grids.shape)  # so that no score is perfect
    mean = seen.mean((1, 2))
    truths = {
        "colour": mean.argmax(1),
        "tags": (mean > 0).astype(np.float32),
        "mask": seen.argmax(-1),
        "brightness": mean.sum(1, keepdims=True).astype(np.float32),
    }
    np.savez(path, grid=grids, **truths)
    return path


def scored(out):
    data = write_grids(Path("grids.npz"))
    options = {"int8": True, "format": "tflite", "data": data, "name": "tasks", "max_drop": 20}
    old, new = (edgeproof.build(four_tasks(gain), out=str(gain), **options) for gain in (8.0, 5.0))
    old.manifest.write(out / "manifest-scores.json")
    edgeproof.bench(old.file(), data=data, seconds=0.001, rounds=1).write(out / "results-scores.json")
    comparison = edgeproof.compare(old.file(), new.file(), data=data, seconds=0)
    raw_times = {"changes": {"__all__": {"old": {"rounds"}, "new": {"rounds"}}}}  # 400 kB of them
    (out / "comparison-distances.json").write_text(comparison.model_dump_json(exclude=raw_times))


def for_a_microcontroller(out, photos):
    built = edgeproof.build(
        colour_model(), name="colours", for_="mcu", data=photos, pixels="0..1", labels=COLOURS, head="softmax"
    )
    built.manifest.write(out / "manifest-mcu.json")
    for format_ in ("tflite", "onnx"):
        shutil.copy(built.file("int8", format_), out / f"card.{format_}")


def trained(out, photos):
    options = {"pixels": "0..1", "labels": COLOURS, "epochs": 2, "batch": 8, "qat": True, "max_drop": 50}
    edgeproof.train(colour_model(), photos, out=out / "trained.keras", **options)


def shrunk(out):
    def add_and_copy(checkpoint, candidate, add=Checkpoint.add):
        add(checkpoint, candidate)
        if not (out / "journal").exists():
            shutil.copytree(".shrunk.checkpoints", out / "journal")

    layers = [keras.Input((8,), name="x"), keras.layers.Dense(48, "relu"), keras.layers.Dense(2, name="y")]
    model = keras.Sequential(layers, name="net")
    units = np.resize(RANDOM.normal(size=(4, 8)), (48, 8)).T  # each twelve times
    model.set_weights([units, np.zeros(48), RANDOM.normal(size=(48, 2)), np.zeros(2)])
    rows = RANDOM.normal(size=(100, 8)).astype(np.float32)
    with patch.object(Checkpoint, "add", add_and_copy), patch.multiple(search, STEP_VIEWS=64, LAST_VIEWS=64):
        result = edgeproof.shrink(model, rows, max_ram_kb=0.04, max_drop=20, out="shrunk")
    result.manifest.write(out / "manifest-shrunk.json")
    shutil.copy(result.file("float32"), out / "card-shrunk.tflite")
    Findings.of_search(result.manifest).write(out / "findings-shrunk.json")


def selected(out):
    def write_and_copy(state, path, write=run.RunState.write):
        write(state, path)
        shutil.copy(path, out / "selection.json")

    photos = write_photos(Path("colours"), count=22)
    with backbones.tiny_backbones(), patch.object(run.RunState, "write", write_and_copy):
        result = edgeproof.train(data=photos, max_kb=100, epochs=1, out="selected")
    result.manifest.write(out / "manifest-selected.json")
    Findings.of_search(result.manifest).write(out / "findings-selected.json")


def detector(out):
    data = detectors.write_photos(Path("squares"))
    model = detectors.write_detector(Path("squares.onnx"), metadata=True)
    built = edgeproof.build(model, int8=True, format="tflite", data=data, max_drop=5)
    built.manifest.write(out / "manifest-detector.json")
    results = edgeproof.bench(built.file(), data=data, seconds=0.001, rounds=1)
    results.write(out / "results-detector.json")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, in_this_process():
        os.chdir(scratch)
        colours = write_photos(Path("photos"))
        scored(folder)
        for_a_microcontroller(folder, colours)
        trained(folder, colours)
        shrunk(folder)
        selected(folder)
        detector(folder)
