"""The version that a .tflite must declare for each op."""

from edgeproof.core.graph import Op


def version_of(op: Op) -> int:
    return op.version
