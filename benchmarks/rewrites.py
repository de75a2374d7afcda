"""What each rewrite gains: a file's time without it, over its time with it.

    python -m benchmarks.rewrites [REWRITE...] [--target T]...

Each is measured on a small untrained net that it matches, in each kind of file that has it or may have it.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from itertools import count
from pathlib import Path

from benchmarks.networks import KERAS_APPLICATIONS, application
from benchmarks.speed import TARGETS, TITLES
from edgeproof.export.compiler import Compiler
from edgeproof.export.exporter import compiler_for
from edgeproof.export.pipeline import Options
from edgeproof.export.profiles import CPU
from edgeproof.export.reference import reference_of
from edgeproof.export.rewrites.plan import Files
from edgeproof.export.sampling import Sampling
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.runtime_bench.targets import Target, open_target
from edgeproof.runtime_bench.timing import time_until_precise
from edgeproof.support.child import in_child

# A net with its input's side, and the rewrites that are measured on it.
SUBJECTS = {
    ("mobilenet_v3_small", 96): "merge_convolutions close_plain_gate gate_as_tables",
    ("MobileNetV3Large", None): "convolution_as_dense",
    ("shufflenet_v1", 96): """average_pool_as_depthwise fold_two_columns fold_four_columns
        fold_colours_into_columns pad_whole_rows fold_pad_into_max_pool convert_pixels_through_float""",
    ("shufflenet_v2", 96): "shuffle_as_gather round_up_filters round_up_depthwise",
    ("nasnet_mobile", 96): "depthwise_in_strips sum_as_one_convolution relu_as_requantize",
    ("densenet_bc100_cifar", None): "affine_as_depthwise pool_before_convolution",
    ("lenet5", None): "merge_sibling_convolutions",
    ("resnext50_32x4d", 64): "merge_groups_to_16",
}
_PRECISION, _SECONDS = 0.01, 4


def cells_of(
    name: str, compiler: Compiler, targets: Sequence[Target], folders: Iterator[Path]
) -> Iterator[str]:
    for file in TITLES:
        precision, format_ = file.split(".")
        listed = {rewrite.name: rewrite for rewrite in CPU.recipes[Files.of(format_, precision)]}
        if name not in listed:
            yield ""
            continue
        default, flipped = (
            compiler.write(next(folders), format_, precision, one).path for one in ((), [name])
        )
        if default.read_bytes() == flipped.read_bytes():
            yield ""
            continue
        is_on = listed[name].is_on
        pair = [default, flipped] if is_on else [flipped, default]
        timings = (time_until_precise(target, pair, _PRECISION, _SECONDS) for target in targets)
        gains = " / ".join(f"{without.over(with_it).value:.2f}" for with_it, without in timings)
        yield gains if is_on else f"({gains})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rewrites", nargs="*", metavar="REWRITE")
    parser.add_argument("--target", action="append", metavar="T", help=", ".join(TARGETS))
    arguments = parser.parse_args()
    with ExitStack() as stack:
        targets = [stack.enter_context(open_target(name)) for name in arguments.target or TARGETS]
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        folders = (Path(tempfile.mkdtemp(dir=scratch)) for _ in count())

        @cache
        def compiler_of(model: str, size: int | None) -> Compiler:
            request = ModelRequest(model, weights="random", size=size)
            source = application(model) if model in KERAS_APPLICATIONS else resolve(request)
            sampling = Sampling(None, None, True, Options.calibration_images, source.seed)
            reference = in_child(f"Converting {model}", reference_of, source, sampling, next(folders))
            return compiler_for(reference, Options(int8=True))

        print(f"Each cell: {' / '.join(str(target.machine()) for target in targets)}. (Off by default.)\n")
        print(f"| Rewrite | Net | {' | '.join(TITLES.values())} |\n|---|---|--:|--:|--:|--:|")
        for (model, size), names in SUBJECTS.items():
            for name in names.split():
                if name in arguments.rewrites or not arguments.rewrites:
                    cells = cells_of(name, compiler_of(model, size), targets, folders)
                    print(f"| `{name}` | {model} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
