"""Which Detector reads a model's outputs: by `--decode`, by their shapes, and by a few photos' values.

`detectors_for` does it all. A YOLO's own word on it is in `yolo_metadata.py`.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit

from edgeproof.spec.boxes import CONFIDENT
from edgeproof.spec.decoding import MOST_SCORE, Decoder, UserDecoder, rows_of
from edgeproof.spec.detector import NMS_IOU, Coordinates, Detector, Layout
from edgeproof.spec.labels import Labels
from edgeproof.spec.model import ModelSpec, Output
from edgeproof.spec.preprocess import YOLO_GREY, Preprocess
from edgeproof.support.arrays import Array, squeezed
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import printable, some_of

Decode: TypeAlias = Layout | Path
Answers: TypeAlias = Sequence[Sequence[Array]]  # all of a model's outputs, for each of a few photos

LAYOUTS: tuple[Layout, ...] = get_args(Layout)
NO_DECODING = "none"  # for --decode: the raw outputs are judged, whatever the model's metadata says

_FIELDS_BEFORE_CLASSES: dict[Layout, int] = {"yolov8": 4, "yolov5": 5}
_END2END_FIELDS = 6
_SHAPES: dict[Layout, str] = {
    "yolov5": "[1, N, 5 + classes]",
    "yolov8": "[1, 4 + classes, N]",
    "end2end": "[1, N, 6]",
    "boxes-scores": "[1, N, 4] and [1, N, classes]",
}
_MOST_CLASSES = 100_000
_MOST_FIELDS_A_BOX = 5  # times as many fields as boxes: 1,207 for each of 300, with LVIS's classes
_MOST_DUPLICATES = 0.25  # of the confident boxes. Objects in a crowd overlap too, but far fewer do.
_LEAST_SPREAD = 0.25  # of the input, over which the centres of a grid's boxes lie
_NEARLY_ALL = 0.95  # of the boxes, which must make sense. Nothing trains those of the background.
_OVERSHOOT = 0.1  # of the input's side, by which a centre may lie outside it
_LARGEST_SHARE = 2.0  # of the input's side, that a coordinate reaches
# Objectness is low in the background, and the classes' scores are not: no training asks that of them.
_LEAST_CONDITIONAL_SCORE = 0.05
_OVER_OBJECTNESS = 10
_PRIOR = 0.01  # the score that a classifying layer starts from


def parse_decode(text: str | Path | None) -> Decode | None:
    if text is None or text == NO_DECODING:
        return None
    if text in LAYOUTS:
        return text
    path = Path(text).expanduser()
    if path.suffix != ".py":
        raise EdgeproofError(
            f"--decode {printable(str(text))} is unknown. Use {', '.join(LAYOUTS)}, or a FILE.py."
        )
    if not path.is_file():
        raise EdgeproofError(f"--decode {path} does not exist. Check the path.")
    return path.absolute()


def detectors_for(decode: Decode, spec: ModelSpec, answers: Answers, model: str) -> list[Detector]:
    """One or more, the likeliest first, with numbered classes. Only labelled photos tell them apart."""
    if not spec.image:
        raise EdgeproofError(f"--decode is for a model of one image, unlike {model}. Leave --decode out.")
    if isinstance(decode, Path):
        return [_of_file(decode, spec, answers[0])]
    fitting = by_shapes(spec.outputs, [decode])
    found = by_values(fitting, spec, answers)
    if found and finds_objects(with_detector(spec, found[0]), answers):
        return found
    others = [one for one in by_values(by_shapes(spec.outputs), spec, answers) if one.layout != decode]
    if found and not (others and finds_objects(with_detector(spec, others[0]), answers)):
        return found  # the photos may show nothing
    shapes = some_of([str(list(output.shape)) for output in spec.outputs])
    fault = (
        f"The values that {model} gives cannot be those of --decode {decode}"
        if fitting
        else f"--decode {decode} reads {_SHAPES[decode]}, and {model} gives {shapes}"
    )
    fix = f"Use --decode {others[0].layout}" if others else "Decode them with your own --decode FILE.py"
    raise EdgeproofError(f"{fault}. {fix}{', or check --pixels' * bool(fitting and not others)}.")


def by_shapes(outputs: Sequence[Output], layouts: Collection[Layout] = LAYOUTS) -> list[Detector]:
    """One for each layout and each way round that fits. All else about them is left to `by_values`."""
    return [
        Detector(
            layout=layout,
            outputs=names,
            labels=Labels.numbered(classes),
            coordinates=_usual_coordinates(layout),
        )
        for layout, names, classes in _fits(outputs)
        if layout in layouts and 0 < classes <= _MOST_CLASSES
    ]


def by_values(fitting: Sequence[Detector], spec: ModelSpec, answers: Answers) -> list[Detector]:
    """Each way to read `by_shapes`'s that the values allow, the likeliest first."""
    found: dict[tuple[object, ...], list[Detector]] = {}
    for detector in fitting:  # the other way round is only tried where the first fails
        key = detector.layout, detector.outputs
        found[key] = found.get(key) or list(_readings(detector, spec, answers))
    detectors = [detector for readings in found.values() for detector in readings]
    sure = [one for one in detectors if finds_objects(with_detector(spec, one), answers)]
    # Rows of six fit three layouts. One whose usual coordinates do not occur comes last.
    usual = {one.layout for one in detectors if one.coordinates == _usual_coordinates(one.layout)}
    likeliest = sorted(sure or detectors, key=lambda one: one.layout not in {*usual, "boxes-scores"})
    return [_with_nms_if_needed(one, spec, answers) for one in likeliest]


