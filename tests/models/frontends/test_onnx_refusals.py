"""Each ONNX file that cannot be built is refused by its cause."""

import numpy as np
import onnx
import pytest

from edgeproof.models.description import describe
from edgeproof.models.frontends.network import OpenSides
from edgeproof.models.frontends.reading import read_network
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.models.source import SavedNet
from edgeproof.support.errors import EdgeproofError
from tests.models.frontends.onnx_models import EXPORTS, model_of

CONSTANTS = {"w": (4, 3, 1, 1), "one": np.float32(1), "zero": np.uint8(0), "yes": np.array(True)}
BRANCHES = "then_branch = a () => (float p) { p = Relu(x) }, else_branch = b () => (float q) { q = Neg(x) }"
BODY = "body = b (int64 i, bool c, float v) => (bool d, float u) { d = Identity(c) u = Relu(v) }"


def saved(folder, nodes, x="float[1,3,8,8]", **options):
    model = model_of(f"({x} x) => (float y) {{ {nodes} }}", **CONSTANTS)
    onnx.save(model, path := folder / "net.onnx", **options)
    return path


def refusal(path, size=None):
    with pytest.raises(EdgeproofError) as error:
        read_network(SavedNet(path), OpenSides(size))
    assert "\n" not in str(error.value)
    return str(error.value)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = acme.Warp(x)", "acme.Warp at to_y of net.onnx is of a custom domain"),
        (
            f"s = ReduceSum(x) c = Greater(s, one) y = If<{BRANCHES}>(c)",
            "If at to_y of net.onnx is control flow",
        ),
        (f'y = Loop<{BODY}>("", yes, x)', "Loop at to_y of net.onnx is control flow"),
        ("q = QuantizeLinear(x, one, zero) y = DequantizeLinear(q, one, zero)", "quantized already"),
        ("a = Hardmax(x) y = Atan(a)", "Hardmax at to_a of net.onnx cannot be converted, nor can Atan"),
        ("a = Atan(x) y = NonMaxSuppression(a, a)", "suppress the boxes in the app"),
        ("n = RandomNormal<shape=[8]>() y = Add(x, n)", "RandomNormal at to_n of net.onnx is random"),
        ("y = Conv(x, x)", "Conv at to_y of net.onnx computes its W from the sample"),
        ("h = Cast<to=10>(x) y = Cast<to=1>(h)", "Cast at to_h of net.onnx makes it compute in float16"),
        ("i = Cast<to=7>(x) j = Abs(i) y = Cast<to=1>(j)", "Abs at to_j of net.onnx computes in int32"),
        ("a = Add(x, y) y = Relu(a)", "a node reads its own result"),
        ("y = Add(x, nothing)", "ONNX Runtime cannot run"),
    ],
)
def test_nodes(tmp_path, nodes, cause):
    assert cause in refusal(saved(tmp_path, nodes))


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        ("float16[1,3,8,8]", "is float16. Export the model in float32"),
        ("float[1,3,H,W]", "Pass the --size"),
        ("float[8,3,8,8]", "Give it a batch axis that is open"),
    ],
)
def test_inputs(tmp_path, x, cause):
    assert cause in refusal(saved(tmp_path, "y = Cast<to=1>(x)", x))


def test_pytorchs_own_file_is_told_the_way_to_onnx():
    assert "torch.onnx.export" in refusal(EXPORTS / "module.pth")


def test_a_size_that_the_model_cannot_take():
    message = refusal(EXPORTS / "unet.script.onnx", 30)
    assert "on [1, 3, 30, 30]" in message and "Add" in message and "Try the --size" in message


def test_a_file_that_is_cut_off_anywhere(tmp_path):
    content = (EXPORTS / "mobile.dynamo.onnx").read_bytes()
    for length in (*range(3, 40), *range(40, len(content), 97), *range(len(content) - 8, len(content))):
        (path := tmp_path / "net.onnx").write_bytes(content[:length])
        assert "is damaged" in refusal(path)


@pytest.fixture
def split(tmp_path):
    """A model whose weights are in net.data."""
    (folder := tmp_path / "model").mkdir()
    return saved(folder, "y = Conv(x, w)", save_as_external_data=True, location="net.data", size_threshold=0)


def test_external_data_is_read_and_counts_towards_the_hash(split):
    before, data = resolve(ModelRequest(str(split))).weights.sha256, split.with_name("net.data")
    data.write_bytes(bytes(data.stat().st_size))
    assert not read_network(SavedNet(split), OpenSides()).graph.ops[1].weights.any()
    assert resolve(ModelRequest(str(split))).weights.sha256 != before


def test_external_data_that_is_cut_off_or_missing(split):
    split.with_name("net.data").write_bytes(bytes(8))
    assert "keeps weights in net.data, which is cut off" in refusal(split)
    split.with_name("net.data").unlink()
    assert "keeps weights in net.data, which is missing" in refusal(split)


@pytest.mark.parametrize(("key", "value"), [("offset", "-4"), ("length", "many"), ("location", "a\0b")])
def test_external_data_with_a_bad_address(split, key, value):
    model = onnx.load(split, load_external_data=False)
    next(entry for entry in model.graph.initializer[0].external_data if entry.key == key).value = value
    split.write_bytes(model.SerializeToString())
    with pytest.raises(EdgeproofError, match=r"The external data of .* does not load"):
        resolve(ModelRequest(str(split)))


@pytest.mark.parametrize("location", ["../net.data", "{outside}", "link"])
def test_external_data_outside_the_folder(tmp_path, split, location):
    outside = split.with_name("net.data").rename(tmp_path / "net.data")
    split.with_name("link").symlink_to(outside)
    model = onnx.load(split, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location.format(outside=outside)
    split.write_bytes(model.SerializeToString())
    assert "which is outside its folder" in refusal(split)


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Conv(x, w) y = Hardmax(a)",
        "q = QuantizeLinear(x, one, zero) d = DequantizeLinear(q, one, zero) y = Conv(d, w)",
        "q = QuantizeLinear(x, one, zero) v = QuantizeLinear(w, one, zero) "
        "c = QLinearConv(q, one, zero, v, one, zero, one, zero) y = DequantizeLinear(c, one, zero)",
        "q, s, z = DynamicQuantizeLinear(x) v = QuantizeLinear(w, one, zero) c = ConvInteger(q, v, z) "
        "f = Cast<to=1>(c) m = Mul(s, one) y = Mul(f, m)",
    ],
)
def test_describe_counts_what_a_build_refuses(tmp_path, no_child, nodes):
    description = describe(ModelRequest(str(saved(tmp_path, nodes))))
    assert (description.macs, description.outputs) == (8 * 8 * 3 * 4, {"y": (1, 4, 8, 8)})
