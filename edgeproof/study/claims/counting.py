"""What each net costs on paper, counted on its converted graph."""

from collections.abc import Iterable
from pathlib import Path

from edgeproof.export.cache_key import code_sha256
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.models.description import Description, describe_source
from edgeproof.study.claims.claim import Claim
from edgeproof.study.claims.nets import source_of
from edgeproof.support.atomic import replacing
from edgeproof.support.child import in_child
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import track


def describe_all(nets: Iterable[str], folder: Path) -> dict[str, Description]:
    """Each description is kept in `folder` for the next run."""
    paths = {net: folder / f"{source_of(net).name}.{code_sha256()[:12]}.json" for net in nets}
    if missing := {net: path for net, path in paths.items() if not path.exists()}:
        folder.mkdir(parents=True, exist_ok=True)
        in_child("Counting", _describe, missing)
    return {net: Description.model_validate_json(path.read_bytes()) for net, path in paths.items()}


def counted(claim: Claim, nets: dict[str, Description]) -> float | None:
    """A claim on time is counted in MACs, and one on size in parameters."""
    quantity = {"time": "macs", "size": "parameters"}.get(claim.quantity, claim.quantity)
    values = [_count(nets[net], quantity) for net in claim.nets]
    if not (values and values[0] and values[-1]):
        return None
    return values[0] / (values[-1] if claim.over else 1)


def formula_bytes(tflite: Path) -> int:
    """ShuffleNet v2's memory access cost, which is hw(c1 + c2) + c1 c2 / g values for a 1x1 convolution."""
    ops = (op for op in read_graph(tflite.read_bytes()).ops if op.kind != "RESHAPE")  # which moves nothing
    tensors = (tensor for op in ops for tensor in (*op.inputs, *op.outputs) if tensor)
    return sum(tensor.size * tensor.dtype.itemsize for tensor in tensors)


def _count(net: Description, quantity: str) -> float | None:
    """Of a stack, only the blocks count, and not the stem and head that make it a classifier."""
    block = next((stage for stage in net.stages if stage.name == "blocks"), None)
    last = block or next((stage for stage in reversed(net.stages) if stage.receptive_field), net.stages[0])
    stages = [block] if block else net.stages
    macs = sum(stage.macs for stage in stages)
    return {
        "macs": macs,
        "1x1 share": sum(stage.pointwise_macs for stage in stages) / macs,
        "parameters": net.trainable_params,
        "weights": sum(stage.weights for stage in stages),
        "activations": net.peak_activation_bytes,
        "kept map": net.widest_kept_bytes,
        "receptive field": min(last.receptive_field or [0]),
        "output side": last.output_shape[0],
    }.get(quantity)


def _describe(paths: dict[str, Path]) -> None:
    for net, path in track(paths.items(), "Counting", len(paths)):
        try:
            description = describe_source(source_of(net))
        except (TypeError, ValueError) as error:
            cause = str(error).strip().splitlines()[0]
            raise EdgeproofError(f'"{net}" cannot be built: {cause}. Check its arguments.') from None
        with replacing(path) as partial:
            partial.write_text(description.model_dump_json())
