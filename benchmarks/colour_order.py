"""How often the trial of RGB against BGR changes the order, on random subsets of labelled photos.

python -m benchmarks.colour_order MODEL RANGE PHOTOS [--draws 40]

MODEL takes RGB. The trial is symmetric, so starting it from BGR shows what a BGR model would get.
"""

import argparse
import random
from collections import Counter
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

from edgeproof.data import Dataset, open_dataset
from edgeproof.models.frontends.colour_order import order_wins
from edgeproof.models.frontends.loading import Loaded, load_model
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.support.errors import EdgeproofError

SIZES = 30, 100, 300


def outcome(loaded: Loaded, photos: Dataset, rival_is_bgr: bool) -> str:
    try:
        with redirect_stderr(StringIO()):
            return (
                "changed" if order_wins(loaded.adapter.network, loaded.spec, photos, rival_is_bgr) else "kept"
            )
    except EdgeproofError:
        return "asked"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("pixels")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--draws", type=int, default=40)
    arguments = parser.parse_args()
    photos, draw = open_dataset(arguments.photos), random.Random(0)
    loaded = load_model(resolve(ModelRequest(arguments.model, pixels=arguments.pixels, bgr=False)), photos)
    for size in SIZES:
        subsets = [photos.take(draw.sample(range(len(photos)), size)) for _ in range(arguments.draws)]
        for start, rival_is_bgr in (("right", True), ("wrong", False)):
            outcomes = Counter(outcome(loaded, subset, rival_is_bgr) for subset in subsets)
            counts = ", ".join(f"{outcomes[name]} {name}" for name in ("kept", "asked", "changed"))
            print(f"{size} photos, from the {start} order: {counts}", flush=True)


if __name__ == "__main__":
    main()
