"""The two CIFAR-10 nets that ENAS found (Pham et al. 2018), as the authors' final scripts build them."""

from functools import partial

from edgeproof.models.blocks import Tensor, activate, channels, classifier, conv_bn
from edgeproof.models.cells import EPSILON, Cell, act_conv_bn, cell, factorized_reduction
from edgeproof.models.stages import stage
from edgeproof.models.wiring import concat

# For each layer: its kernel, and the earlier outputs that join its own. Output 0 is the stem's.
MACRO = (
    (3, ()),
    (5, ()),
    (3, (0,)),
    (5, (2,)),
    (5, ()),
    (5, (0, 1, 3)),
    (5, (5,)),
    (5, (1, 2, 4, 5, 6)),
    (3, (1, 2, 3, 5, 7)),
    (3, ()),
    (5, (5,)),
    (3, (0, 3, 4, 9, 10)),
    (5, (1, 7, 9, 10)),
    (3, (2, 6, 7, 8, 10, 12)),
    (3, (0, 1, 3, 5, 11)),
    (5, (2, 10, 12, 14)),
    (5, (1, 5, 8, 9, 10, 11, 14)),
    (5, (4, 6, 8, 11, 13, 16)),
    (5, (1, 2, 4, 10, 12, 14)),
    (5, (1, 2, 12, 13, 18)),
    (3, (0, 3, 5, 6, 10, 16, 17)),
    (5, (1, 3, 4, 7, 9, 10, 12, 13, 15, 18)),
    (3, (0, 2, 4, 13, 15, 18)),
    (3, (0, 1, 5, 6, 7, 9, 13, 15, 18, 19)),
)
NORMAL = Cell(
    (
        ((0, "avg3"), (0, "sep3")),
        ((0, "identity"), (0, "sep5")),
        ((0, "identity"), (1, "sep5")),
        ((1, "sep3"), (0, "sep5")),
        ((0, "avg3"), (1, "sep5")),
    )
)
REDUCTION = Cell(
    (
        ((1, "sep3"), (1, "sep3")),
        ((0, "max3"), (0, "avg3")),
        ((1, "sep5"), (3, "sep5")),
        ((1, "sep3"), (0, "identity")),
        ((0, "max3"), (1, "sep5")),
    )
)


def enas_macro(x: Tensor, classes: int, width: float = 1.0, activation: str = "relu") -> Tensor:
    unit = partial(act_conv_bn, activation=activation)
    first = max(2, round(96 * width))
    with stage("stem"):
        outputs = [conv_bn(x, first, 3, activation=None, epsilon=EPSILON)]
    for level in range(3):
        filters = first << level
        with stage(f"stage{level + 1}"):
            if level:
                outputs = [factorized_reduction(output, filters) for output in outputs]
            for size, skips in MACRO[8 * level : 8 * level + 8]:
                x = unit(unit(outputs[-1], filters), filters, size)
                if len(outputs) > 1:
                    x = unit(concat([*(outputs[index] for index in skips), x]), filters)
                outputs.append(x)
    with stage("head"):
        return classifier(x, classes, drop=0.5)


def enas_micro(x: Tensor, classes: int, width: float = 1.0, activation: str = "relu") -> Tensor:
    first = max(2, round(36 * width))
    with stage("stem"):
        before = x = conv_bn(x, 3 * first, 3, activation=None, epsilon=EPSILON)
    for level in range(3):
        filters = first << level
        with stage(f"stage{level + 1}"):
            for design, stride in [(REDUCTION, 2)] * bool(level) + [(NORMAL, 1)] * 5:
                fitted = x if channels(x) == filters else act_conv_bn(x, filters, activation=activation)
                before, x = x, cell(before, fitted, design, filters, stride, activation=activation)
    with stage("head"):
        return classifier(activate(x, activation), classes, drop=0.2)
