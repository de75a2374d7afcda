"""Small made-up models that cover what a card can say, and samples for them."""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from edgeproof.export.writers.onnx_file import write_onnx
from edgeproof.graph.builder import Builder
from edgeproof.graph.graph import Graph, Op, Tensor, constant
from edgeproof.spec.artifact import Card
from edgeproof.spec.detector import Detector
from edgeproof.spec.labels import Labels
from edgeproof.spec.manifest import Encoding, IntegerEnds, Part
from edgeproof.spec.model import ArrayInput, ImageInput, ModelSpec, Output
from edgeproof.spec.preprocess import Preprocess
from tests.runtime_bench import tiny

AWKWARD = ('say "hi" \\n\\', "$x ${y} `z` 'w'", "</script><b>*/", "two\nlines\r", "猫 🐈 100%+\u2028", " ")
LETTERBOX = Preprocess(height=24, width=32, fit="pad", pad_color=(114, 114, 114), antialias=False)
BOXES, CLASSES = 150, 3
DECODER = """\
from scaling import SCALE

NMS_IOU = 0.3


def decode(outputs, height, width):
    rows = outputs[0][0]
    return rows[:, :4] * SCALE, rows[:, 4:]
"""


@dataclass(frozen=True)
class Case:
    folder: Path
    samples: tuple[Path, ...]  # photos, or files of arrays
    decode: Path | None = None


def write_model(folder, spec, tables=None, name="made up", ends=None, trained=True):
    """Its outputs are `tables`, whatever the photo, or else its inputs. `ends` makes them integers."""
    folder.mkdir(parents=True, exist_ok=True)
    card = Card(
        name=name, precision="int8" if ends else "float32", trained=trained, spec=spec, quantization=ends
    )
    tiny.write_tflite(folder / "model.tflite", _graph(spec, tables, ends, np.int8), card)
    (folder / "model.onnx").write_bytes(write_onnx(_graph(spec, tables, ends, np.uint8), card))
    return folder


def _graph(spec, tables, ends, integer):
    def stored(real, end):
        grid = tiny.grid(end.scale, end.zero_point + 128 * (integer == np.uint8))
        return replace(real, name=f"{real.name} stored", dtype=np.dtype(integer), quantization=grid)

    builder, reals = Builder(), [Tensor(end.name, end.shape) for end in spec.inputs]
    inputs = list(map(stored, reals, ends.inputs)) if ends else reals
    for x, real in zip(inputs, reals, strict=True) if ends else ():
        builder.register(Op("DEQUANTIZE", (x,), (real,)))
    if tables:
        mean = builder.mean(reals[0])
        reals = [builder.dense(mean, np.zeros((one.size, mean.shape[-1])), one.ravel()) for one in tables]
    reals = [
        builder.emit("RESHAPE", [real, constant(output.shape, np.int32)], output.shape)
        for real, output in zip(reals, spec.outputs, strict=True)
    ]
    outputs = list(map(stored, reals, ends.outputs)) if ends else reals
    for real, y in zip(reals, outputs, strict=True) if ends else ():
        builder.register(Op("QUANTIZE", (real,), (y,)))
    return Graph.between(inputs, outputs, builder.producers)


def encoding(name, scale, zero_point, parts=()):
    return Encoding(name=name, dtype="int8", scale=scale, zero_point=zero_point, parts=parts)


def image(preprocess, name="image"):
    return ImageInput(name=name, preprocess=preprocess, normalization=None)


def named(count):
    return Labels(names=(*AWKWARD, *(f"class {index}" for index in range(count)))[:count])


def classifier(folder, seed=0, labels=AWKWARD, **options):
    table = np.random.default_rng(seed).dirichlet(np.ones(len(labels)))
    return write_model(
        folder, ModelSpec.classifier(LETTERBOX, None, Labels(names=labels)), [table], **options
    )


def write_all(root):
    """By name."""
    random = np.random.default_rng(0)
    photos = _write_photos(root / "photos", random)
    two = photos[:2]
    many = named(9000).names  # more than a JVM's method could list
    return {
        "photos": Case(_echo(root / "echo", [Preprocess(height=20, width=30, resample="bicubic")]), photos),
        "resizes": _resizes(root / "resizes", random),
        "classifier": Case(classifier(root / "classifier", labels=many, name="class", trained=False), two),
        "readings": _readings(root / "readings", random),
        "masks": Case(_masks(root / "masks", random), two),
        "integers": _integers(root / "integers", random),
        **{name: Case(folder, two) for name, folder in _detectors(root, random)},
        "own decoder": _own_decoder(root / "own", random, two),
    }