def finds_objects(spec: ModelSpec, answers: Answers) -> bool:
    decoder = Decoder(spec)
    return any(decoder.decoded(outputs)[1].max(initial=0) >= CONFIDENT for outputs in answers)


def usual_preprocess(layout: Layout | Literal["file"], sized: Preprocess) -> Preprocess:
    """Ultralytics's letterbox, or else a stretch. A crop would lose objects."""
    is_yolo = layout in ("yolov5", "yolov8", "end2end")
    fit = {"fit": "pad", "pad_color": YOLO_GREY} if is_yolo else {"fit": "stretch"}
    return sized.model_copy(update={**fit, "fraction": 1.0, "antialias": False})  # as OpenCV resizes


def with_detector(spec: ModelSpec, detector: Detector) -> ModelSpec:
    return spec.model_copy(update={"detector": detector})


def named(detector: Detector, labels: Labels | None) -> Detector | None:
    """With those names for its classes, or None if they are too many or too few."""
    if not labels:
        return None
    spare = len(labels) - detector.classes
    if spare == 0 or (spare > 0 and detector.layout == "end2end"):  # which only shows the classes it finds
        return detector.model_copy(update={"labels": labels})
    if spare == 1 and detector.background:
        return detector.model_copy(update={"labels": Labels(names=labels.names[1:])})
    if spare == -1 and detector.layout == "boxes-scores" and not detector.background:
        # TensorFlow's detectors have a first score that is never trained to be high.
        return detector.model_copy(update={"labels": labels, "background": True})
    return None


def wrong_label_count(labels: Labels, detector: Detector, model: str) -> EdgeproofError:
    return EdgeproofError(
        f"There are {len(labels)} labels, and {model} has {detector.classes} classes. "
        "Give each class one line."
    )


def _usual_coordinates(layout: str) -> Coordinates:
    return "xywh" if layout in _FIELDS_BEFORE_CLASSES else "xyxy"


def _with_nms_if_needed(detector: Detector, spec: ModelSpec, answers: Answers) -> Detector:
    """A list of the best boxes is free of duplicates only if the model was trained for that."""
    if detector.nms_iou is not None:
        return detector
    suppressing = detector.model_copy(update={"nms_iou": NMS_IOU})
    decoders = (Decoder(with_detector(spec, one)) for one in (detector, suppressing))
    before, after = (
        sum(len(decoder(one).detections.at_least(CONFIDENT)) for one in answers) for decoder in decoders
    )
    return suppressing if after < (1 - _MOST_DUPLICATES) * before else detector


def _of_file(path: Path, spec: ModelSpec, outputs: Sequence[Array]) -> Detector:
    assert spec.image
    decoder, (height, width, _) = UserDecoder(path), spec.image.preprocess.shape
    shaped = [np.reshape(values, end.shape) for values, end in zip(outputs, spec.outputs, strict=True)]
    _, scores = decoder(shaped, height, width)
    names, labels = tuple(output.name for output in spec.outputs), Labels.numbered(scores.shape[1])
    return Detector(layout="file", outputs=names, labels=labels, nms_iou=decoder.nms_iou).running(path)


