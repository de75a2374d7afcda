"""A detector of red cells, whose first layer a blue glare drives sixty times as hard as any object does."""

import numpy as np

from edgeproof.graph.builder import Builder
from edgeproof.graph.graph import Tensor
from edgeproof.graph.runner import Runner
from edgeproof.quantize.quantizer import quantize
from edgeproof.spec.decoding import as_judged
from edgeproof.spec.detector import Detector
from edgeproof.spec.evaluator import evaluate
from edgeproof.spec.labels import Labels
from edgeproof.spec.model import ImageInput, ModelSpec, Output
from edgeproof.spec.preprocess import Preprocess

SIDE, CELL = 32, 8
CELLS = (SIDE // CELL) ** 2
SPEC = ModelSpec(
    inputs=(ImageInput(name="x", preprocess=Preprocess(height=SIDE, width=SIDE), normalization=None),),
    outputs=(Output(name="y", shape=(1, CELLS, 5)),),
    detector=Detector(
        layout="yolov8", labels=Labels.numbered(1), outputs=("y",), coordinates="xywh", logits=True
    ),
)


def network():
    """The redder a cell, the larger and the surer its box."""
    net, x = Builder(), Tensor("x", (1, SIDE, SIDE, 3))
    colours = np.array([[1, 0, 60], [0, 0, 1]]) / 255 / CELL**2
    filters = np.broadcast_to(colours[:, None, None], (2, CELL, CELL, 3))
    heat_and_blue = net.conv(x, filters, stride=(CELL, CELL), activation="RELU")
    fields = np.array([[0, 0], [0, 0], [8, -480], [8, -480], [12, -800]])
    y = net.reshape(net.conv(heat_and_blue, fields[:, None, None], np.array([0, 0, 0, 0, -6])), (1, CELLS, 5))
    centres = np.pad((np.indices((4, 4)).reshape(2, -1).T[:, ::-1] + 0.5) * CELL, ((0, 0), (0, 3)))
    return net.graph(x, net.binary("ADD", y, Tensor("", centres.shape, data=centres.astype(np.float32))))


def photos(count, seed, glare_in=()):
    """Each has an object, but those with a glare."""
    random, pixels = np.random.default_rng(seed), np.zeros((count, SIDE, SIDE, 3), np.uint8)
    for index, photo in enumerate(pixels):
        top, left = CELL * random.integers(SIDE // CELL, size=2)
        photo[top : top + CELL, left : left + CELL, 2 * (index in glare_in)] = random.integers(150, 256)
    return [(photo,) for photo in pixels]


def drift_with(settings):
    graph, unseen = network(), photos(32, seed=1)
    int8 = quantize(graph, SPEC, photos(40, 0, glare_in=range(0, 40, 5)), settings).graph
    actual, original = (map(as_judged(SPEC), map(Runner(one).on_sample, unseen)) for one in (int8, graph))
    return evaluate(SPEC.judged, actual, original).result()[0].distance.value
