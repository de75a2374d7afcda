"""The standard TFLite metadata flatbuffer, which Android Studio and MediaPipe read.

The packages with its bindings cannot be installed beside ONNX Runtime, so the few tables that it takes are
declared here.
"""

from typing import TypeAlias

import flatbuffers
import numpy as np

from edgeproof.export.writers.attachments import label_files
from edgeproof.spec.artifact import CARD_NAME, LABELS_NAME, Card
from edgeproof.spec.detector import Detector
from edgeproof.spec.model import ImageInput, Input, Output
from edgeproof.support.arrays import Array

Field: TypeAlias = "int | str | Array | Table | list[Table]"
Table: TypeAlias = "dict[int, Field]"  # by the field's number

# The fields of each table in metadata_schema.fbs, in order, as far as the last one that is used.
_SCHEMA = {
    "ModelMetadata": "name description version subgraph_metadata author license associated_files "
    "min_parser_version",
    "SubGraphMetadata": "name description input_tensor_metadata output_tensor_metadata",
    "TensorMetadata": "name description dimension_names content process_units stats associated_files",
    "Content": "content_properties_type content_properties",
    "FeatureProperties": "",
    "ImageProperties": "color_space",
    "ProcessUnit": "options_type options",
    "NormalizationOptions": "mean std",
    "Stats": "max min",
    "AssociatedFile": "name description type",
}
_FEATURE, _IMAGE = 1, 2  # ContentProperties
_RGB, _GRAYSCALE = 1, 2  # ColorSpaceType
_NORMALIZATION = 1  # ProcessUnitOptions
_DESCRIPTIONS, _AXIS_LABELS = 1, 2  # AssociatedFileType
_OUTPUTS = {
    "classes": "One value for each class.",
    "scores": "Independent scores.",
    "values": "Plain values.",
}


def metadata_of(card: Card) -> bytes:
    spec, labels = card.spec, label_files(card.spec)
    inputs = [_input(entry) for entry in spec.inputs]
    outputs = [_output(entry, labels.get(index), spec.detector) for index, entry in enumerate(spec.outputs)]
    files = [CARD_NAME, LABELS_NAME] if spec.detector else [CARD_NAME]
    model = _table(
        "ModelMetadata",
        name=card.name,
        description=f"{card.precision} model"
        + ("" if card.trained else ", UNTRAINED: its weights are random"),
        subgraph_metadata=[
            _table("SubGraphMetadata", input_tensor_metadata=inputs, output_tensor_metadata=outputs)
        ],
        associated_files=[_table("AssociatedFile", name=name, type=_DESCRIPTIONS) for name in files],
        min_parser_version="1.0.0",
    )
    builder = flatbuffers.Builder()
    builder.Finish(_pack(builder, model), b"M001")
    return bytes(builder.Output())


def _input(entry: Input) -> Table:
    if not isinstance(entry, ImageInput):
        return _features(entry.name, _OUTPUTS["values"])
    size = entry.preprocess
    image = _table("ImageProperties", color_space=_RGB if size.channels == 3 else _GRAYSCALE)
    unchanged = _table("NormalizationOptions", mean=_floats(0), std=_floats(1))
    return _table(
        "TensorMetadata",
        name=entry.name,
        description=f"{size.width}x{size.height} raw pixels, 0 to 255. The model normalizes them itself.",
        content=_table("Content", content_properties_type=_IMAGE, content_properties=image),
        process_units=[_table("ProcessUnit", options_type=_NORMALIZATION, options=unchanged)],
        stats=_table("Stats", max=_floats(255), min=_floats(0)),
    )


def _output(entry: Output, label_file: str | None, detector: Detector | None) -> Table:
    if detector and entry.name in detector.outputs:
        # With labels, a content of boxes or DETECTOR_METADATA, MediaPipe would read it in its own way.
        return _features(entry.name, f"A detector's raw values, to be read by {detector}. See {CARD_NAME}.")
    output = _features(entry.name, _OUTPUTS[entry.kind])
    if label_file:
        labels = _table("AssociatedFile", name=label_file, type=_AXIS_LABELS)
        output |= _table("TensorMetadata", associated_files=[labels])
    return output


def _features(name: str, description: str) -> Table:
    content = _table(
        "Content", content_properties_type=_FEATURE, content_properties=_table("FeatureProperties")
    )
    return _table("TensorMetadata", name=name, description=description, content=content)


def _table(kind: str, /, **fields: Field) -> Table:
    return {_SCHEMA[kind].split().index(name): value for name, value in fields.items()}


def _floats(value: float) -> Array:
    return np.array([value], np.float32)


def _pack(builder: flatbuffers.Builder, value: "str | Array | Table | list[Table]") -> int:
    if isinstance(value, str):
        return int(builder.CreateString(value))
    if isinstance(value, np.ndarray):
        return int(builder.CreateNumpyVector(value))
    if isinstance(value, list):
        items = [_pack(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return int(builder.EndVector())
    offsets = {slot: _pack(builder, field) for slot, field in value.items() if not isinstance(field, int)}
    builder.StartObject(max(value, default=-1) + 1)
    for slot, field in value.items():
        if slot in offsets:
            builder.PrependUOffsetTRelativeSlot(slot, offsets[slot], 0)
        else:
            builder.PrependUint8Slot(slot, field, 0)
    return int(builder.EndObject())
