"""Boxes and scores in one 8-bit output."""

import json

import numpy as np
import pytest

from edgeproof.export.integer_outputs import IntegerOutputs
from edgeproof.export.naming import with_plain_names
from edgeproof.export.profiles import ALL_INT8, NPU
from edgeproof.export.rewrites.box_decoding import adds_grid, decode_by_level
from edgeproof.export.rewrites.plan import Files, RewritePlan
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.graph.graph import Tensor, constant
from edgeproof.graph.runner import Runner
from edgeproof.quantize.integer import real_values
from edgeproof.runtime_bench.model import Model
from edgeproof.runtime_bench.running import outputs
from edgeproof.runtime_bench.targets import open_target
from edgeproof.spec.artifact import FORMATS
from edgeproof.spec.decoding import Decoder
from edgeproof.spec.manifest import Manifest
from edgeproof.support.errors import EdgeproofError
from tests import detectors
from tests import yolo_endings as endings
from tests.blocks import Net
from tests.graphs import images_for
from tests.integer_files import compiler_of, int8_file, stemmed
from tests.yolo_endings import LAYOUTS, WIDTH, card_of, network

pytestmark = pytest.mark.usefixtures("no_child")
PLAN = RewritePlan(Files.TFLITE_INT8, profile=NPU)
each_ending = pytest.mark.parametrize("ending", LAYOUTS, ids=lambda ending: ending.__name__)


def answers_and_originals(path, graph):
    """Of the first output, on samples that it was calibrated on."""
    images = images_for(graph, 4)
    return np.array([row[0] for (row,) in outputs(open_target(), [path], zip(images))]), Runner(graph)(
        images
    )[0]


def parts_of(draft):
    return [(part.axis, part.start, part.stop) for part in draft.quantization.outputs[0].parts]


