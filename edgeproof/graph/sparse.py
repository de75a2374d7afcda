"""TFLite's sparse tensors, in the one form that we write: compressed rows along the last axis."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgeproof.support.arrays import Array, Shape
from edgeproof.support.errors import EdgeproofError


def compress(values: Array) -> tuple[Array, Any]:
    """The values that are not zero, and the schema's record of where they go."""
    rows = values.reshape(-1, values.shape[-1])
    row, column = np.nonzero(rows)
    last = schema.DimensionMetadataT(format=schema.DimensionType.SPARSE_CSR)
    last.arraySegmentsType, last.arraySegments = _vector(np.searchsorted(row, np.arange(len(rows) + 1)))
    last.arrayIndicesType, last.arrayIndices = _vector(column)
    dense = [schema.DimensionMetadataT(denseSize=side) for side in values.shape[:-1]]
    return rows[row, column], schema.SparsityParametersT(list(range(values.ndim)), dimMetadata=[*dense, last])


def expand(stored: Array, sparsity: Any, shape: Shape) -> Array:
    *dense, last = sparsity.dimMetadata
    if list(sparsity.traversalOrder) != list(range(len(shape))) or any(one.format for one in dense):
        raise EdgeproofError(
            "The model has sparse weights in blocks, which cannot be read. Export it with dense weights."
        )
    counts = np.diff(last.arraySegments.values.astype(np.int64))
    rows = np.zeros((len(counts), shape[-1]), stored.dtype)
    rows[np.repeat(np.arange(len(counts)), counts), last.arrayIndices.values] = stored
    return rows.reshape(shape)


def _vector(numbers: Array) -> tuple[int, Any]:
    largest = numbers.max(initial=0)
    name = "Uint8" if largest < 2**8 else "Uint16" if largest < 2**16 else "Int32"
    vector = getattr(schema, f"{name}VectorT")(values=numbers.astype(name.lower()))
    return getattr(schema.SparseIndexVector, f"{name}Vector"), vector
