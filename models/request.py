"""What the user asks for in a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias, cast, get_args

from edgeproof.spec.choices import ChannelValues, Color, Filter, Fit
from edgeproof.spec.layouts import Decode, parse_decode
from edgeproof.spec.pixel_options import PixelOptions
from edgeproof.spec.preprocess import Preprocess, check_resizing
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import some_of

HeadChoice: TypeAlias = Literal["keep", "softmax", "sigmoid"]
Size: TypeAlias = int | tuple[int, int]  # a saved model may be given a height and a width

PROGRAM = "saved_model.pb"  # what makes a folder a SavedModel
PIXELS_FIX = "Pass --pixels 0..255, 0..1, -1..1, imagenet or caffe, or --mean and --std"


@dataclass(frozen=True)
class ModelRequest:
    model: str  # a variant, a family, or the path of a saved model
    weights: str | None = None  # "random", a file, or "hf:REPO"; by default the published ones
    width: float | None = None
    size: Size | None = None
    groups: int | None = None
    classes: int | None = None
    pixels: str | None = None  # a key of PIXEL_RANGES; for several inputs, as in "left=0..1,right=0..1"
    labels: Path | None = None
    seed: int = 0
    activation: str | None = None
    shuffle: bool = True
    resize: Fit | None = None
    crop: float | None = None
    resample: Filter | None = None
    trust_code: bool = False
    layers: Path | None = None  # a Python file that defines a saved model's own layers
    head: str | None = None  # a HeadChoice; for several outputs, as in "scores=sigmoid,kind=softmax"
    mean: ChannelValues | None = None
    std: ChannelValues | None = None
    bgr: bool | None = None
    pad_color: Color | None = None
    decode: str | None = None  # a detector's layout, the path of a Python file, or NO_DECODING

    def __post_init__(self) -> None:
        _ = self.pixel_options, self.decoding  # each raises if it is wrong
        check_resizing(self.resize, self.crop, self.resample, self.pad_color)
        if not {head for _, head in self._heads()} <= set(get_args(HeadChoice)):
            raise EdgeproofError(f"--head {self.head} is unknown. Use keep, softmax or sigmoid.")

    @property
    def pixel_options(self) -> PixelOptions:
        return PixelOptions.parse(self.pixels, self.mean, self.std, self.bgr)

    @property
    def decoding(self) -> Decode | None:
        return parse_decode(self.decode)

    @property
    def names_a_file(self) -> bool:
        path = Path(self.model)
        return path.name != self.model or path.suffix[1:2].isalpha() or (path / PROGRAM).is_file()

    def resized(self, default: Preprocess) -> Preprocess:
        """With the resize and crop that the user states."""
        return default.overridden(self.resize, self.crop, self.resample, self.pad_color)

    def heads_for(self, outputs: Sequence[str]) -> dict[str, HeadChoice]:
        """The head that the user chose for each output, where they did."""
        heads: dict[str, HeadChoice] = {}
        for name, head in self._heads():
            is_unclear = not name and head != "keep" and len(outputs) > 1
            if is_unclear or (name and name not in outputs):
                raise EdgeproofError(
                    f"--head {self.head} does not name one of the outputs {some_of(list(outputs))}. "
                    f"Write it like --head {outputs[-1]}={head}."
                )
            heads |= dict.fromkeys([name] if name else outputs, cast(HeadChoice, head))
        return heads

    def _heads(self) -> list[tuple[str, str]]:
        return [part.rpartition("=")[::2] for part in self.head.split(",")] if self.head else []
