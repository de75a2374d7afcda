"""A Graph as an ONNX model: QDQ where it is quantized, and NCHW inside."""

from collections.abc import Sequence

from onnx import ValueInfoProto, helper

from edgeproof import __version__
from edgeproof.export.writers.attachments import attachments_of
from edgeproof.export.writers.half import FLOAT16, fits_float16
from edgeproof.export.writers.onnx_fallback import splice, translate
from edgeproof.export.writers.onnx_ops import Emitter, emitter_for
from edgeproof.export.writers.onnx_values import OPSET, Form, Values, range_of
from edgeproof.graph.graph import BOUNDS, FLOAT32, Graph, Op, Tensor
from edgeproof.spec.artifact import Card
from edgeproof.spec.model import ModelSpec

OLDEST_RUNTIME = "1.8.0"  # the first with opset 14
_IR_VERSION = 7
_TOO_WIDE_FOR_HALF = {"CAST", "EXP", "L2_NORMALIZATION", "LOG_SOFTMAX", "POW", "SOFTMAX", "SQUARE", "SUM"}
_TOO_WIDE_FOR_HALF |= {"FLOOR_MOD", "TOPK_V2"}


def write_onnx(graph: Graph, card: Card, symmetric: bool = False) -> bytes:
    inputs, outputs = _end_names(card.spec)
    values = Values({*inputs, *outputs}, card.precision == "int8", symmetric)
    for name, tensor in zip(inputs, graph.inputs, strict=True):
        values.define_input(tensor, name)
    translated = translate([op for op in graph.ops if not emitter_for(op)])
    for op in graph.ops:
        values.scope = op.output.name
        if emitter := emitter_for(op):
            half = card.precision == "float16" and op.kind not in _TOO_WIDE_FOR_HALF
            half = half and all(map(fits_float16, op.inputs))
            form = Form(_channels_first(values, op, emitter), FLOAT16 if half else FLOAT32)
            values.define(op.output, _emit(values, op, emitter, form), form)
        else:
            splice(values, op, translated[op])
    for name, tensor in zip(outputs, graph.outputs, strict=True):
        if tensor.quantization:  # a reader finds an integer output's scale on its QuantizeLinear
            values.quantized(values.real(tensor, Form()), tensor)
            values.nodes[-1].output[0] = name
        else:
            values.nodes.append(helper.make_node("Identity", [values.stored(tensor, Form())], [name]))

    ends = _declared(inputs, graph.inputs), _declared(outputs, graph.outputs)
    model = helper.make_model(
        helper.make_graph(values.nodes, card.name, *ends, values.initializers),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="edgeproof",
        producer_version=__version__,
    )
    helper.set_model_props(model, attachments_of(card))
    return bytes(model.SerializeToString())


def _end_names(spec: ModelSpec) -> tuple[list[str], list[str]]:
    """ONNX has one namespace for both ends, so an output that is called as an input is gets a suffix."""
    inputs = [entry.name for entry in spec.inputs]
    return inputs, [f"{entry.name}_output" if entry.name in inputs else entry.name for entry in spec.outputs]


def _declared(names: Sequence[str], tensors: Sequence[Tensor]) -> list[ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape)
        for name, tensor in zip(names, tensors, strict=True)
    ]


def _channels_first(values: Values, op: Op, emitter: Emitter) -> bool:
    if emitter.layout != "either":
        return emitter.layout == "NCHW" and len(op.input.shape) == 4
    all_maps = all(len(tensor.shape) == 4 for tensor in op.variables) and len(op.output.shape) <= 4
    return all_maps and any(values.first_form(tensor).channels_first for tensor in op.variables)


def _emit(values: Values, op: Op, emitter: Emitter, form: Form) -> str:
    y = op.output
    if op.kind == "QUANTIZE" and op.input.quantization and range_of(op.input) == range_of(y):
        return values.stored(op.input, form)
    name, (low, high) = emitter.emit(values, op, form), BOUNDS.get(op.kind, BOUNDS[op.activation])
    if y.quantization and not values.symmetric:
        least, greatest = range_of(y)
        if low < least + y.step / 2 and high > greatest - y.step / 2:  # rounding is all the activation does
            return values.quantized(name, y)
        name = values.rounded(name, y)  # or the activation would keep a convolution on a float kernel
    return values.quantized(_clipped(values, name, low, high, form), y)


def _clipped(values: Values, name: str, low: float, high: float, form: Form) -> str:
    if (low, high) == BOUNDS["NONE"]:
        return name
    if (low, high) == BOUNDS["RELU"]:
        return values.node("Relu", name)
    return values.node("Clip", name, values.constant(low, form.floats), values.constant(high, form.floats))
