"""Load a model, once, and settle its spec. A .tflite or an .onnx needs no TensorFlow."""

from dataclasses import dataclass, replace

import numpy as np

from edgeproof.data import Dataset
from edgeproof.data.arrays import Arrays
from edgeproof.data.image_inputs import require_pixels
from edgeproof.data.stand_ins import CALIBRATION_PHOTOS, stand_in_samples
from edgeproof.models.frontends.adapter import Adapter
from edgeproof.models.frontends.infer_spec import infer_spec
from edgeproof.models.frontends.network import Network, OpenSides
from edgeproof.models.frontends.reading import read_network
from edgeproof.models.source import RANDOM, HeldNet, SavedNet, Source, ZooNet
from edgeproof.spec.model import ModelSpec
from edgeproof.support.errors import EdgeproofError

_SCALING_SAMPLES = 16  # on which random weights are scaled


@dataclass(frozen=True)
class Loaded:
    source: Source  # now with its spec
    adapter: Adapter

    @property
    def spec(self) -> ModelSpec:
        assert self.source.spec
        return self.source.spec


def load_model(source: Source, data: Dataset | None = None, calibration: Dataset | None = None) -> Loaded:
    """The samples may settle what the model leaves open."""
    loaded = _from_zoo(source) if isinstance(source.net, ZooNet) else _from_user(source, data, calibration)
    for samples in (calibration, data):
        require_pixels(loaded.spec, samples, source.name)
    return loaded


def _from_user(source: Source, data: Dataset | None, calibration: Dataset | None) -> Loaded:
    assert not isinstance(source.net, ZooNet)
    samples = calibration or data
    shapes = (
        {name: one.shape[1:] for name, one in samples.arrays.items()} if isinstance(samples, Arrays) else {}
    )
    network = open_network(source.net, source.name, OpenSides(source.request.size, shapes))
    if source.spec:  # `train` does not record whether two classes have one output
        first, *others = source.spec.outputs
        first = first.model_copy(update={"shape": network.outputs[0].shape})
        source = replace(source, spec=source.spec.model_copy(update={"outputs": (first, *others)}))
    else:
        source = infer_spec(network, source, data, calibration)
    assert source.spec
    adapter = Adapter(network, source.spec)
    return Loaded(source, _randomized(adapter, source.seed) if source.weights == RANDOM else adapter)


def open_network(net: SavedNet | HeldNet, name: str, sides: OpenSides) -> Network:
    if isinstance(net, SavedNet):
        return read_network(net, sides)
    from edgeproof.models.frontends.keras_model import KerasNetwork

    return KerasNetwork(name, net.model, sides)


def _from_zoo(source: Source) -> Loaded:
    """Its Keras model has the normalization and the head inside."""
    from edgeproof.models.frontends.traced import TracedNetwork
    from edgeproof.models.lowering import traced
    from edgeproof.models.zoo import load

    assert source.spec
    count = _SCALING_SAMPLES if source.weights == RANDOM else 0
    photos = [
        image for (image,) in stand_in_samples(source.spec, CALIBRATION_PHOTOS, count, source.seed).inputs
    ]
    (image,), (output,) = source.spec.inputs, source.spec.outputs
    network = TracedNetwork(source.name, traced(load(source, photos)), [image.name], [output.name])
    as_it_is = ModelSpec(
        inputs=(image.model_copy(update={"normalization": None}),),
        outputs=(output.model_copy(update={"added": None}),),
    )
    return Loaded(source, Adapter(network, as_it_is))


def _randomized(adapter: Adapter, seed: int) -> Adapter:
    import keras

    from edgeproof.models.frontends.keras_model import KerasNetwork
    from edgeproof.models.weights.random_init import randomize

    network = adapter.network
    is_keras_3 = isinstance(network, KerasNetwork) and isinstance(network.model, keras.Model)
    if not (isinstance(network, KerasNetwork) and is_keras_3 and len(network.inputs) == 1):
        raise EdgeproofError(
            "Only a Keras 3 model of one input can be given random weights. Leave --weights out."
        )
    samples = stand_in_samples(adapter.spec, CALIBRATION_PHOTOS, _SCALING_SAMPLES, seed).inputs
    model = keras.models.clone_model(network.model)
    randomize(
        getattr(model, "_functional", model),
        np.concatenate([adapter.batches(one)[0] for one in samples]),
        seed,
    )
    sides = OpenSides(samples={"x": network.inputs[0].shape[1:]})
    return replace(adapter, network=KerasNetwork(network.name, model, sides))
