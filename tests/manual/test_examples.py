import json

import pytest
from PIL import Image

import edgeproof
from edgeproof.study.claims.claim import Catalog
from tests.apps.runners import bare_python
from tests.manual.pages import ROOT, blocks


@pytest.mark.parametrize(
    "example", blocks(ROOT / "docs/models.md", "python"), ids=["new net", "sampled cells"]
)
def test_the_composed_networks_build(example, tmp_path, monkeypatch, no_child):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(example, names)
    assert names["model"].output_shape == (None, 10)
    assert len(list(tmp_path.glob("artifacts/*/*.int8.*"))) == 2


def test_the_example_of_a_claim_is_read(tmp_path):
    [example] = blocks(ROOT / "docs/claims.md", "toml")
    (tmp_path / "mine.toml").write_text(example)
    [claim] = Catalog.read(tmp_path / "mine.toml").claims
    assert list(claim.nets) == ["mobilenet_v2", "mobilenet_v2 width=0.5"]


def test_the_script_for_a_board_runs_as_typed(tiny_files, tmp_path):
    [example] = blocks(ROOT / "docs/apps.md", "console")
    install, run = (line.split()[2:] for line in example.splitlines())
    assert install == ["install", "ai-edge-litert", "numpy", "pillow"]  # which `bare_python` has
    app = edgeproof.app(tiny_files["int8.tflite"], lang="python", out=tmp_path / "app").folder
    Image.new("RGB", (40, 30), "green").save(app / "photo.jpg")
    answer = json.loads(bare_python(tmp_path / "board")(*run, cwd=app).stdout)
    assert answer["classes"][0]["label"] == "green"
