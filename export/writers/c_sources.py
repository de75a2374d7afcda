"""A .tflite as C++ for TensorFlow Lite Micro: the array, its op resolver, its arena size, and an example."""

import re
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from edgeproof.graph.flatbuffer import read_graph
from edgeproof.spec.artifact import Card
from edgeproof.spec.model import ModelSpec

_TEMPLATES = "model.h", "model.cc", "example.cc"
_BYTES_A_LINE = 16


@dataclass(frozen=True)
class ArenaSizes:
    """With each library of kernels."""

    reference: int
    cmsis_nn: int
    esp_nn: int
    has_run: bool  # in the first


def c_sources(content: bytes, card: Card, arena: ArenaSizes) -> dict[str, str]:
    """By file name. `content` is the .tflite, and `card` its card."""
    environment = Environment(
        loader=PackageLoader("edgeproof.export.writers", "micro"),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["literal"] = _literal
    name = _identifier(card.name)
    facts = {
        "name": name,
        "card": card,
        "arena": arena,
        "rescaled": bool(card.quantization and any(end.parts for end in card.quantization.outputs)),
        "size": len(content),
        "lines": [
            ", ".join(f"0x{byte:02x}" for byte in content[start : start + _BYTES_A_LINE])
            for start in range(0, len(content), _BYTES_A_LINE)
        ],
        "ops": sorted({resolver_method(op.kind) for op in read_graph(content).ops}),
        "labels": _labels(card.spec),
    }
    texts = (environment.get_template(f"{file}.jinja").render(facts) for file in _TEMPLATES)
    return dict(zip(source_names(card.name), texts, strict=True))


def source_names(model: str) -> list[str]:
    return [f"{_identifier(model)}_{file}" for file in _TEMPLATES]


def resolver_method(kind: str) -> str:
    """From DEPTHWISE_CONV_2D to AddDepthwiseConv2D."""
    return "Add" + kind.title().replace("_", "")


def _labels(spec: ModelSpec) -> tuple[str, ...]:
    if spec.detector:
        return spec.detector.labels.names
    first = spec.outputs[0]
    return first.labels.names[-first.width :] if first.labels and first.is_vector else ()


def _identifier(name: str) -> str:
    words = re.sub(r"[\W_]+", "_", name, flags=re.ASCII).strip("_")
    return words if words[:1].isalpha() else f"net_{words}".rstrip("_")


def _literal(text: str) -> str:
    """A user's text as a C string, from which nothing breaks out. A question mark could start a trigraph."""
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda byte: b"\\%03o" % ord(byte[0]), text.encode(errors="replace"))
    return f'"{escaped.decode()}"'
