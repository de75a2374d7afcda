"""Record what timm, torchvision and keras.applications compute, for test_ports.py and test_published.py.

    python -m tests.models.references.make timm torchvision photos   # needs torch, torchvision, timm,
                                                                     # pydantic and scikit-image
    python -m tests.models.references.make keras                     # in edgeproof's own environment

Each net gets seeded weights and its library's own normalization. A record holds the names and shapes of the
weights, a gain for each kernel that keeps its output near 1, and the logits. `photos` uses the real weights.
"""

import sys
from functools import partial
from unittest.mock import patch

import numpy as np
from PIL import Image

from edgeproof.models.weights.published import PUBLISHED
from tests.models.references import seeded

ON_PHOTOS = (
    "densenet121",
    "efficientnet_b0",
    "inception_v3",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "mobilenet_v4_small",
    "resnet18",
    "resnet50",
)
# The class in keras.applications, and the module with its preprocess_input.
APPLICATIONS = {
    "mobilenet_v1": ("MobileNet", "mobilenet"),
    "mobilenet_v2": ("MobileNetV2", "mobilenet_v2"),
    "nasnet_large": ("NASNetLarge", "nasnet"),
    "nasnet_mobile": ("NASNetMobile", "nasnet"),
    "preresnet152": ("ResNet152V2", "resnet_v2"),
    "xception": ("Xception", "xception"),
}


def from_timm(_, checkpoint):
    import timm

    if checkpoint.source.startswith("hf:"):
        name = checkpoint.source.removeprefix("hf:timm/")
        assert f"hf:{timm.get_pretrained_cfg(name).hf_hub_id}" == checkpoint.source
    else:
        (name,) = (n for n in timm.list_pretrained() if timm.get_pretrained_cfg(n).url == checkpoint.source)
    config = timm.get_pretrained_cfg(name)
    record = _run_torch(timm.create_model(name), config.input_size[1], config.mean, config.std)
    return record | {"fraction": config.crop_pct, "resample": config.interpolation}


def from_torchvision(_, checkpoint):
    from torchvision import models

    ((name, weights),) = (
        (name, weights)
        for name in models.list_models(models)
        for weights in models.get_model_weights(name)
        if weights.url == checkpoint.source
    )
    # torchvision sets the first of these itself when it loads the published weights.
    options = {"transform_input": True, "init_weights": False} if name == "googlenet" else {}
    steps = weights.transforms()
    record = _run_torch(models.get_model(name, **options), steps.crop_size[0], steps.mean, steps.std)
    return record | {
        "fraction": steps.crop_size[0] / steps.resize_size[0],
        "resample": steps.interpolation.value,
    }


def from_keras(variant, checkpoint):
    import keras

    name, module = APPLICATIONS[variant]
    options = {"alpha": checkpoint.width} if variant.startswith("mobilenet") else {}
    net = getattr(keras.applications, name)(weights=None, classifier_activation=None, **options)
    size = net.input_shape[1]
    image = getattr(keras.applications, module).preprocess_input(seeded.pixels(size)[None].astype("float32"))
    weights = {f"{layer.name}/{weight.name}": weight for layer in net.layers for weight in layer.weights}
    gains = dict.fromkeys(weights, 1.0)
    for key, weight in weights.items():
        weight.assign(seeded.tensor(key, weight.shape, 1.0))

    def rescaled(layer, call, x):
        kernel = layer.weights[0]
        key = f"{layer.name}/{kernel.name}"
        gains[key] = _gain(call(x))
        kernel.assign(seeded.tensor(key, kernel.shape, gains[key]))
        return call(x)

    for layer in net.layers:
        if layer.weights and len(layer.weights[0].shape) > 1:
            patch.object(layer, "call", partial(rescaled, layer, layer.call)).start()
    net(image)
    patch.stopall()
    return _record(weights, gains, size, net(image))


def on_photos(variant):
    import timm
    import torch

    net = timm.create_model(PUBLISHED[variant][0].source.removeprefix("hf:timm/"), pretrained=True).eval()
    config = timm.data.resolve_model_data_config(net)
    prepare = timm.data.create_transform(**config)
    batches = {
        "files": torch.stack([prepare(Image.open(seeded.photo(name))) for name in seeded.PHOTOS]),
        "corners": _normalized(seeded.corners(config["input_size"][1]), config["mean"], config["std"]),
    }
    with torch.no_grad():
        return {name: _rounded(net(batch)[:, seeded.KEPT_LOGITS]) for name, batch in batches.items()}


def _normalized(images, mean, std):
    import torch

    return torch.tensor((images / 255 - mean) / std).permute(0, 3, 1, 2).float()


def _run_torch(net, size, mean, std):
    import torch

    image = _normalized(seeded.pixels(size)[None], mean, std)
    weights = net.eval().state_dict()
    gains = dict.fromkeys(weights, 1.0)
    for key, weight in weights.items():
        weight.copy_(torch.from_numpy(seeded.tensor(key, tuple(weight.shape), 1.0)))

    def rescale(key, layer, inputs):
        gains[key] = _gain(layer.forward(*inputs))
        layer.weight.mul_(gains[key])

    hooks = [
        layer.register_forward_pre_hook(partial(rescale, f"{name}.weight"))
        for name, layer in net.named_modules()
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear)
    ]
    with torch.no_grad():
        net(image)
        for hook in hooks:
            hook.remove()
        return _record(weights, gains, size, net(image))


def _gain(output):
    return float(f"{1 / np.asarray(output).std():.2g}")


def _record(weights, gains, size, logits):
    return {
        "size": size,
        "tensors": [(key, tuple(weight.shape), gains[key]) for key, weight in weights.items()],
        "logits": _rounded(logits[0][seeded.KEPT_LOGITS]),
    }


def _rounded(values):
    return np.asarray(values, np.float64).round(6).tolist()


def main(names):
    for name in names:
        if name == "photos":
            seeded.write(name, {variant: on_photos(variant) for variant in ON_PHOTOS})
            continue
        run = {"timm": from_timm, "torchvision": from_torchvision, "keras": from_keras}[name]
        records = {
            checkpoint.source: run(variant, checkpoint)
            for variant, checkpoints in PUBLISHED.items()
            for checkpoint in checkpoints
            # Keras's checkpoints for smaller images have the layout of the one for 224 pixels.
            if checkpoint.publisher == name and checkpoint.size in (None, 224)
        }
        seeded.write(name, records)


if __name__ == "__main__":
    main(sys.argv[1:])
