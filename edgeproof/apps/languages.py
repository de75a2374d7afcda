"""The files of an app in each language.

In `templates/`, a Jinja template holds what differs from model to model. The rest is in files of parts.
"""

import ast
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from edgeproof.apps.interface import Interface, words_of
from edgeproof.apps.linking import Linked, link
from edgeproof.apps.web_runtime import runtime_files
from edgeproof.runtime_bench.model import Model, with_decoders
from edgeproof.runtime_bench.signature import TensorSpec
from edgeproof.spec.boxes import CONFIDENT
from edgeproof.spec.detector import Detector
from edgeproof.spec.layouts import NO_DECODING
from edgeproof.support.arrays import squeezed
from edgeproof.support.errors import EdgeproofError

# Its Interpreter takes delegates. That of 2.x runs on the CPU alone.
_LITERT = 'implementation("com.google.ai.edge.litert:litert:1.4.2")'
_CAMERAX = 'implementation("androidx.camera:camera-core:1.4.2")'
_LONGEST_LIST = 70  # characters, with which its line stays readable
_TEMPLATES = files("edgeproof.apps") / "templates"


@dataclass(frozen=True)
class Sources:
    files: dict[str, bytes]  # by name; the first is the one to start from
    steps: Sequence[str]  # what the user does next, in the folder
    remarks: Sequence[str] = ()


def python(model: Model) -> Sources:
    [model] = with_decoders([model])
    detector = model.spec.detector if model.spec.has_boxes else None
    app = _Renderer(model, Interface.of(model, detector), "python")
    own, imported = _decoder_files(detector.code) if detector and detector.code else ({}, [])
    packages = f"{'ai-edge-litert' if model.artifact.format == 'tflite' else 'onnxruntime'} numpy"
    packages += " pillow" * bool(app.interface.images)
    script = app.render("predict.py", "parts.py", packages=packages)
    others = sorted({*imported} - {"numpy", *sys.stdlib_module_names})
    return Sources(
        {"predict.py": script, **own, **app.labels_as_json(), **app.model_file()},
        [
            f"pip install {packages}",
            f"python predict.py {'PHOTO' if app.interface.takes_photo else 'SAMPLES.npz'}",
        ],
        [f"decoder.py is your decoder. It also needs {', '.join(others)}."] if others else [],
    )


def kotlin(model: Model) -> Sources:
    app = _Renderer(model, Interface.of(model, _detector_of(model)), "kotlin")
    words = words_of(app.name)
    title = "".join(map(str.capitalize, words if words and words[0][0].isalpha() else ["net", *words]))
    title = title.removesuffix("Model") + "Model"
    # A JVM has no reader of JSON, and its methods are too short for thousands of labels.
    lists = [one.labels for one in app.interface.labelled]
    is_escaped = any(re.search("[\r\n]", label) for labels in lists for label in labels)
    escapes = str.maketrans({letter: f"%{ord(letter):02X}" for letter in "%+\r\n" * is_escaped})
    assets = app.model_file()
    for number, labels in enumerate(lists, 1):
        lines = "".join(f"{label.translate(escapes)}\n" for label in labels)
        assets[f"{app.stem}.labels{number if lists[1:] else ''}.txt"] = lines.encode()
    gradle = [_LITERT, *[_CAMERAX] * app.interface.takes_photo]
    facts = {"title": title, "package": f"edgeproof.{title.lower()}", "assets": [*assets], "gradle": gradle}
    code = {f"{title}.kt": app.render("Model.kt", "parts.kt", is_escaped=is_escaped, **facts)}
    if app.has_own_decoder:
        code[f"{title}Decoder.kt"] = app.render("Decoder.kt", **facts)
    steps = [
        f"copy {' and '.join(code)} under app/src/main/java/",
        f"copy {' and '.join(assets)} to app/src/main/assets/",
        "add to the dependencies in app/build.gradle.kts:",
        *(f"  {line}" for line in gradle),
    ]
    return Sources(code | assets, steps, app.left_to_port(f"{title}Decoder.kt"))


def web(model: Model, runtime: Path | None = None) -> Sources:
    app = _Renderer(model, Interface.of(model, _detector_of(model)), "web")
    code = {
        "index.html": app.render("index.html"),
        "style.css": (_TEMPLATES / "web" / "style.css").read_bytes(),
        "page.js": app.render("page.js", "page_parts.js"),
        "model.js": app.render("model.js", "model_parts.js"),
    }
    if app.has_own_decoder:
        code["decoder.js"] = app.render("decoder.js")
    return Sources(
        code | app.labels_as_json() | app.model_file() | runtime_files(runtime),
        [
            "python -m http.server --bind 127.0.0.1",
            "or copy the folder to any static host, with https for a camera",
        ],
        app.left_to_port("decoder.js"),
    )