def _write_photos(folder, random):
    """Upright and on its side, then with each EXIF orientation, and in each of Pillow's modes."""
    folder.mkdir()

    def noise(*shape):
        return Image.fromarray(random.integers(0, 256, shape, np.uint8))

    noise(41, 67, 3).save(folder / "0 wide.png")
    noise(90, 37, 3).save(folder / "1 tall.jpg")
    for orientation in range(2, 9):
        (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
        noise(33, 52, 3).save(folder / f"turned {orientation}.jpg", exif=exif)
    noise(20, 30, 4).save(folder / "transparent.png")
    noise(20, 30, 3).quantize(9).save(folder / "palette.png", transparency=0)
    noise(20, 30).save(folder / "grey.jpg")
    Image.fromarray(random.integers(0, 2**16, (20, 30), np.uint16)).save(folder / "deep.png")
    return tuple(sorted(folder.iterdir()))


def _echo(folder, resizes):
    """It gives back the pixels that it gets."""
    inputs = tuple(image(how, f"{index}: photo") for index, how in enumerate(resizes))
    outputs = tuple(Output(name=f"{index}: pixels", shape=end.shape) for index, end in enumerate(inputs))
    return write_model(folder, ModelSpec(inputs=inputs, outputs=outputs), name=f"3d net {folder.name}")


def _resizes(folder, random):
    """Each fit with each filter, on pictures of pure colours, which make a cubic overshoot."""
    resizes = [
        Preprocess(
            height=int(random.integers(9, 30)),
            width=int(random.integers(9, 30)),
            channels=1 if index % 5 == 0 else 3,
            antialias=False,
            pad_color=(200, 30, 90),
        ).overridden(fit, None if fit == "stretch" else (1, 0.875, 0.7)[index % 3], filter_)
        for index, (fit, filter_) in enumerate(
            product(("crop", "pad", "stretch"), ("bilinear", "antialiased", "bicubic", "nearest"))
        )
    ]
    _echo(folder, resizes)
    sizes = [(1, 1), (5, 7), (2, 700), (1100, 30), (600, 530), *random.integers(8, 120, (7, 2))]
    for index, size in enumerate(sizes):
        pixels = 255 * random.integers(0, 2, (1, *size, 3), np.uint8)
        np.savez(folder / f"{index}.npz", **{f"{place}: photo": pixels for place in range(len(resizes))})
    return Case(folder, tuple(sorted(folder.glob("*.npz"))))


def _readings(folder, random):
    """Arrays that come back as each kind of output."""
    outputs = (
        Output(name="embedding", shape=(1, 40)),
        Output(name="class", shape=(1, 6), kind="classes", logits=True, labels=named(6)),
        Output(name=AWKWARD[0], shape=(1, 7), kind="scores", logits=True, labels=named(7)),
        Output(name=AWKWARD[1], shape=(1, 1), kind="classes", logits=True, labels=named(2)),
        Output(name=AWKWARD[2], shape=(1, 1), kind="scores", labels=named(2)),
        Output(name=AWKWARD[3], shape=(1, 1), kind="scores"),
        Output(name=AWKWARD[4], shape=(1,), kind="classes", ids=4),
        Output(name="Class", shape=(1, 9, 4), kind="classes"),
        Output(name="steps", shape=(1, 4, 9), kind="classes", channels_first=True),
        Output(name="table", shape=(1, 5, 3), kind="scores"),
    )
    inputs = tuple(ArrayInput(name=f"{output.name} in", shape=output.shape) for output in outputs)
    write_model(folder, ModelSpec(inputs=inputs, outputs=outputs), name=AWKWARD[2] + AWKWARD[1])
    arrays = {
        end.name: _table(output, random, (3, *output.shape[1:]))
        for end, output in zip(inputs, outputs, strict=True)
    }
    np.savez_compressed(folder / "samples.npz", **arrays)
    return Case(folder, (folder / "samples.npz",))


def _table(output, random, shape):
    if output.ids:
        return random.integers(0, output.ids, shape).astype(np.float32)
    return random.normal(0, 2, shape) if output.logits or output.kind == "values" else random.random(shape)


def _masks(folder, random):
    outputs = (
        Output(name="last", shape=(1, 6, 8, 4), kind="classes", labels=named(4)),
        Output(name="first", shape=(1, 4, 6, 8), kind="classes", channels_first=True, logits=True),
        Output(name="binary", shape=(1, 6, 8, 1), kind="classes", logits=True),
        Output(name="ids", shape=(1, 6, 8), kind="classes", ids=5),
        Output(name="scores", shape=(1, 2, 6, 8), kind="scores", channels_first=True),
        Output(name="score", shape=(1, 6, 8, 1), kind="scores"),
    )
    spec = ModelSpec(inputs=(image(Preprocess(height=24, width=32, fraction=0.8)),), outputs=outputs)
    return write_model(folder, spec, [_table(one, random, one.shape) for one in outputs], name="masks")


def _integers(folder, random):
    ends = IntegerEnds(inputs=(encoding("x", 0.031, 7),), outputs=(encoding("y", 0.043, -20),))
    spec = ModelSpec(
        inputs=(ArrayInput(name="x", shape=(1, 5, 4, 1)),), outputs=(Output(name="y", shape=(1, 20)),)
    )
    write_model(folder, spec, name="猫", ends=ends)
    np.save(folder / "samples.npy", random.normal(0, 3, (2, 5, 4)).astype(np.float32))
    return Case(folder, (folder / "samples.npy",))


def _corners(random):
    """As shares of the input. Many overlap, and some lie outside it."""
    centres, halves = random.uniform(-0.1, 1.1, (BOXES, 2)), random.uniform(0.05, 0.3, (BOXES, 2))
    return np.hstack([centres - halves, centres + halves])


def _detector(folder, tables, others=(), preprocess=LETTERBOX, ends=None, **fields):
    outputs = tuple(Output(name=name, shape=(1, *table.shape)) for name, table in tables.items())
    read = tuple(name for name in sorted(tables) if name not in others)
    detector = Detector(labels=named(CLASSES), outputs=read, **fields)
    spec = ModelSpec(inputs=(image(preprocess),), outputs=outputs, detector=detector)
    return write_model(folder, spec, list(tables.values()), name=folder.name, ends=ends)


def _detectors(root, random):
    corners = _corners(random)
    pixels = corners * [32, 24, 32, 24]
    centres = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    scores, logits = random.random((BOXES, 1 + CLASSES)), random.normal(0, 2, (BOXES, 1 + CLASSES))
    indices = random.integers(0, 1 + CLASSES, (BOXES, 1))  # of which the last is no class
    shares = {"coordinates": "xywh", "normalized": True}
    runs = (0, 2, 0.2), (2, 4, 0.1), (4, 4 + CLASSES, 1 / 255)
    parts = tuple(Part(axis=1, start=start, stop=stop, scale=scale) for start, stop, scale in runs)
    ends = IntegerEnds(inputs=(encoding("image", 1, -128),), outputs=(encoding("y", 1 / 255, -128, parts),))
    cropped = Preprocess(height=24, width=32, channels=1, fraction=0.9, resample="nearest")
    stretched = Preprocess(height=24, width=32, fit="stretch")
    for name, tables, fields in (
        ("yolov5", {"y": np.hstack([centres, scores])}, {"layout": "yolov5", **shares}),
        ("yolov5 logits", {"y": np.hstack([pixels, logits]).T}, {"layout": "yolov5", "logits": True}),
        (
            "yolov8 and more",
            {"more": logits[0], "y": np.hstack([centres, scores[:, 1:]]).T},
            {"layout": "yolov8", "others": ["more"], "preprocess": cropped, **shares},
        ),
        (
            "yolov8 integers",
            {"y": np.hstack([centres, scores[:, 1:]]).T},
            {"layout": "yolov8", "coordinates": "xywh", "ends": ends},
        ),
        (
            "end2end",
            {"y": np.hstack([pixels, scores[:, :1], indices])},
            {"layout": "end2end", "nms_iou": None},
        ),
        (
            "boxes-scores",
            {"scores": logits, "boxes": pixels[:, [1, 0, 3, 2]]},
            {"layout": "boxes-scores", "coordinates": "yxyx", "preprocess": stretched}
            | dict.fromkeys(("logits", "softmax", "background"), True),
        ),
    ):
        yield name, _detector(root / name, tables, **fields)


def _own_decoder(folder, random, photos):
    table = np.hstack([_corners(random), random.random((BOXES, CLASSES))])
    _detector(folder, {"y": table}, layout="file", file="my decoder.py", nms_iou=0.3)
    (folder / "my decoder.py").write_text(DECODER)
    (folder / "scaling.py").write_text("SCALE = 24\n")
    return Case(folder, photos, folder / "my decoder.py")
