"""ncnn's cycles for the mobile networks on simulated cores, in each precision, counted as our own are.

    python -m benchmarks.rivals [MODEL...] [--core CORE]...

Each net is written in ncnn's format from the stock float .tflite of benchmarks.speed. With its weights, ncnn
must give that file's logits in float32. The counts are with zeros for weights, as in ncnn's own benchmark, so
its accuracy in int8 and fp16 is not checked. It is spared the normalization and the softmax.
"""

import argparse
import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.ncnn_sim import NEWEST, Ncnn, pipeline_of
from benchmarks.ncnn_writer import NcnnNet
from benchmarks.networks import MOBILE, network_named
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.graph.graph import Graph
from edgeproof.graph.runner import Runner
from edgeproof.models.cost import macs
from edgeproof.runtime_bench.targets.sim.cores import CORES

MODELS = (*MOBILE, "mobilenet_v4_small")
# Its tiles are those of a Raspberry Pi 5 and of an RK3566.
SETUPS = {
    "cortex-a76": Ncnn(CORES["cortex-a76"], NEWEST, tile_kib=512),
    "cortex-a55": Ncnn(CORES["cortex-a55"], NEWEST, tile_kib=256),
}
_IN_FLOAT32 = ("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic")
_TOLERANCE = 1e-3  # of the logits' spread


def written(net: NcnnNet, int8: bool, folder: Path) -> Path:
    """Named by its content, since counts are kept by name."""
    text = net.definition(int8)
    path = folder / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.param"
    path.write_text(text, encoding="ascii")
    return path


def require_same_net(original: Graph, net: NcnnNet, folder: Path) -> None:
    assert macs(net.graph) == macs(original)
    definition = written(net, int8=False, folder=folder)
    definition.with_suffix(".bin").write_bytes(net.weights())
    image = np.random.default_rng(0).standard_normal(original.inputs[0].shape, np.float32)
    [expected] = Runner(original).on_sample([image])
    exact = replace(SETUPS["cortex-a76"], options_off=_IN_FLOAT32)
    actual = exact.output(definition, np.moveaxis(image[0], -1, 0))
    np.testing.assert_allclose(actual, expected[0], rtol=0, atol=_TOLERANCE * expected.std())


def cycles(setup: Ncnn, definition: Path, side: int) -> float:
    tallies = setup.counted(definition, side)
    assert tallies, f"ncnn does not run {definition}"
    return setup.core.slowdown * pipeline_of(setup.core).cycles(tallies).sum()


def cells_of(name: str, setups: Sequence[Ncnn], folder: Path) -> Iterator[str]:
    original = read_graph(network_named(name, Path()).stock_files()["float32.tflite"].read_bytes())
    net, side = NcnnNet(original), original.inputs[0].shape[1]
    require_same_net(original, net, folder)
    yield from (name, f"{macs(original) / 1e6:.1f}")
    in_int8, in_float = (written(net, int8, folder) for int8 in (True, False))
    for setup in setups:
        # Its defaults are its best options, but for fp16 itself, which not every layer has a kernel for.
        without_fp16 = replace(setup, options_off=_IN_FLOAT32)
        int8 = min(cycles(setup, in_int8, side), cycles(without_fp16, in_int8, side))
        fp16, float32 = cycles(setup, in_float, side), cycles(without_fp16, in_float, side)
        yield " / ".join(f"{count / 1e6:.2f}" for count in (int8, fp16, float32))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--core", action="append", choices=SETUPS)
    arguments = parser.parse_args()
    setups = [SETUPS[name] for name in arguments.core or SETUPS]
    titles = [str(setup.core) for setup in setups]
    print(f"ncnn 1.0.{NEWEST}, in millions of simulated cycles: int8 / fp16 / float32\n")
    print(f"| Network | MMAC | {' | '.join(titles)} |\n|---|--:|{'--:|' * len(titles)}")
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.models or MODELS:
            print(f"| {' | '.join(cells_of(name, setups, Path(folder)))} |", flush=True)


if __name__ == "__main__":
    main()