class _Renderer:
    def __init__(self, model: Model, interface: Interface, language: str) -> None:
        assert model.artifact.card
        self._artifact, self._language, self.interface = model.artifact, language, interface
        self.name, self.precision = model.artifact.card.name, model.artifact.card.precision
        self.stem = _plain(self.name)
        self.file = f"{self.stem}.{self.precision}.{model.artifact.format}"
        self._facts = {
            "app": interface,
            "name": self.name,
            "precision": self.precision,
            "format": model.artifact.format,
            "is_trained": not model.untrained,
            "file": self.file,
            "labels_file": f"{self.stem}.labels.json",
            "decoder_file": _plain(interface.boxes.detector.file or "") if interface.boxes else None,
            "CONFIDENT": CONFIDENT,
        }

    @property
    def has_own_decoder(self) -> bool:
        return bool(self.interface.boxes and self.interface.boxes.is_own)

    def render(self, name: str, parts: str | None = None, /, **facts: Any) -> bytes:
        """The template is filled twice: the first time shows which parts it uses."""
        template = _ENVIRONMENT.get_template(f"{self._language}/{name}.jinja")
        code = template.render(self._facts | facts, parts=Linked())
        if parts:
            linked = link(code, (_TEMPLATES / self._language / parts).read_text("utf-8"), Path(parts).suffix)
            code = template.render(self._facts | facts, parts=linked)
        return code.encode()

    def model_file(self) -> dict[str, bytes]:
        return {self.file: self._artifact.path.read_bytes()}

    def labels_as_json(self) -> dict[str, bytes]:
        """A list, or one under the name of each output."""
        if not (lists := {one.key: one.labels for one in self.interface.labelled}):
            return {}
        text = _json(lists if len(lists) > 1 else lists.popitem()[1])
        return {f"{self.stem}.labels.json": f"{text}\n".encode()}

    def left_to_port(self, stub: str) -> list[str]:
        decoder = self._facts["decoder_file"]
        return [f"{decoder} is Python. Port its decode to the function in {stub}."] * self.has_own_decoder


def _detector_of(model: Model) -> Detector | None:
    """Even one whose decoder is the user's and was not named, since only its shapes are needed."""
    return None if model.hints.decode == NO_DECODING else model.spec.detector


def _plain(name: str) -> str:
    """Fit for a file's name, an address, a comment and a string, all as it is."""
    return re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII).strip("._-") or "model"


def _decoder_files(decoder: Path) -> tuple[dict[str, bytes], list[str]]:
    """By their names in the app: the file, and the modules beside it that it imports. Then other imports."""
    found, others, waiting = {"decoder.py": decoder.read_bytes()}, [], [decoder]
    while waiting:
        for module in _imports_of(waiting.pop()):
            beside = decoder.resolve().with_name(f"{module}.py")
            if not beside.is_file():
                others.append(module)
            elif found.get(beside.name) != beside.read_bytes():
                if beside.name in ("decoder.py", "predict.py"):
                    raise EdgeproofError(f"{decoder} imports {beside}, and the app has its own. Rename it.")
                found[beside.name] = beside.read_bytes()
                waiting.append(beside)
    return found, others


def _imports_of(path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]


def _literal(text: str) -> str:
    """A string in Python and in JavaScript alike."""
    return re.sub("[\x85\u2028\u2029]", lambda line_end: json.dumps(line_end[0])[1:-1], _json(text))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=1)


def _camel(identifier: str) -> str:
    return re.sub("_(.)", lambda match: match[1].upper(), identifier)


def _bytes(tensor: TensorSpec) -> str:
    """As a product, which shows where the number comes from."""
    return " * ".join(map(str, squeezed((*tensor.shape, tensor.dtype.itemsize)))) or "1"


def _listed(lines: str, indent: int, step: int = 4) -> str:
    """What stands between brackets, given an item a line: all on one line if they are short."""
    items = [line.strip() for line in lines.split("\n") if line.strip()]
    if len(joined := ", ".join(items)) <= _LONGEST_LIST:
        return joined
    return "".join(f"\n{' ' * (indent + step)}{item}," for item in items) + f"\n{' ' * indent}"


_FILTERS: dict[str, Callable[..., object]] = {
    "literal": _literal,
    "camel": _camel,
    "listed": _listed,
    "float32": lambda value: str(np.float32(value)),  # in the fewest digits that give it back
    "bytes": _bytes,
}
_ENVIRONMENT = Environment(
    loader=PackageLoader("edgeproof.apps"),
    undefined=StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters.update(_FILTERS)
