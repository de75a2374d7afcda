import re
from pathlib import Path

import pytest

EXAMPLES = re.findall(
    r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/models.md").read_text(), re.S
)


@pytest.mark.parametrize("example", EXAMPLES, ids=["new net", "sampled cells"])
def test_the_examples_of_composing_run(example, tmp_path, monkeypatch, no_child):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(example, names)
    assert names["model"].output_shape == (None, 10)
    assert len(list(tmp_path.glob("artifacts/*/*.int8.*"))) == 2
