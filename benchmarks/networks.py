"""The networks whose speed is compared with the stock tools'."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.any_model import subject_named
from benchmarks.stock import TIMING_IMAGES, stock_files, stock_files_of_saved, stock_folder
from edgeproof.data import open_dataset
from edgeproof.data.stand_ins import CALIBRATION_PHOTOS, stand_ins
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.models.source import Source, ZooNet
from edgeproof.support.child import in_child

MOBILE = (
    "mobilenet_v1",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "shufflenet_v1",
    "shufflenet_v2",
    "nasnet_mobile",
)
RECENT = ("mobilenet_v4_small", "mobilenet_v3_large", "efficientnet_b0")
_TRAINED = ("mobilenet_v2", "mobilenet_v3_small", *RECENT)
# Each with its input's side, where that is not its own. Small ones keep the simulated cores quick.
OTHER_FAMILIES = {
    "tdnn": None, "lenet5": None, "alexnet": 99, "zfnet": 96, "nin": None, "vgg11": 32, "googlenet": 96,
    "inception_v3": 107, "inception_resnet_v1": 107, "xception": 96, "resnet18": 96, "plain20_cifar": None,
    "preresnet18": 96, "resnext50_32x4d": 64, "se_resnet50": 64, "densenet121": 64, "dpn68": 64,
    "mixnet105": 64, "enas_macro": None,
}  # fmt: skip
KERAS_APPLICATIONS = {
    "EfficientNetB0": 128,
    "EfficientNetV2B0": 128,
    "MobileNetV3Large": 128,
    "ConvNeXtTiny": 96,
}
SAVED = ("face_detection_short_range", "keyword_spotter")
NAMES = (*MOBILE, *RECENT, *OTHER_FAMILIES, *KERAS_APPLICATIONS, *SAVED)


@dataclass(frozen=True)
class Network:
    label: str  # with a star if it is untrained
    source: Source
    calibration: Path | None = None  # by default stand-ins

    def stock_files(self) -> dict[str, Path]:
        if isinstance(self.source.net, ZooNet):
            images = stand_ins(CALIBRATION_PHOTOS, TIMING_IMAGES, self.source.preprocess, seed=0)
            return stock_files(self.source, images, "timing")
        return stock_files_of_saved(self.source, self.calibration and open_dataset(self.calibration))


def network_named(name: str, data: Path) -> Network:
    """`data` holds the saved models and their samples."""
    if name in SAVED:
        subject = subject_named(name, data)
        return Network(name, subject.source, subject.calibration)
    if name in _TRAINED:
        return Network(name, resolve(ModelRequest(name)))
    if size := KERAS_APPLICATIONS.get(name):
        source = application(name)
    else:
        source = resolve(ModelRequest(name, weights="random", size=(size := OTHER_FAMILIES.get(name))))
    return Network(f"{name} at {size}*" if size else f"{name}*", source)


def application(name: str) -> Source:
    """From a saved file, as a user would bring it, and with random weights."""
    size = KERAS_APPLICATIONS[name]
    if not (path := stock_folder(name) / f"{name}_{size}.keras").exists():
        in_child(f"Making {name}", _save_application, name, size, path)
    return resolve(ModelRequest(str(path), weights="random", pixels="0..255"))


def _save_application(name: str, size: int, path: Path) -> None:
    import keras

    getattr(keras.applications, name)(weights=None, input_shape=(size, size, 3)).save(path)
