"""The arena of our file for a microcontroller beside that of the stock one, in TFLite Micro.

    python -m benchmarks.arenas DIR [NET...]

DIR is as for `accelerators`. An arena does not depend on the weights' values, so a few samples calibrate.
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import accelerators
from benchmarks.stock_micro import full_integer_file
from edgeproof.data import open_dataset
from edgeproof.export.exporter import compiler_for
from edgeproof.export.options import Options
from edgeproof.export.reference import Reference, reference_of
from edgeproof.export.sampling import Sampling
from edgeproof.export.tiling.budget import RamBudget, fitted
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.models.cost import macs
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.quantize.settings import Settings
from edgeproof.runtime_bench.model import Hints, Model
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import Case, Target, open_target
from edgeproof.support.child import in_child

PHOTOS = accelerators.IMAGENET[0]
NETS = {
    "MobileNet v2 at 224": (ModelRequest("mobilenet_v2"), PHOTOS),
    "MobileNet v4 small at 160": (ModelRequest("mobilenet_v4_small", size=160), PHOTOS),
    "ShuffleNet v2 at 224": (ModelRequest("shufflenet_v2", "random"), PHOTOS),
    "FastestDet at 352": (ModelRequest("models/fastestdet.onnx", pixels="0..1", bgr=True), PHOTOS),
    **{name: (request, calibration) for name, (request, calibration, _) in accelerators.NETS.items()},
}
HEADER = """\
Arenas are in kB. MACs, flash and bits are against our untiled file's.

| Net | Stock | Untiled | Ours | Over stock's | MACs | Flash | Same bits | Search, s | CMSIS-NN | ESP-NN |
|---|--:|--:|--:|--:|--:|--:|---|--:|--:|--:|"""
_SAMPLES, _COMPARED = 4, 2
_QUICK = Settings().without("clip_ranges", "refit", "gptq")  # which change no op


def reference_for(name: str, root: Path, folder: Path) -> Reference:
    request, calibration = NETS[name]
    source = resolve(replace(request, model=str(root / request.model)) if request.names_a_file else request)
    sampling = Sampling(
        None, open_dataset(root / calibration).sample(7 * _SAMPLES, seed=0), True, _SAMPLES, 0
    )
    return in_child(f"Converting {name}", reference_of, source, sampling, folder)


def arena_of(model: Model, micro: Target) -> int | None:
    return None if micro.refusal(model) else micro.survey(Case(model)).footprint.arena_bytes


def row_of(name: str, root: Path, folder: Path) -> str:
    reference = reference_for(name, root, folder)
    drafts = []
    for tile in (False, True):
        (own := folder / f"tile={tile}").mkdir(exist_ok=True)
        options = Options(for_="mcu", settings=_QUICK, ram=RamBudget(tile=tile))
        drafts.append(compiler_for(reference, options).write(own, "tflite", "int8"))
    models, contents = [Model.open(one.path) for one in drafts], [one.path.read_bytes() for one in drafts]
    graphs, ram = list(map(read_graph, contents)), drafts[1].ram
    started = time.process_time()
    fitted(graphs[0], RamBudget())
    seconds = time.process_time() - started

    stock_file = full_integer_file(reference.source, reference.calibration)
    with open_target("micro") as micro:
        stock = Model.open(
            stock_file, Hints("0..1" if reference.spec.image else None, not reference.spec.image)
        )
        stock, untiled, ours = (arena_of(model, micro) for model in (stock, *models))
        pairs = outputs(micro, models, reference.checking.inputs[:_COMPARED])
        is_same = all(all(map(np.array_equal, *pair)) for pair in pairs)
    cells = [
        name,
        *("does not load" if size is None else f"{size / 1000:,.1f}" for size in (stock, untiled, ours)),
        f"{ours / stock:.3f}" if stock else "",
        f"{macs(graphs[1]) / macs(graphs[0]):.3f}",
        f"{len(contents[1]) / len(contents[0]):.3f}",
        "not tiled" if not ram.added_ops else "yes" if is_same else "NO",
        f"{seconds:.1f}",
        *(f"{size / 1000:,.0f}" for size in (ram.cmsis_nn_arena_bytes, ram.esp_nn_arena_bytes)),
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    accelerators.print_table(__doc__, HEADER, NETS, row_of)
