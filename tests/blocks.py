"""Pieces of networks as the converter lowers them, of random sizes and weights, from map to map."""

from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgeproof.graph.builder import Builder
from edgeproof.graph.graph import NO_PADS, Op, Tensor, Window, constant


class Net(Builder):
    def __init__(self, seed):
        super().__init__()
        self.random = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def emit(self, *arguments, **fields):
        self.scope = f"net/layer{len(self.producers)}"
        return super().emit(*arguments, **fields)

    def filters(self, count, size, channels):
        """Weights (count, size, size, channels) that keep the signal's size, and a bias."""
        weights = self.random.normal(size=(count, size, size, channels)) / np.sqrt(size * size * channels)
        return weights, self.random.normal(0.1, 0.3, count)

    def layer(self, x, filters=None, size=1, stride=1, groups=1, activation="NONE"):
        weights, bias = self.filters(filters or self.pick(4, 6, 7, 12), size, x.channels // groups)
        return self.conv(x, weights, bias, (stride, stride), ((size // 2,) * 2,) * 2, activation)

    def spatial(self, x, size=3, stride=1, activation="NONE"):
        weights, bias = self.filters(x.channels, size, 1)
        pads = self.pick(((size // 2,) * 2,) * 2, Window((size, size), (stride, stride)).same_pads(x.shape))
        return self.depthwise(x, weights.transpose(3, 1, 2, 0), bias, (stride, stride), pads, activation)

    def norm(self, x, activation="NONE"):
        scale, shift = self.random.uniform(0.5, 1.5, x.channels), self.random.normal(0, 0.3, x.channels)
        return self.binary("ADD", self.binary("MUL", x, constant(scale)), constant(shift), activation)

    def framed(self, x):
        return self.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])

    def shuffle(self, x, groups):
        apart = self.reshape(x, (*x.shape[:3], groups, x.channels // groups))
        return self.reshape(self.transpose(apart, (0, 1, 2, 4, 3)), x.shape)

    def halves(self, x):
        parts = tuple(Tensor(f"{x.name}/{i}", (*x.shape[:3], x.channels // 2)) for i in range(2))
        self.register(
            Op("SPLIT", (constant(-1, np.int32), x), parts, options=schema.SplitOptionsT(numSplits=2))
        )
        return parts


def padded_layer(net, x):
    weights, bias = net.filters(5, 3, x.channels)
    return net.conv(net.framed(x), weights, bias, activation=net.pick("NONE", "RELU", "RELU6"))


def normalized_layer(net, x):
    y = net.norm(net.pick(net.layer, net.spatial)(x))
    return net.emit(net.pick("RELU", "RELU6"), [y])


def preactivation(net, x):
    x = net.concat([x, net.layer(x)])
    return net.layer(net.norm(net.norm(x), "RELU"), size=3)


def norm_then_layer(net, x):
    return net.layer(net.norm(net.pool("MAX_POOL_2D", x, Window((2, 2), pads=((0, 1), (0, 1))))))


def residual(net, x):
    x = net.layer(x, activation="RELU")
    return net.binary(
        "ADD", x, net.layer(net.spatial(x, activation="RELU"), x.channels), net.pick("NONE", "RELU")
    )


def inverted_bottleneck(net, x):
    return net.layer(net.spatial(net.layer(x, net.pick(9, 20), activation="RELU6"), activation="RELU6"))


def two_linear_layers(net, x):
    return net.layer(net.layer(x, 12, size=net.pick(1, 3), stride=net.pick(1, 2)), 6, activation="RELU")


def wide_on_one_pixel(net, x):
    return net.layer(net.layer(net.as_map(net.mean(x)), 512, activation="RELU"), 512, activation="RELU6")


def summed_layers(net, x):
    other = net.spatial(x, activation="RELU")
    return net.binary("ADD", net.layer(x, 7), net.layer(other, 7), net.pick("NONE", "RELU"))


def one_channel_groups(net, x):
    x = net.layer(x, activation="RELU")
    return net.layer(x, x.channels, size=net.pick(3, 7), stride=net.pick(1, 2), groups=x.channels)


def widely_padded(net, x):
    return net.conv(x, *net.filters(5, 3, x.channels), pads=((2, 0), (1, 2)))


def hard_swish(net, x):
    return net.layer(net.emit("HARD_SWISH", [net.layer(x)]), size=net.pick(1, 3))


def swish(net, x):
    x = net.layer(x)
    return net.layer(net.binary("MUL", x, net.emit("LOGISTIC", [x])))


def squeeze_and_excite(net, x):
    x = net.layer(x, activation="RELU")
    weights, bias = net.filters(x.channels, 1, x.channels)
    gate = net.conv(net.as_map(net.mean(x)), weights, bias + net.pick(-2.5, 0) + 3, activation="RELU6")
    return net.layer(net.binary("MUL", x, net.binary("MUL", gate, constant(1 / 6))))


def selu(net, x):
    x = net.layer(x)
    test = Tensor(f"{x.name}/positive", x.shape, np.dtype(bool))
    net.register(Op("GREATER", (x, constant(0.0)), (test,)))
    sides = net.binary("MUL", x, constant(1.0507)), net.binary("MUL", net.emit("ELU", [x]), constant(1.7581))
    y = Tensor(f"{x.name}/selu", x.shape)
    net.register(Op("SELECT", (test, *sides), (y,)))
    return net.layer(y)


def leaky(net, x):
    return net.layer(net.emit("LEAKY_RELU", [net.layer(x)], options=schema.LeakyReluOptionsT(alpha=0.2)))


def lone_relu(net, x):
    x = net.layer(x)
    return net.concat([net.layer(x), net.emit(net.pick("RELU", "RELU6"), [x])][:: net.pick(1, -1)])


def wide_concat(net, x):
    parts = [net.layer(x, size=(1, 3)[index % 2]) for index in range(net.pick(5, 6, 11))]
    return net.emit("RELU", [net.concat([net.concat(parts[:2]), *parts[2:]])])


def norm_across_concat(net, x):
    return net.norm(net.concat([net.layer(x), net.spatial(x)]), "RELU")


def average_pool(net, x):
    size, stride = net.pick(2, 3, 5), net.pick(1, 2)
    window = Window((size, size), (stride, stride))
    return net.pool("AVERAGE_POOL_2D", x, Window(window.size, window.stride, window.same_pads(x.shape)))


def transition(net, x):
    x = net.layer(net.layer(net.framed(x), activation="RELU"))
    return net.pool("AVERAGE_POOL_2D", x, Window((2, 2), (2, 2)))


def pooled_branch(net, x):
    x = net.layer(x, 12, activation="RELU")
    x, pads = net.pick((net.framed(x), NO_PADS), (x, ((1, 1), (1, 1))))
    return net.layer(net.pool("AVERAGE_POOL_2D", x, Window((3, 3), pads=pads)), 4, activation="RELU")


def padded_max_pool(net, x):
    return net.pool("MAX_POOL_2D", net.framed(net.layer(x, activation="RELU")), Window((3, 3), (2, 2)))


def large_depthwise(net, x):
    return net.spatial(x, net.pick(7, 9), net.pick(1, 2), net.pick("NONE", "RELU"))


def small_groups(net, x):
    width = net.pick(2, 3, 4)
    return net.layer(net.layer(x, 8 * width, activation="RELU"), 8 * width, 3, groups=8, activation="RELU")


def shuffled_groups(net, x, groups=None, width=None):
    groups = groups or net.pick(2, 3, 4, 8)
    y = net.layer(
        net.layer(x, 2 * groups), groups * (width or net.pick(5, 8, 12)), groups=groups, activation="RELU"
    )
    return net.layer(net.spatial(net.shuffle(y, groups)), 2 * groups, groups=groups)


def even_shuffle(net, x):
    return shuffled_groups(net, x, groups=4, width=net.pick(4, 8))


def shuffled_halves(net, x):
    half = net.pick(6, 7, 10)
    left, right = net.layer(x, half, activation="RELU"), x
    for _ in range(net.pick(2, 3, 4)):
        left, right = net.halves(
            net.shuffle(net.concat([left, net.layer(right, half, activation="RELU")]), 2)
        )
    return net.layer(net.shuffle(net.concat([left, net.layer(right, half)]), 2))


def dealt_halves(net, x):
    left, right = net.halves(net.shuffle(net.spatial(net.layer(x, 12, activation="RELU")), net.pick(2, 3)))
    return net.concat([net.layer(left), net.layer(right, size=3)])


def on_three_channels(net, x):
    return net.layer(net.layer(x, 3), size=net.pick(3, 7), stride=net.pick(1, 2))


def strided_on_grey(net, x):
    return net.layer(net.layer(x, 1), 160, size=7, stride=2)


def subsample(net, x):
    start, stride = net.pick(0, 1), net.pick(1, 2)
    x = net.framed(x)
    bounds = [constant(row, np.int32) for row in ([0, start, start, 0], [0] * 4, [1, stride, stride, 1])]
    shape = np.empty(x.shape)[:, start::stride, start::stride].shape
    return net.emit("STRIDED_SLICE", [x, *bounds], shape, options=schema.StridedSliceOptionsT(9, 15))


def there_and_back(net, x):
    rows = net.reshape(
        net.transpose(net.transpose(x, (0, 3, 1, 2)), (0, 2, 3, 1)), (1, -(-x.size // x.channels), x.channels)
    )
    return net.layer(net.reshape(rows, x.shape))


def response_norm(net, x):
    options = schema.LocalResponseNormalizationOptionsT(net.pick(1, 2), 2.0, 0.1, net.pick(0.5, 0.75))
    return net.emit("LOCAL_RESPONSE_NORMALIZATION", [net.layer(x, activation="RELU")], options=options)


def transposed(net, x):
    x, size, stride = net.layer(x, net.pick(4, 6), activation="RELU"), net.pick(2, 3, 4), net.pick(1, 2)
    window, is_same = Window((size, size), (stride, stride)), net.pick(True, False)
    shape = (1, *(side * stride + (0 if is_same else size - stride) for side in x.shape[1:3]), 5)
    window = replace(window, pads=window.same_pads(shape)) if is_same else window
    constants = map(constant, net.filters(5, size, x.channels))
    y = net.emit("TRANSPOSE_CONV", [x, *constants], shape, window=window)
    return net.emit("RELU", [net.norm(y)])


def repeated_pixels(net, x):
    return net.layer(net.repeat_pixels(net.layer(x), net.pick(1, 2), net.pick(2, 3)))


def tiled_pixels(net, x):
    """Keras 3's UpSampling2D."""
    for axis in (1, 2):
        before, side, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        times = constant([2 if index == axis + 1 else 1 for index in range(5)], np.int32)
        tiled = net.emit(
            "TILE", [net.reshape(x, (*before, side, 1, *after)), times], (*before, side, 2, *after)
        )
        x = net.reshape(tiled, (*before, 2 * side, *after))
    return x


def resized(net, x):
    kind, options = net.pick(
        ("RESIZE_BILINEAR", schema.ResizeBilinearOptionsT),
        ("RESIZE_NEAREST_NEIGHBOR", schema.ResizeNearestNeighborOptionsT),
    )
    grid, size = (
        net.pick({}, {"alignCorners": True}, {"halfPixelCenters": True}),
        (net.pick(8, 20), 2 * x.shape[2]),
    )
    return net.emit(kind, [x, constant(size, np.int32)], (1, *size, x.channels), options=options(**grid))


def prelu(net, x):
    x = net.layer(x)
    return net.layer(net.emit("PRELU", [x, constant(net.random.normal(0, 0.5, (1, 1, x.channels)))]))


def pointwise_depthwise(net, x):
    return net.layer(net.affine(x, net.random.uniform(0.5, 2, x.channels), 0.3), size=net.pick(1, 3))


def shifted_by_a_row(net, x):
    row = np.broadcast_to(net.random.normal(size=x.channels), (1, 1, *x.shape[2:]))
    return net.binary("ADD", x, constant(row))


def sequence(net, x):
    """Conv1D, BN, ReLU, causal padding, a mean over time, a concat and MaxPooling1D."""
    row = net.layer(net.reshape(x, (1, 1, x.size // x.channels, x.channels)))
    steps = net.pad(net.emit("RELU", [net.norm(net.reshape(row, row.shape[1:]))]), [(0, 0), (2, 0), (0, 0)])
    level = net.emit("MEAN", [steps, constant([1], np.int32)], (1, 1, steps.channels))
    steps = net.concat([steps, net.binary("SUB", steps, level)], axis=2)
    return net.pool("MAX_POOL_2D", net.reshape(steps, (1, *steps.shape)), Window((1, 2), (1, 2)))


def stacked(net, x):
    planes = [net.reshape(net.layer(x, 1), x.shape[:3]) for _ in range(3)]
    return net.emit("PACK", planes, (*x.shape[:3], 3), options=schema.PackOptionsT(3, net.pick(3, -1)))


def anchors(net, x):
    """A detector's head, which takes its boxes and its scores from five axes."""
    cells = net.reshape(net.layer(x, 12, activation="RELU"), (*x.shape[:3], 2, 6))
    boxes, scores = net.slice(cells, 0, 4, axis=4), net.slice(cells, 4, 6, axis=4)
    return net.reshape(net.concat([net.emit("LOGISTIC", [scores]), boxes], axis=4), (*x.shape[:3], 12))


def pixel_shuffle(net, x):
    x, (_, height, width, _) = net.layer(x, 12), x.shape
    y = net.emit("DEPTH_TO_SPACE", [x], (1, 2 * height, 2 * width, 3), options=schema.DepthToSpaceOptionsT(2))
    return net.emit("SPACE_TO_DEPTH", [net.layer(y, 3)], x.shape, options=schema.SpaceToDepthOptionsT(2))


def partly_connected(net, x):
    """Each filter reads most of the channels, in an order of its own."""
    picks = [net.random.permutation(x.channels)[1:] for _ in range(3)]
    inputs = [
        net.gather(x, picks[0]),
        *(net.concat([net.slice(x, i, i + 1) for i in pick]) for pick in picks[1:]),
    ]
    return net.concat([net.layer(one, net.pick(1, 2), 3, activation="RELU") for one in inputs])


def padded_channels(net, x):
    """A shortcut that grows, as in BlazeFace."""
    wider = net.pad(x, [(0, 0), (0, 0), (0, 0), (net.pick(0, 1), 3)])
    return net.binary("ADD", wider, net.layer(x, wider.channels), "RELU")


def differences(net, x):
    """With a scalar, a vector and a map on either side, and a ReLU that shares a wider range."""
    a, b = net.layer(x, 4), net.layer(x, 4)
    a = net.binary("SUB", net.emit("TANH", [a]), constant(net.pick(0.3, [0.3, -0.2, 0.1, 0.5])))
    b = net.binary("SUB", constant(0.5), net.emit("LOGISTIC", [b]))
    return net.concat([net.binary("SUB", a, b, "RELU"), a, b])


def odd_groups(net, x):
    return net.layer(net.layer(x, 24), 36, net.pick(1, 3), groups=2)


def scaled_steps(net, x):
    """A vector that is broadcast at rank 3."""
    steps = net.emit("TANH", [net.reshape(x, (1, x.size // x.channels, x.channels))])
    return net.reshape(net.binary("MAXIMUM", steps, constant(np.linspace(0, 0.5, x.channels))), x.shape)


def gelu(net, x):
    return net.layer(net.emit("GELU", [net.layer(x)], options=schema.GeluOptionsT()))


def unit_length(net, x):
    return net.emit("L2_NORMALIZATION", [net.layer(x)], options=schema.L2NormOptionsT())


def reduced(net, x):
    axis, kind = net.pick(1, 2, 3), net.pick("REDUCE_MAX", "REDUCE_MIN", "SUM", "MEAN")
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    y = net.emit(kind, [x, constant([axis], np.int32)], shape, options=schema.ReducerOptionsT(True))
    return net.binary("MUL", y, constant(0.2))


def masked(net, x):
    """x * cast(x > 0)"""
    x = net.layer(x)
    test, mask = Tensor(f"{x.name}/positive", x.shape, np.dtype(bool)), Tensor(f"{x.name}/mask", x.shape)
    net.register(Op("GREATER", (x, constant(0.0)), (test,)))
    net.register(Op("CAST", (test,), (mask,)))
    return net.binary("MUL", x, mask)


def expectation(net, x):
    """YOLOv8's four distances, each the mean of a distribution over its bins."""
    bins = net.reshape(net.layer(x, 4 * 4), (1, x.size // x.channels, 4, 4))
    shares = net.emit("SOFTMAX", [bins], options=schema.SoftmaxOptionsT(beta=1.0))
    return net.reshape(net.conv(shares, np.arange(4).reshape(1, 1, 1, 4)), (*x.shape[:3], 4))


def split_by_index(net, x):
    """ShuffleNet v2's shuffle and split in one, as PyTorch exports it."""
    x = net.concat([net.layer(x, 4, activation="RELU") for _ in range(2)])
    pairs = net.transpose(net.reshape(x, (x.size // 2, 2)), (1, 0))
    kept, worked = (net.reshape(net.slice(pairs, i, i + 1, axis=0), (*x.shape[:3], 4)) for i in range(2))
    return net.concat([kept, net.layer(worked, 4, activation="RELU")])


def detector_head(net, x):
    """Two levels with three anchors a pixel, each cut into a box and its scores."""
    levels = [net.layer(y, 3 * 7) for y in (x, net.spatial(x, stride=2))]
    rows = net.concat([net.reshape(y, (1, y.size // 21, 3, 7)) for y in levels], axis=1)
    rows = net.pick(rows, net.emit("LOGISTIC", [rows]))
    boxes, scores = net.slice(rows, 0, 4), net.slice(rows, 4, 7)
    return net.concat([net.binary("MUL", boxes, boxes), scores])


def pooled_leaky(net, x):
    """With the edges repeated or not, as ONNX's padding of a max pool is imported."""
    x = net.emit("LEAKY_RELU", [net.layer(x)], options=schema.LeakyReluOptionsT(alpha=0.1))
    for axis in net.pick((), (1, 2)):
        x = net.concat([net.slice(x, 0, 1, axis), x], axis)
    return net.pool("MAX_POOL_2D", x, Window((3, 3), (2, 2)))


def widened_shortcut(net, x):
    """BlazeFace's, on a map that is large enough for the rewrite."""
    x = net.repeat_pixels(net.layer(x, 24), 6, 6)
    wider = net.pad(x, [(0, 0), (0, 0), (0, 0), (0, 4)])
    return net.layer(net.binary("ADD", wider, net.layer(x, 28)), 4, stride=6)


def scaled_rows(net, x):
    x = net.repeat_pixels(net.layer(x, 24), 6, 6)
    factors = constant(net.random.uniform(0.5, 1.5, 24) * np.resize([1, -1], 24))
    scaled = net.binary("MUL", net.reshape(x, (x.size // 24, 24)), factors)
    return net.layer(net.reshape(scaled, x.shape), 4, stride=6)


def leaky_bottleneck(net, x):
    def bent(y):
        return net.pick(y, net.emit("LEAKY_RELU", [y], options=schema.LeakyReluOptionsT(alpha=0.1)))

    return net.layer(bent(net.spatial(bent(net.layer(x, net.pick(9, 20))))))


def wide_stem(net, x):
    return net.layer(net.layer(x, 3), 24, size=5, stride=2)


def arithmetic(net, x):
    size = net.emit("MAXIMUM", [net.emit("ABS", [net.layer(x)]), constant(0.5)])
    y = net.emit("LOG", [net.emit("POW", [net.emit("SQUARE", [size]), constant(0.3)])])
    return net.emit("MINIMUM", [net.emit("EXP", [y]), constant(2.0)])


# Those of segmenters, detectors, embedders and 1-D networks. Not all have int8 kernels.
OTHER_BLOCKS = (
    transposed,
    repeated_pixels,
    tiled_pixels,
    resized,
    prelu,
    pointwise_depthwise,
    sequence,
    stacked,
    pixel_shuffle,
    unit_length,
    reduced,
    masked,
    arithmetic,
    padded_channels,
    differences,
    odd_groups,
    scaled_steps,
    gelu,
)
INTEGER_BLOCKS = (
    padded_layer,
    normalized_layer,
    preactivation,
    norm_then_layer,
    residual,
    inverted_bottleneck,
    two_linear_layers,
    summed_layers,
    one_channel_groups,
    hard_swish,
    swish,
    squeeze_and_excite,
    selu,
    leaky,
    lone_relu,
    wide_concat,
    norm_across_concat,
    average_pool,
    transition,
    pooled_branch,
    padded_max_pool,
    large_depthwise,
    small_groups,
    shuffled_groups,
    shuffled_halves,
    dealt_halves,
    on_three_channels,
    subsample,
    there_and_back,
)