@each_ending
@pytest.mark.parametrize("is_rewritten", [False, True], ids=["as exported", "rewritten"])
def test_decoding_by_level_is_exact_and_adds_the_grid_last(ending, is_rewritten):
    graph = network(ending)
    start = PLAN.before_quantizing(graph)[0] if is_rewritten else graph
    decoded, images = decode_by_level(start), images_for(graph, 2)
    for ours, theirs in zip(Runner(decoded)(images), Runner(graph)(images), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
    grids = [
        op.output for op in decoded.ops if op.kind == "ADD" and op.output.channels == 2 < op.inputs[1].size
    ]
    assert adds_grid(start) and not {"SUB", "DIV", "SQUARE", "SLICE"} & {op.kind for op in decoded.ops}
    assert {reader.kind for y in grids for reader in decoded.consumers[y]} <= {"RESHAPE"}


def test_an_ending_that_differs_from_cell_to_cell_stays_as_it_is():
    def uneven(net, levels):
        [y] = endings.yolov8(net, levels)
        return [net.binary("MUL", y, constant(net.random.uniform(1, 2, y.shape)))]

    graph = network(uneven)
    assert decode_by_level(graph) is graph


@each_ending
@pytest.mark.parametrize("format_", FORMATS)
def test_scores_keep_their_levels_and_boxes_stay_within_a_step(tmp_path, ending, format_):
    graph = network(ending)
    path = int8_file(tmp_path, graph, NPU, format_, card=card_of(graph, LAYOUTS[ending]))
    actual, expected = answers_and_originals(path, graph)
    axis = 2 if expected.shape[2] < expected.shape[3] else 3
    side = 1 if ending is endings.yolov8_normalized else WIDTH
    (boxes, scores), (true_boxes, true_scores) = (np.split(one, [4], axis) for one in (actual, expected))
    is_inside = (true_boxes >= 0) & (true_boxes < side * 255 / 256)
    assert is_inside.mean() > 0.8
    assert (
        np.abs(boxes - true_boxes)[is_inside].mean() < 0.75 * side / 256
    )  # with the error of the layers before
    np.testing.assert_allclose(scores, true_scores, atol=0.1)
    is_score = (true_scores > 0) & (true_scores < 1)
    assert not scores.size or np.median(np.abs(scores - true_scores)[is_score]) < 0.005


@pytest.mark.parametrize(
    ("ending", "parts"),
    [
        (endings.yolov8, [(1, 0, 4), (1, 4, 7)]),
        (endings.yolov5_by_anchor, [(2, 0, 4), (2, 4, 8)]),
        (endings.yolov8_normalized, []),
        (endings.boxes_and_scores, []),
    ],
)
def test_only_pixels_beside_scores_are_rescaled_and_at_once(tmp_path, ending, parts):
    graph = network(ending)
    [draft] = compiler_of(graph, NPU, card_of(graph, LAYOUTS[ending])).drafts(tmp_path, "tflite", "int8")
    card = Model.open(draft.path).artifact.card
    assert parts_of(draft) == parts and card.quantization == draft.quantization
    assert ("parts" in json.loads(card.to_json())["quantization"]["outputs"][0]) == bool(parts)
    assert [part.scale for part in card.quantization.outputs[0].parts] == [WIDTH / 256, 1 / 256][: len(parts)]


@pytest.mark.parametrize(
    "stretched",
    [
        lambda net, x: net.conv(x, 4 * net.filters(2, 1, x.channels)[0]),
        lambda net, x: net.binary("MUL", net.emit("TANH", [net.layer(x, 2)]), constant(8)),
        lambda net, x: net.emit("RELU6", [net.conv(x, 4 * np.abs(net.filters(2, 1, x.channels)[0]))]),
    ],
    ids=["a layer", "a product", "a clipped value"],
)
def test_an_output_keeps_its_values_until_the_check_refuses_it(tmp_path, stretched):
    def ending(net, levels):
        scores = net.emit("LOGISTIC", [net.layer(levels[0], 3)])
        return [net.transpose(net.concat([stretched(net, levels[0]), scores]), (0, 3, 1, 2))]

    graph, told, errors = network(ending), [], []
    for draft in compiler_of(graph, NPU, card_of(graph)).drafts(tmp_path, "tflite", "int8"):
        actual, expected = answers_and_originals(draft.path, graph)
        np.testing.assert_allclose(actual, expected, atol=0.5)
        told.append(parts_of(draft))
        errors.append(np.abs(actual - expected)[:, :, 2:].mean())
    assert told == [[], [(1, 0, 2), (1, 2, 5)]] and errors[1] < errors[0] / 2


@pytest.mark.parametrize("cells", [38, 56, 80, 160])
def test_a_grid_is_stored_exactly(tmp_path, cells):
    net, x = Net(0), Tensor("pixels", (1, 1, cells, 3))
    grid = 8.0 * np.arange(cells).reshape(1, 1, cells, 1).repeat(2, axis=3)
    graph = with_plain_names(net.graph(x, net.binary("ADD", net.layer(x, 2), constant(grid))))
    written = read_graph(int8_file(tmp_path, graph, NPU, card=card_of(graph)).read_bytes())
    [stored] = (op.inputs[1] for op in written.ops if op.kind == "ADD")
    np.testing.assert_allclose(real_values(stored, stored.value), grid, rtol=1e-5)


def test_the_quantizer_sees_the_detections_of_the_original():
    graph = network(endings.yolov8)
    spec, samples = card_of(graph, LAYOUTS[endings.yolov8]).spec, list(zip(images_for(graph, 2)))
    divided, _ = IntegerOutputs(spec, samples).prepared(graph, PLAN)
    ours = Decoder(divided.spec_from(spec)).decoded(Runner(divided.graph).on_sample(samples[0]))
    theirs = Decoder(spec).decoded(Runner(graph).on_sample(samples[0]))
    assert divided.parts
    np.testing.assert_allclose(np.hstack(ours), np.hstack(theirs), atol=1e-3)


def test_other_files_are_neither_decoded_anew_nor_rescaled(tmp_path):
    graph = network(endings.yolov5_by_cell)
    [with_float_outputs] = compiler_of(graph, ALL_INT8, card_of(graph)).drafts(tmp_path, "tflite", "int8")
    [classifier] = compiler_of(stemmed(), NPU).drafts(tmp_path, "onnx", "int8")
    assert not {"decode_by_level", "rescale_parts"} & {
        *with_float_outputs.recipe.rewrites,
        *classifier.recipe.rewrites,
    }
    assert read_graph(with_float_outputs.path.read_bytes()).outputs[0].dtype == np.float32


def test_the_build_passes_and_tells_the_scales(tmp_path, command):
    data = detectors.write_photos(tmp_path)
    model = detectors.write_detector(tmp_path / "net.onnx", metadata=True)
    status, out, _ = command(f"build {model} --for npu --format tflite --data {data} --out {tmp_path}/out")
    assert status == 0 and "[:, 0:4] by 0.375, [:, 4:7] by 0.00390625" in " ".join(out.split())
    assert Manifest.read(tmp_path / "out/manifest.json").files[-1].quantization.outputs[0].parts


def test_a_top_k_ending_is_refused_with_the_fix(tmp_path):
    def best(net, levels):
        [y] = endings.yolov8(net, levels)
        return [net.emit("TOPK_V2", [y, constant(5, np.int32)], (*y.shape[:2], 5))]

    graph = network(best)
    with pytest.raises(EdgeproofError, match=r"top-k.*end2end=False.*--int8 in place of --for npu"):
        int8_file(tmp_path, graph, NPU, card=card_of(graph))