def _fits(outputs: Sequence[Output]) -> Iterator[tuple[Layout, tuple[str, ...], int]]:
    """A layout, the outputs that it would read, and its classes. Boxes usually outnumber their fields."""
    sides = {output.name: sorted(squeezed(output.shape)) for output in outputs if not output.ids}
    tables = {name: own for name, own in sides.items() if len(own) == 2}
    for boxes, scores in permutations(sides, 2):
        if boxes in tables and 4 in tables[boxes] and len(sides[scores]) <= 2:
            count = np.prod(tables[boxes]) // 4
            if count in sides[scores]:
                yield "boxes-scores", (boxes, scores), int(np.prod(sides[scores]) // count)
    for name, own in tables.items():
        counts = own if own[1] <= _MOST_FIELDS_A_BOX * own[0] else own[:1]
        for layout, before in _FIELDS_BEFORE_CLASSES.items():
            yield from ((layout, (name,), fields - before) for fields in counts)
        if _END2END_FIELDS in own:
            yield "end2end", (name,), 1


def _readings(detector: Detector, spec: ModelSpec, answers: Answers) -> Iterator[Detector]:
    assert spec.image
    places = {output.name: place for place, output in enumerate(spec.outputs)}

    def table(name: str, fields: int) -> Array:
        shape, fields_first = spec.outputs[places[name]].shape, detector.layout == "yolov8"
        return np.vstack(
            [rows_of(np.reshape(one[places[name]], shape), fields, fields_first) for one in answers]
        )

    if detector.layout == "boxes-scores":
        rows = np.hstack([table(detector.outputs[0], 4), table(detector.outputs[1], detector.classes)])
    else:
        rows = table(detector.outputs[0], detector.classes + (4 if detector.layout == "yolov8" else 5))
    if not np.isfinite(rows).all() or np.allclose(rows.sum(1), 1, atol=0.01):  # as a text's letters do
        return
    if (scoring := _scoring(detector, rows[:, 4:])) is None:
        return
    height, width, _ = spec.image.preprocess.shape
    is_grid = detector.layout != "end2end"
    for coordinates, normalized in _placings(rows[:, :4], np.array([width, height]), is_grid):
        if coordinates != "yxyx" or detector.layout not in _FIELDS_BEFORE_CLASSES:
            yield detector.model_copy(
                update={**scoring, "coordinates": coordinates, "normalized": normalized}
            )


def _scoring(detector: Detector, scores: Array) -> dict[str, Any] | None:
    """The fields of the Detector that these show, or None if they cannot be its scores."""
    if detector.layout == "end2end":
        classes = scores[:, 1]
        are_classes = classes.min() >= 0 and classes.max() < _MOST_CLASSES and not np.any(classes % 1)
        if not (are_classes and _are_probabilities(scores[:, 0])):
            return None
        return {"labels": Labels.numbered(int(classes.max()) + 1), "nms_iou": None}
    first, best_other = np.median(scores[:, 0]), np.median(scores[:, 1:].max(1, initial=-np.inf))
    if detector.layout == "boxes-scores":
        logits = not _are_probabilities(scores)
        background = bool(
            detector.classes > 1 and first > (max(best_other, logit(CONFIDENT)) if logits else 0.5)
        )
        labels = Labels.numbered(detector.classes - background)
        if background and logits:
            return {"labels": labels, "background": True, "logits": True, "softmax": True}
        usual = best_other if background else max(first, best_other)
        is_sparse = usual < (0 if logits else CONFIDENT)
        return {"labels": labels, "background": background, "logits": logits} if is_sparse else None
    if detector.layout == "yolov5":
        is_sparse = first * best_other < CONFIDENT and max(first, best_other) > _PRIOR / 2
    else:
        has_objectness = best_other > max(_LEAST_CONDITIONAL_SCORE, _OVER_OBJECTNESS * first)
        is_sparse = max(first, best_other) < CONFIDENT and not has_objectness
    return {} if is_sparse and _are_probabilities(scores) else None


def _are_probabilities(scores: Array) -> bool:
    return bool(1 - MOST_SCORE <= scores.min() <= scores.max() <= MOST_SCORE)


def _placings(boxes: Array, frame: Array, is_grid: bool) -> Iterator[tuple[Coordinates, bool]]:
    """The coordinates in which nearly all are boxes about the input, and whether they are in 0..1."""
    boxes = boxes[boxes.any(1)]  # rows of zeros fill up a list of detections
    if not len(boxes):
        return
    normalized = _nearly_all(np.abs(boxes).max(1) <= _LARGEST_SHARE)
    # A centre and a size would only pass for corners if every box reached beyond the left and the top.
    are_corners = _nearly_all((boxes[:, 2:] >= boxes[:, :2]).all(1))
    options: dict[Coordinates, Array] = (
        {"xyxy": boxes, "yxyx": boxes[:, [1, 0, 3, 2]]} if are_corners else {"xywh": boxes}
    )
    for coordinates, ordered in options.items():
        near, far = np.split(ordered * np.tile(frame if normalized else [1, 1], 2), 2, axis=1)
        centres, sizes = ((near + far) / 2, far - near) if are_corners else (near, far)
        is_inside = np.abs(centres / frame - 0.5) <= 0.5 + _OVERSHOOT
        low, high = np.quantile(centres / frame, [1 - _NEARLY_ALL, _NEARLY_ALL], axis=0)
        is_spread = not is_grid or np.all(high - low >= _LEAST_SPREAD)
        if is_spread and _nearly_all((is_inside & (sizes >= 0)).all(1)) and np.median(sizes) >= 1:
            yield coordinates, normalized


def _nearly_all(are_true: ArrayLike) -> bool:
    return bool(np.mean(np.asarray(are_true)) >= _NEARLY_ALL)
