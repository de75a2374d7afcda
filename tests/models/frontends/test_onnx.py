"""ONNX files become Graphs that compute what ONNX Runtime does."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings, strategies

from benchmarks import onnx_conformance as conformance
from edgeproof.export.rewrites.plan import Files, RewritePlan
from edgeproof.export.writers.onnx_file import write_onnx
from edgeproof.graph.runner import Runner
from edgeproof.models.frontends.network import OpenSides
from edgeproof.models.frontends.onnx.ops import OPS
from edgeproof.models.frontends.reading import read_network
from edgeproof.models.source import SavedNet
from tests.graphs import card_for, classifier
from tests.models.frontends.onnx_models import EXPORTS, model_of

NETS = "mobile", "shuffle", "next", "yolo", "unet", "audio"
seeds = strategies.integers(0, 2**31)


def checked(network):
    """The kinds of its Graph's ops, once that has given the original's outputs."""
    sample = [np.random.default_rng(0).standard_normal(end.shape, np.float32) for end in network.inputs]
    assert conformance.difference(Runner(network.graph).on_sample(sample), network.run(sample)) < 1e-5
    return Counter(op.kind for op in network.graph.ops)


def imported(text, opset=17, **weights):
    return checked(conformance.network_of(model_of(text, opset, **weights), conformance.AnyBatch()))


def exported(net, exporter):
    size = 32 if net == "unet" else None
    return read_network(SavedNet(EXPORTS / f"{net}.{exporter}.onnx"), OpenSides(size))


def in_onnx_runtime(graph, x):
    session = onnxruntime.InferenceSession(write_onnx(graph, card_for(classifier([], 0))))
    return session.run(None, {"pixels": x})


def test_the_manual_lists_each_op():
    table = (Path(__file__).parents[3] / "docs" / "onnx.md").read_text().split("| Ops |")[1].split("\n\n")[0]
    cells = " ".join(row.split("|")[2] for row in table.strip().splitlines())
    assert set(re.findall(r"[A-Z]\w+", cells)) == set(OPS)


def test_onnxs_own_cases_are_right_or_refused():
    verdicts = {case.name: conformance.verdict_on(case)[0] for case in conformance.float32_cases()}
    assert [name for name, verdict in verdicts.items() if verdict == "wrong"] == []
    assert list(verdicts.values()).count("right") >= 0.9 * len(verdicts) > 400


@pytest.mark.parametrize("name", ["shufflenet", "squeezenet"])
def test_the_smallest_of_onnxs_own_networks(name):
    error, transposes = conformance.light_difference(conformance.LIGHT / f"light_{name}.onnx")
    assert error < 1e-4 and transposes == 0


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
@pytest.mark.parametrize("net", NETS)
def test_pytorchs_exports_are_transposed_only_at_their_ends(net, exporter):
    network = exported(net, exporter)
    checked(network)
    graph = network.graph
    transposes = [op for op in graph.ops if op.kind == "TRANSPOSE"]
    assert all(op.input in graph.inputs or op.output in graph.outputs for op in transposes)


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
def test_exports_have_the_forms_that_the_rewrites_know(exporter):
    mobile, shuffle, convnext = (exported(net, exporter) for net in ("mobile", "shuffle", "next"))
    kinds = checked(mobile)
    assert (kinds["HARD_SWISH"], kinds["MEAN"], kinds["RELU6"], kinds["DIV"], kinds["TILE"]) == (
        1,
        2,
        0,
        0,
        0,
    )
    assert checked(convnext)["GELU"] == 1
    plan = RewritePlan(Files.TFLITE_FLOAT)
    rewritten, _ = plan.after_quantizing(plan.before_quantizing(shuffle.graph)[0])
    assert checked(shuffle)["GATHER"] == 2
    assert not {"GATHER", "TRANSPOSE"} & {op.kind for op in rewritten.ops[1:]}


@pytest.mark.parametrize(("name", "size"), [("text_direction", 48), ("text_detection", 96)])
def test_paddles_files(shared_data, name, size):
    kinds = checked(read_network(SavedNet(Path(shared_data, "models", f"{name}.onnx")), OpenSides(size)))
    assert kinds["TRANSPOSE"] == 1 and kinds["HARD_SWISH"] >= 18 and not kinds["DIV"]


@pytest.mark.parametrize(
    ("declared", "sides", "settled"),
    [
        ([3, None, None], OpenSides((48, 192)), (3, 48, 192)),
        ([3, 48, None], OpenSides((48, 192)), (3, 48, 192)),
        ([4, None, None], OpenSides(32), (4, 32, 32)),
        ([None, None, 3], OpenSides((48, 192)), (48, 192, 3)),
        ([1, None], OpenSides(8000), (1, 8000)),
        ([1, None], OpenSides(samples={"x": (8000,)}), (1, 8000)),
        ([1, None, None], OpenSides(samples={"x": (40, 98)}), (1, 40, 98)),
        ([3, None, None], OpenSides(samples={"x": (48, 192, 3)}), (3, 48, 192)),
    ],
)
def test_open_sides_behind_the_channels(declared, sides, settled):
    assert sides.settle("net", "x", [None, *declared]).shape == (1, *settled)


def test_a_file_from_tf2onnx_needs_no_transpose():
    kinds = imported(
        """(float[1,8,8,3] x) => (float y) {
            first = Transpose<perm=[0,3,1,2]>(x)
            conv = Conv<pads=[0,0,1,1], strides=[2,2]>(first, w)
            last = Transpose<perm=[0,2,3,1]>(conv)
            biased = Add(last, b)
            active = Relu(biased)
            flat = Flatten(active)
            y = MatMul(flat, dense)
        }""",
        w=(4, 3, 3, 3),
        b=(4,),
        dense=(64, 2),
    )
    assert kinds == {"CONV_2D": 1, "RESHAPE": 1, "FULLY_CONNECTED": 1}


@settings(max_examples=60)
@given(seeds)
def test_any_chain_of_reshapes_and_transposes(seed):
    random, shape, lines = np.random.default_rng(seed), [1, 6, 4, 6], ["v0 = Conv(x, w)"]
    for step in range(5):
        sides = np.ones(random.integers(1, 6), int)
        for prime in (2, 2, 2, 2, 3, 3):
            sides[random.integers(len(sides))] *= prime
        order, axis = random.permutation(len(shape)).tolist(), random.integers(len(shape))
        call, shape = [
            (f"Reshape(v{step}, s{step})", sides.tolist()),
            (f"Transpose<perm={order}>(v{step})", [shape[axis] for axis in order]),
            (f"Softmax<axis={axis}>(v{step})", shape),
            (f"Mul(v{step}, m{step})", shape),
        ][random.choice(4, p=[0.35, 0.35, 0.15, 0.15])]
        lines += [
            f"s{step} = Constant<value_ints={sides.tolist()}>()",
            f"m{step} = ReduceMean<axes=[{axis}]>(v{step})",
            f"v{step + 1} = {call}",
        ]
    imported(f"(float[1,2,4,6] x) => (float v5) {{ {' '.join(lines)} }}", w=(6, 2, 1, 1))


@settings(max_examples=120)
@given(seeds)
def test_any_window(seed):
    random = np.random.default_rng(seed)
    kind, axes = random.choice(["Conv", "ConvTranspose", "MaxPool", "AveragePool"]), random.integers(1, 3)
    size, stride, sides = (random.integers(*bounds, axes) for bounds in ((1, 5), (1, 4), (9, 13)))
    dilation, groups = random.choice([1, 1, 2]), random.choice([1, 1, 2, 4])
    stated = {"kernel_shape": size.tolist(), "strides": stride.tolist(), "dilations": [int(dilation)] * axes}
    if dilation == 1 and min(size - stride) >= 0 and random.random() < 0.3:
        stated["auto_pad"] = random.choice(['"SAME_UPPER"', '"SAME_LOWER"', '"VALID"'])
    else:
        stated["pads"] = random.integers(0, np.tile(size, 2)).tolist()
        stated |= {
            "ConvTranspose": {"output_padding": random.integers(0, stride).tolist()},
            "MaxPool": {"ceil_mode": random.integers(2)},
            "AveragePool": {
                "ceil_mode": random.integers(2),
                "count_include_pad": random.integers(3 - dilation),
            },
        }.get(kind, {})
    operands = "x, w, b" if "Conv" in kind else "x"
    stated |= {"group": groups} if "Conv" in kind else {}
    attributes = ", ".join(f"{name}={value}" for name, value in stated.items())
    text = f"(float{[1, 4, *sides.tolist()]} x) => (float y) {{ y = {kind}<{attributes}>({operands}) }}"
    imported(text, 19, w=(4, 4 // groups, *size), b=(4,))


@pytest.mark.parametrize(
    ("grid", "mode", "kind"),
    [
        ("asymmetric", 'mode="nearest", nearest_mode="floor"', "RESIZE_NEAREST_NEIGHBOR"),
        ("half_pixel", 'mode="nearest", nearest_mode="round_prefer_ceil"', "RESIZE_NEAREST_NEIGHBOR"),
        ("asymmetric", 'mode="nearest", nearest_mode="ceil"', "SLICE"),
        *(
            (grid, 'mode="linear"', "RESIZE_BILINEAR")
            for grid in ("asymmetric", "align_corners", "half_pixel")
        ),
        ("pytorch_half_pixel", 'mode="cubic"', "BATCH_MATMUL"),
    ],
)
def test_a_resize_gets_tflites_own_op_where_that_is_the_same(grid, mode, kind):
    call = f'Resize<coordinate_transformation_mode="{grid}", {mode}>(x, "", "", sizes)'
    text = f"(float[1,3,5,7] x) => (float y) <int64[4] sizes = {{1,3,8,11}}> {{ y = {call} }}"
    assert kind in imported(text)


def test_a_long_waveform_is_resized_without_its_matrix():
    call = 'Resize(x, "", s)'
    kinds = imported(f"(float[1,2,200000] x) => (float y) {{ y = {call} }}", s=np.float32([1, 1, 2]))
    assert kinds["RESIZE_NEAREST_NEIGHBOR"] == 1


@pytest.mark.parametrize(("lengths", "index"), [(3, 1), (3, -1), ([2, 5, 1], 1)])
def test_a_split_into_a_list(lengths, index):
    text = "(float[1,8,5] x) => (float y) { parts = SplitToSequence<axis=1>(x, n) y = SequenceAt(parts, i) }"
    assert imported(text, n=np.array(lengths), i=np.array(index)) == {"SLICE": 1}


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (6, "y = Relu(x)"),
        (7, 'y = Upsample<mode="linear", scales=[1.0,1.0,2.0,2.0]>(x)'),
        (9, "y = Upsample(x, twice)"),
        (9, "y = Softmax<axis=1>(x)"),
        (9, "a = Clip<min=-0.5>(x) y = Pad<pads=[0,0,1,0,0,0,-1,2], value=2.0>(a)"),
        (9, "a = Slice<starts=[1], ends=[-1], axes=[3]>(x) c, y = Split<axis=1, split=[1,2]>(a)"),
        (10, 'y = Resize<mode="linear">(x, twice)'),
        (11, "a = ReduceMean<axes=[2], keepdims=0>(x) y = Unsqueeze<axes=[1]>(a)"),
        (onnx.defs.onnx_opset_version(), "a = Flatten(x) y = Gemm<transB=1, alpha=0.5>(a, w, b)"),
    ],
)
def test_each_opsets_own_spelling(opset, nodes):
    twice = np.float32([1, 1, 2, 2])
    imported(f"(float[1,3,4,5] x) => (float y) {{ {nodes} }}", opset, twice=twice, w=(2, 60), b=(2,))


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
@pytest.mark.parametrize("net", ["peaks", "endtoend"])
def test_pytorchs_indexing(net, exporter):
    kinds = checked(exported(net, exporter))
    assert kinds["TOPK_V2"] and not kinds["BATCH_MATMUL"]


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
def test_a_top_k_head_picks_whole_rows(exporter):
    graph = exported("endtoend", exporter).graph
    assert "TILE" not in {op.kind for op in graph.ops}
    assert {op.inputs[1].shape for op in graph.ops if op.kind == "GATHER"} == {(6,)}


@settings(max_examples=60)
@given(seeds)
def test_any_einsum(seed):
    random = np.random.default_rng(seed)
    sides = dict(zip("abcde", random.choice([1, 2, 3, 3], 5).tolist(), strict=True))
    terms = [
        "".join(random.permutation([*sides])[: random.integers(1, 5)]) for _ in range(random.integers(1, 4))
    ]
    used = sorted({*"".join(terms)})
    wanted = "".join(random.permutation(used)[: random.integers(1, 5)])
    shapes = {f"v{index}": [sides[label] for label in term] for index, term in enumerate(terms)}
    weights = {
        name: tuple(shapes[name]) for name in random.permutation([*shapes])[1:] if random.random() < 0.6
    }
    inputs = ", ".join(f"float{shape} {name}" for name, shape in shapes.items() if name not in weights)
    call = f'Einsum<equation="{",".join(terms)}->{wanted}">({", ".join(shapes)})'
    imported(f"({inputs}) => (float y) {{ y = {call} }}", **weights)


@pytest.mark.parametrize("equation", ["bchw,kc->bkhw", "...chw,kc->...khw", "bchw,kc"])
def test_an_einsum_with_weights_is_a_layer(equation):
    nodes = f'a = Conv(x, w) y = Einsum<equation="{equation}">(a, words)'
    kinds = imported(f"(float[1,3,4,6] x) => (float y) {{ {nodes} }}", w=(8, 3, 1, 1), words=(5, 8))
    assert kinds["CONV_2D"] == 2 and not kinds["BATCH_MATMUL"]


@settings(max_examples=60)
@given(seeds)
def test_any_assignment(seed):
    random, shape = np.random.default_rng(seed), (2, 3, 20)
    depth = random.integers(1, 4)
    block = [random.permutation(side)[: random.integers(1, side + 1)] for side in shape[:depth]]
    indices = np.stack(np.meshgrid(*block, indexing="ij"), -1).reshape(-1, depth)
    if random.random() < 0.3:  # no block any more, and counted from the end
        indices = random.permutation(indices)[: max(1, len(indices) - 1)] - shape[:depth]
    shapes = {"x": shape, "new": (len(indices), *shape[depth:])}
    weights = {name: shapes[name] for name in [(), ("x",), ("new",)][random.integers(3)]}
    inputs = ", ".join(f"float{[*sides]} {name}" for name, sides in shapes.items() if name not in weights)
    imported(f"({inputs}) => (float y) {{ y = ScatterND(x, at, new) }}", at=indices, **weights)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = GatherElements<axis=1>(x, i)",
        "j = Sub(i, four) y = GatherElements<axis=2>(x, j)",
        "y = Gather<axis=1>(x, i)",
        "y = Gather(table, i)",
        "y = GatherND<batch_dims=1>(x, i)",
        "j = Sub(i, four) d = Div(j, three) m = Mod(j, three) f = Mod<fmod=1>(j, three) s = Sign(j) "
        "n = Neg(s) all = Concat<axis=0>(d, m, f, n) y = Cast<to=1>(all)",
        "a = Less(i, three) b = Greater(v, half) c = Xor(a, b) j = Where(c, i, four) y = Cast<to=1>(j)",
        "y = Mod<fmod=1>(x, half)",
        "y, j = TopK<axis=1, largest=0>(x, two)",
    ],
)
def test_indices_that_are_computed_are_right_in_both_formats(nodes):
    numbers = {"two": np.array([2]), "three": np.array(3), "four": np.array(4), "half": np.float32(0.5)}
    text = f"(float[2,5,4] x) => (float y) {{ v, i = TopK(x, two) {nodes} }}"
    network = conformance.network_of(model_of(text, table=(4, 3), **numbers), conformance.AnyBatch())
    checked(network)
    x = np.random.default_rng(1).standard_normal((2, 5, 4), np.float32)
    assert conformance.difference(in_onnx_runtime(network.graph, x), network.run([x])) < 1e-6
