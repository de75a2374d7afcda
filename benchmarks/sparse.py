"""What zeros gain on ARM, where XNNPACK has sparse float32 kernels.

    python -m benchmarks.sparse FLOAT32.tflite [--sparsity 0.75] [--target sim:cortex-a76]

Each 1x1 convolution loses its smallest weights, as in `train --prune`. The copy is not trained, only timed.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeproof.export.writers.sparse import with_sparse_weights
from edgeproof.graph.flatbuffer import read_graph, write_graph
from edgeproof.graph.graph import Op
from edgeproof.graph.layers import filters_of, with_filters
from edgeproof.runtime_bench.targets import open_target
from edgeproof.runtime_bench.timing import time_until_precise
from edgeproof.support.scratch import temporary_folder


def thinned(op: Op, sparsity: float) -> Op:
    if op.kind != "CONV_2D" or op.window.size != (1, 1) or op.groups > 1:
        return op
    filters = filters_of(op)
    return with_filters(op, filters * (np.abs(filters) > np.quantile(np.abs(filters), sparsity)), op.bias)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--sparsity", type=float, default=0.75)
    parser.add_argument("--target", default="sim:cortex-a76")
    arguments = parser.parse_args()
    graph = read_graph(arguments.file.read_bytes())
    pruned = replace(graph, ops=tuple(thinned(op, arguments.sparsity) for op in graph.ops))
    with temporary_folder() as folder, open_target(arguments.target) as target:
        paths = folder / "dense.tflite", folder / "sparse.tflite"
        for path, one in zip(paths, (graph, with_sparse_weights(pruned)), strict=True):
            path.write_bytes(write_graph(one))
        dense, sparse = time_until_precise(target, paths)
    print(f"On {target.name}: {dense.latency.typical:.1f} ms dense, {sparse.latency.typical:.1f} ms sparse")


if __name__ == "__main__":
    main()
