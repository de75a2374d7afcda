"""Each mistake gets one line that names the cause and the fix."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from edgeproof.models.blocks import conv
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.models.weights.download import fetch, from_hub
from edgeproof.models.wiring import add, concat, mixed
from edgeproof.models.zoo import load
from edgeproof.support.errors import EdgeproofError
from tests.models.nets import model_of

SMALL = "timm/mobilenetv3_small_100.lamb_in1k"


def _refusal(model, weights=None, **options):
    with pytest.raises(EdgeproofError) as error:
        load(resolve(ModelRequest(model, weights and str(weights), **options)))
    assert "\n" not in str(error.value)
    return str(error.value)


@pytest.fixture(scope="module")
def checkpoint():
    return fetch(f"hf:{SMALL}")


@pytest.mark.parametrize(
    ("arguments", "cause", "fix"),
    [
        ("mobilnet_v2", "no model named mobilnet_v2", "Did you mean mobilenet_v2?"),
        ("qqq", "no model named qqq", "edgeproof list"),
        ("inception_v3 --size 74", "too small", "Use 75 to"),
        ("resnet18 --size 100000", "too large", "to 2048"),
        ("resnet18 --width 0.5", "no width 0.5", "Leave --width out"),
        ("shufflenet_v2 --width 0.7", "no width 0.7", "--width 0.5, 1, 1.5, 2"),
        ("mobilenet_v1 --width 0", "out of range", "0.05 to 4"),
        ("mobilenet_v1 --width nan", "out of range", "0.05 to 4"),
        ("shufflenet_v1 --groups 5", "5 groups", "--groups 1, 2, 3, 4, 8"),
        ("vgg11 --groups 2", "2 groups", "Leave --groups out"),
        ("vgg11 --classes 1", "out of range", "Use 2 to"),
        ("vgg11 --no-shuffle", "no shuffle", "shufflenet_v1"),
        ("vgg11 --activation gelu2", "no activation gelu2", "leaky_relu"),
        ("missing.keras", "does not exist", "Check the path"),
    ],
)
def test_a_bad_option(command, no_child, arguments, cause, fix):
    status, out, err = command(f"describe {arguments}")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err and fix in err


@pytest.mark.parametrize(
    ("model", "options", "cause", "fix"),
    [
        ("shufflenet_v1", {}, "has no published weights", "--weights random"),
        ("mobilenet_v2", {"width": 0.6}, "at --width 0.6", "0.35, 0.5, 0.75, 1, 1.3, 1.4"),
        ("vgg11", {"size": 128}, "at --size 128", "--size 224"),
        ("resnet18", {"classes": 10}, "10 classes", "--weights random"),
        ("resnet18", {"activation": "selu"}, "--activation", "--weights random"),
        ("resnet18", {"pixels": "0..1"}, "--pixels", "Leave that out"),
        ("resnet18", {"weights": "missing.safetensors"}, "missing.safetensors", "hf:REPO"),
        (
            "resnet18",
            {"weights": f"hf:{SMALL}"},
            "weights of mobilenetv3_small_100",
            "Ask for mobilenet_v3_small",
        ),
    ],
)
def test_weights_that_are_not_to_be_had(model, options, cause, fix):
    message = _refusal(model, **options)
    assert cause in message and fix in message


def test_no_network_and_no_cache(tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "edgeproof", "build", "resnet18", "--out", tmp_path / "out"],
        env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert "not in the cache" in result.stderr and "--weights FILE" in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_cached_checkpoint_needs_no_network(checkpoint, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    assert resolve(ModelRequest("mobilenet_v3_small")).net.file.path == checkpoint


def test_a_download_that_breaks_off_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    bodies = [b"half", b"complete"]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "8")
            self.end_headers()
            self.wfile.write(bodies.pop(0))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/net.h5"
        with pytest.raises(EdgeproofError, match="did not download"):
            fetch(url)
        assert fetch(url).read_bytes() == b"complete"
        server.shutdown()
    assert fetch(url).read_bytes() == b"complete"


@pytest.mark.parametrize(
    ("model", "name", "told"),
    [("mobilenet_v3_small", "cut.safetensors", "is damaged"), ("mobilenet_v1", "cut.h5", "is a safetensors")],
)
def test_a_truncated_checkpoint(tmp_path, checkpoint, model, name, told):
    (tmp_path / name).write_bytes(checkpoint.read_bytes()[:100_000])
    assert told in _refusal(model, tmp_path / name)


def test_bytes_that_rotted_in_the_hubs_cache(tmp_path, checkpoint):
    content = bytearray(checkpoint.read_bytes())
    blob = tmp_path / hashlib.sha256(content).hexdigest()
    content[5_000_000:5_004_096] = bytes(4096)
    blob.write_bytes(content)
    (tmp_path / "model.safetensors").symlink_to(blob)
    assert f"Delete {blob}" in _refusal("mobilenet_v3_small", tmp_path / "model.safetensors")


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda state: state["conv_stem.weight"].fill(np.nan), "NaN"),
        (lambda state: state.pop("conv_stem.weight"), "nothing for stem.conv1"),
        (lambda state: state.pop("classifier.bias"), "nothing for head.dense2"),
        (lambda state: state.update({"blocks.9.conv.weight": np.ones((3, 3, 3, 3))}), "left over"),
        (lambda state: state.update({"decoder.weight": np.ones((3, 3))}), "no place for its decoder"),
    ],
)
def test_every_tensor_must_be_used_and_every_weight_filled(tmp_path, checkpoint, edit, cause):
    state = load_file(checkpoint)
    edit(state)
    save_file(state, tmp_path / "edited.safetensors")
    assert cause in _refusal("mobilenet_v3_small", tmp_path / "edited.safetensors")


@pytest.mark.parametrize(
    ("model", "width"), [("resnet18", None), ("mobilenet_v2", None), ("mobilenet_v3_small", 0.5)]
)
def test_weights_of_another_architecture(tmp_path, checkpoint, model, width):
    (tmp_path / "other.safetensors").write_bytes(checkpoint.read_bytes())
    message = _refusal(model, tmp_path / "other.safetensors", width=width)
    assert f"does not hold weights for {model}" in message and "--width" in message


def test_weights_for_other_classes_must_come_with_their_pixel_range(tmp_path, checkpoint):
    state = load_file(checkpoint)
    state |= {name: state[name][:3] for name in ("classifier.weight", "classifier.bias")}
    save_file(state, path := tmp_path / "tuned.safetensors")
    assert "Pass --pixels" in _refusal("mobilenet_v3_small", path, classes=3)
    source = resolve(ModelRequest("mobilenet_v3_small", str(path), classes=3, pixels="0..1"))
    assert load(source).output_shape == (None, 3) and not source.imagenet


def test_a_config_that_is_not_timms(tmp_path, checkpoint):
    (tmp_path / "model.safetensors").symlink_to(checkpoint)
    config = json.loads(from_hub(SMALL, "config.json").read_bytes())
    del config["pretrained_cfg"]["mean"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "not a timm model's configuration" in _refusal(
        "mobilenet_v3_small", tmp_path / "model.safetensors"
    )


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (lambda x: conv(x, 10, groups=4), "multiples of 4"),
        (lambda x: add([x, conv(x, 1)]), "8x8x8 and 8x8x1"),
        (lambda x: add([x, conv(x, 8, 3, 2)]), "8x8x8 and 4x4x8"),
        (lambda x: concat([x, conv(x, 8, 3, 2)]), "8x8x8 and 4x4x8"),
        (lambda x: mixed(6)([x, conv(x, 4)]), "share 6 channels"),
    ],
)
def test_blocks_that_do_not_fit(net, message):
    with pytest.raises(EdgeproofError, match=message):
        model_of(net, (8, 8, 8))
