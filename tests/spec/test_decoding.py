"""From raw outputs to detections: NMS, each layout, a user's function, and the manual's example of one."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import logit

from edgeproof.data import open_dataset
from edgeproof.models.frontends.loading import load_model
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.spec.boxes import LEAST_SCORE, MOST_DETECTIONS, Candidates, GroundTruth, iou
from edgeproof.spec.decoding import Decoder, UserDecoder, as_judged
from edgeproof.spec.detector import Detector
from edgeproof.spec.labels import Labels
from edgeproof.spec.layouts import LAYOUTS, by_shapes, by_values, detectors_for, named, with_detector
from edgeproof.spec.mean_ap import MeanAp
from edgeproof.spec.model import ImageInput, ModelSpec, Output
from edgeproof.spec.preprocess import Preprocess
from edgeproof.support.errors import EdgeproofError

ROOT = Path(__file__).parents[2]
HEIGHT, WIDTH = 120, 160
FRAME = np.array([WIDTH, HEIGHT] * 2)
seeds = st.integers(0, 2**16)


def spec_for(outputs):
    image = ImageInput(name="x", preprocess=Preprocess(height=HEIGHT, width=WIDTH), normalization=None)
    ends = (Output(name=f"y{place}", shape=values.shape) for place, values in enumerate(outputs))
    return ModelSpec(inputs=(image,), outputs=tuple(ends))


def random_boxes(random, count, least=10, most=40):
    centres, halves = random.uniform(0, FRAME[:2], (count, 2)), random.uniform(least, most, (count, 2)) / 2
    return np.hstack([centres - halves, centres + halves])


def plain_iou(one, other):
    shared = max(0, min(one[2], other[2]) - max(one[0], other[0]))
    shared *= max(0, min(one[3], other[3]) - max(one[1], other[1]))
    return shared / (sum((box[2] - box[0]) * (box[3] - box[1]) for box in (one, other)) - shared)


@given(seeds, st.integers(0, 130), st.integers(1, 3), st.sampled_from([0.1, 0.45, 0.6, None]))
def test_nms_is_the_textbooks(seed, count, classes, limit):
    random = np.random.default_rng(seed)
    boxes, scores = random_boxes(random, count, most=120), random.random((count, classes)) ** 8
    kept = []
    for row in sorted(range(count), key=lambda row: -scores[row].max()):
        rivals = (other for other in kept if scores[other].argmax() == scores[row].argmax())
        is_duplicate = limit and any(plain_iou(boxes[row], boxes[other]) > limit for other in rivals)
        if scores[row].max() >= LEAST_SCORE and not is_duplicate and len(kept) < MOST_DETECTIONS:
            kept.append(row)
    found = Candidates.unpacked(Candidates.of(boxes, scores, limit).packed()).detections
    np.testing.assert_allclose(found.boxes, boxes[kept], rtol=1e-6)
    np.testing.assert_allclose(found.scores, scores[kept].max(1), rtol=1e-6)
    assert found.classes.tolist() == scores[kept].argmax(1).tolist()


def test_what_nms_drops_is_still_a_candidate():
    boxes = np.array([[0, 0, 10, 10], [0, 0, 10, 11]])
    found = Candidates.of(boxes, np.array([[0.9, 0.5], [0.8, 0.0]]), 0.6)
    assert len(found.detections) == 1
    assert sorted(found.all.scores) == pytest.approx([0.5, 0.8, 0.9])


def test_empty_boxes_do_not_overlap():
    assert iou(np.zeros((1, 4)), np.array([[0, 0, 0, 0], [5, 5, 1, 1]])).tolist() == [[0, 0]]


@st.composite
def encodings(draw, layouts=LAYOUTS):
    """A Detector, outputs in its layout, and the boxes and scores that they stand for."""
    layout, classes = draw(st.sampled_from(layouts)), draw(st.integers(1, 6))
    is_pair, random = layout == "boxes-scores", np.random.default_rng(draw(seeds))
    background, logits = (is_pair and draw(st.booleans()) for _ in range(2))
    detector = Detector(
        layout=layout,
        labels=Labels.numbered(classes),
        outputs=("y0", "y1")[: 1 + is_pair],
        coordinates=draw(st.sampled_from(["xywh", "xyxy", *["yxyx"] * (not layout.startswith("yolo"))])),
        normalized=draw(st.booleans()),
        logits=logits,
        softmax=logits and background,
        background=background,
    )
    boxes, scores = random_boxes(random, 200), random.uniform(0.002, 0.004, (200, classes))
    scores[range(classes), range(classes)] = 0.9
    best = scores.max(1, keepdims=True)
    placed = boxes / (FRAME if detector.normalized else 1)
    placed = {
        "xyxy": placed,
        "yxyx": placed[:, [1, 0, 3, 2]],
        "xywh": np.hstack([(placed[:, :2] + placed[:, 2:]) / 2, placed[:, 2:] - placed[:, :2]]),
    }[detector.coordinates]
    stored = np.hstack([1 - scores.sum(1, keepdims=True), scores]) if background else scores
    stored = (np.log if background else logit)(stored) if logits else stored
    tables = {
        "yolov5": [np.hstack([placed, best / 0.95, 0.95 * scores / best])],
        "yolov8": [np.hstack([placed, scores])],
        "end2end": [np.hstack([placed, best, scores.argmax(1)[:, None]])],
        "boxes-scores": [placed, stored],
    }[layout]
    outputs = [(table.T if draw(st.booleans()) else table)[None] for table in tables]
    return detector, outputs, boxes, scores * (scores == best) if layout == "end2end" else scores


@settings(max_examples=60)
@given(encodings())
def test_each_layout_gives_its_boxes_back(encoding):
    detector, outputs, boxes, scores = encoding
    found_boxes, found_scores = Decoder(with_detector(spec_for(outputs), detector)).decoded(outputs)
    np.testing.assert_allclose(found_boxes, boxes, atol=1e-4)
    np.testing.assert_allclose(found_scores, scores, atol=1e-6)


@settings(max_examples=60)
@given(encodings())
def test_the_values_show_how_a_layout_is_written(encoding):
    detector, outputs, *_ = encoding
    found = detectors_for(detector.layout, spec_for(outputs), [outputs], "net")
    assert detector in [one.model_copy(update={"nms_iou": detector.nms_iou}) for one in found]
    assert len(found) <= 2  # only x and y may be left open


@given(encodings(["yolov5", "yolov8"]))
def test_one_yolo_is_not_taken_for_the_other(encoding):
    detector, outputs, *_ = encoding
    other = "yolov8" if detector.layout == "yolov5" else "yolov5"
    with pytest.raises(EdgeproofError, match=f"Use --decode {detector.layout}"):
        detectors_for(other, spec_for(outputs), [outputs], "net")


@given(seeds, st.sampled_from(["logits", "probabilities", "sparse", "softmax"]), st.integers(5, 90))
def test_other_tables_are_no_boxes(seed, kind, width):
    noise = np.random.default_rng(seed).standard_normal((1, 100, width))
    table = {
        "logits": 3 * noise,
        "probabilities": 1 / (1 + np.exp(-noise)),
        "sparse": 1 / (1 + np.exp(5 - noise)),
        "softmax": np.exp(4 * noise) / np.exp(4 * noise).sum(2, keepdims=True),
    }[kind]
    spec = spec_for([table])
    assert not by_values(by_shapes(spec.outputs), spec, [[table]])


@pytest.mark.parametrize(("shift", "nms_iou"), [(1, 0.6), (30, None)])
def test_a_list_gets_nms_if_it_has_duplicates(shift, nms_iou):
    rows = np.array([[[10 + step * shift, 10, 40 + step * shift, 40, 0.9, 0] for step in range(4)]])
    assert detectors_for("end2end", spec_for([rows]), [[rows]], "net")[0].nms_iou == nms_iou


@pytest.mark.parametrize(
    ("layout", "background", "names", "expected"),
    [
        ("yolov8", False, "abc", ("abc", False)),
        ("yolov8", False, "ab", None),
        ("end2end", False, "abcde", ("abcde", False)),
        ("end2end", False, "ab", None),
        ("boxes-scores", True, "_abc", ("abc", True)),
        ("boxes-scores", False, "ab", ("ab", True)),
    ],
)
def test_names_fit_the_classes(layout, background, names, expected):
    detector = Detector(layout=layout, labels=Labels.numbered(3), outputs=("y",), background=background)
    found = named(detector, Labels(names=tuple(names)))
    assert (found and ("".join(found.labels.names), found.background)) == expected


def decoder_file(folder, result, more=""):
    path = folder / "mine.py"
    path.write_text(f"import numpy as np\n{more}\ndef decode(outputs, height, width):\n    return {result}\n")
    return path


@pytest.mark.parametrize(
    ("result", "more", "message"),
    [
        ("1 / 0", "", r"fails \(ZeroDivisionError.*\[1, 5\]"),
        ("exit(3)", "from sys import exit", r"fails \(SystemExit"),
        ("None", "", "does not return two arrays"),
        ("np.ones((2, 4)), np.ones(2)", "", r"returns \(2, 4\) and \(2,\)"),
        ("np.ones((2, 4)), -3 * np.ones((2, 1))", "", "logits need their sigmoid"),
        ("np.full((2, 4), np.nan), np.ones((2, 1))", "", "NaN or infinity"),
        ("None", "NMS_IOU = 45", "Make it 0 to 1"),
        ("None", "import no_such_module", "does not run"),
    ],
)
def test_a_faulty_function_names_its_file(result, more, message, tmp_path):
    with pytest.raises(EdgeproofError, match=rf"mine\.py.*{message}"):
        UserDecoder(decoder_file(tmp_path, result, more))([np.zeros((1, 5))], HEIGHT, WIDTH)


def test_a_stored_spec_runs_no_code(tmp_path):
    outputs = [np.zeros((1, 5))]
    path = decoder_file(tmp_path, "np.array([[0, 0, width, height]]), np.ones((1, 2)) * [0.2, 0.7]")
    spec = with_detector(spec_for(outputs), *detectors_for(path, spec_for(outputs), [outputs], "net"))
    [rows] = as_judged(pickle.loads(pickle.dumps(spec)))(outputs)  # as a child process gets it
    assert rows[0].tolist() == pytest.approx([0, 0, WIDTH, HEIGHT, 0.7, 1, 1])
    stored = ModelSpec.model_validate_json(spec.model_dump_json())
    assert stored.detector.file == "mine.py" and str(tmp_path) not in spec.model_dump_json()
    assert stored.judged == stored.outputs and as_judged(stored)(outputs) == tuple(outputs)


@pytest.fixture
def manuals_decoder(tmp_path):
    page = (ROOT / "docs" / "detectors.md").read_text(encoding="utf-8")
    path = tmp_path / "fastestdet.py"
    path.write_text(re.search(r"## Your own decoder\n.*?```python\n(.*?)```", page, re.S)[1])
    return path


def test_the_manuals_decoder_reads_a_cell(manuals_decoder):
    assert manuals_decoder.read_text() == (ROOT / "benchmarks/detectors/decoders/fastestdet.py").read_text()
    cells = np.zeros((1, 85, 22, 22), np.float32)
    cells[0, [0, 5 + 7], 11, 16] = 1
    boxes, scores = UserDecoder(manuals_decoder)([cells], 352, 352)
    found = Candidates.of(boxes, scores, 0.45).detections
    assert found.classes.tolist() == [7]
    assert found.boxes[0].tolist() == pytest.approx([256 - 88, 176 - 88, 256 + 88, 176 + 88])


def test_the_manuals_decoder_finds_cocos_objects(manuals_decoder, shared_data):
    photos = open_dataset(shared_data / "coco" / "data.yaml").sample(16, seed=0)
    model = str(shared_data / "models" / "fastestdet.onnx")
    request = ModelRequest(model, decode=str(manuals_decoder), pixels="0..1", bgr=True, resize="stretch")
    loaded, scorer = load_model(resolve(request), photos), MeanAp()
    decoder = Decoder(loaded.spec)
    for sample, (truth,) in photos.examples(loaded.spec):
        scorer.add(decoder(loaded.adapter.run(sample)).detections, GroundTruth.unpacked(truth))
    assert scorer.result(with_jackknife=False).mean > 10
