"""Any preprocessing can be stated or found, and none is silently wrong."""

import numpy as np
import onnx
import pytest
from PIL import Image

import edgeproof
from edgeproof.data import open_dataset
from edgeproof.export.writers.tflite_file import write_tflite
from edgeproof.models.frontends.loading import load_model
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import outline, resolve
from edgeproof.spec.artifact import Card
from edgeproof.spec.preprocess import PIXEL_RANGES, Normalization
from edgeproof.support.errors import EdgeproofError
from tests.colours import COLOURS, write_photos
from tests.models.frontends.onnx_models import model_of

pytestmark = pytest.mark.usefixtures("no_child")
IMAGENET = PIXEL_RANGES["imagenet"]
RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (40, 4, 4, 3), np.uint8)
METRES = RANDOM.uniform(0.5, 5, (40, 1, 4, 4)).astype(np.float32)


def saved(folder, text, **weights):
    onnx.save(model_of(text, **weights), folder / "net.onnx")
    return folder / "net.onnx"


def spec_of(path, data=None, calibration=None, **options):
    datasets = (one and open_dataset(one) for one in (data, calibration))
    return load_model(resolve(ModelRequest(str(path), **options)), *datasets).spec


def normalization(**options):
    return ModelRequest("net.onnx", **options).pixel_options.normalization("x", 3)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"mean": "0.485,0.456,0.406", "std": "0.229,0.224,0.225"}, IMAGENET),
        ({"mean": "[0.485, 0.456, 0.406]", "std": (0.229, 0.224, 0.225), "pixels": "0..1"}, IMAGENET),
        ({"mean": np.array(IMAGENET.mean), "std": IMAGENET.std}, IMAGENET),
        ({"pixels": "imagenet", "bgr": True}, IMAGENET.in_order(True)),
        (
            {"mean": "B=103.53,G=116.28,R=123.675", "std": "b=57.375,g=57.12,r=58.395", "bgr": True},
            IMAGENET.in_order(True),
        ),
        ({"mean": 0.5, "std": "0.5,0.5,0.5"}, PIXEL_RANGES["-1..1"]),
        ({"mean": 127.5, "std": 127.5}, PIXEL_RANGES["-1..1"]),
        ({"std": 255}, PIXEL_RANGES["0..1"]),
        ({"mean": 0.5}, Normalization(mean=(127.5,), std=(255,))),
        ({"mean": 128, "std": 1}, Normalization(mean=(128,), std=(1,))),
        ({"mean": 0, "std": 1, "pixels": "0..1"}, PIXEL_RANGES["0..1"]),
        ({"pixels": "caffe", "bgr": True}, PIXEL_RANGES["caffe"]),
        ({"pixels": "caffe", "bgr": False}, PIXEL_RANGES["caffe"].in_order(False)),
        ({"pixels": "0..255,x=0..1"}, PIXEL_RANGES["0..1"]),
    ],
)
def test_each_way_to_write_it_means_the_same(options, expected):
    assert normalization(**options) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mean": 0.485, "std": 58}, r"--mean is in 0\.\.1, and --std in 0\.\.255"),
        ({"mean": 0.485, "std": 0.229, "pixels": "0..255"}, r"Use --pixels 0\.\.1"),
        ({"mean": 124, "pixels": "0..1"}, r"Use --pixels 0\.\.255"),
        ({"mean": 0, "std": 1}, "fit any range"),
        ({"mean": 0.5, "pixels": "imagenet"}, "of its own"),
        ({"mean": 127.5, "std": 1 / 127.5}, "give its inverse"),
        ({"std": 0}, "too small"),
        ({"mean": -1}, "taken from each pixel"),
        ({"mean": "103.53,116.28,123.675", "bgr": True}, r"blue first.*--mean B=103\.53"),
        ({"mean": "0.406,0.456,0.485"}, "blue first"),
        *(({"mean": text}, "one number, or three") for text in ("1,2", "nan", "", "R=1,G=2,G=3", "a")),
        ({"pixels": "x=0..2"}, r"0\.\.2 is unknown"),
    ],
)
def test_what_could_be_read_wrongly_is_refused(options, message):
    with pytest.raises(EdgeproofError, match=message):
        normalization(**options)


def test_a_net_of_the_zoo_takes_them_too():
    assert outline(ModelRequest("resnet18", bgr=True)).normalization == IMAGENET.in_order(True)
    assert outline(ModelRequest("lenet5", mean=0.5, std=0.5)).normalization == PIXEL_RANGES["-1..1"]
    with pytest.raises(EdgeproofError, match="--bgr is for colour"):
        outline(ModelRequest("lenet5", bgr=True))
    with pytest.raises(EdgeproofError, match="published weights of resnet18 do not go with --bgr"):
        resolve(ModelRequest("resnet18", bgr=True))


def test_the_files_take_rgb_and_the_original_is_fed_as_stated(tmp_path, command):
    weights = RANDOM.normal(size=(2, 3, 1, 1)).astype(np.float32)
    path = saved(tmp_path, "(float[1,3,4,4] x) => (float[1,2,4,4] y) { y = Conv(x, w) }", w=weights)
    Image.fromarray(PIXELS[0]).save(photo := tmp_path / "photo.png")
    blue_first = (PIXELS[0, ..., ::-1] - [60, 90, 120]) / [30, 40, 50]
    expected = np.einsum("hwc,oc->ohw", blue_first, weights[..., 0, 0])

    options = "--bgr --mean 120,90,60 --std 50,40,30"
    assert command(f"build {path} {options} --out {tmp_path}/out")[0] == 0
    for file in (path, tmp_path / "out/net.float32.tflite", tmp_path / "out/net.float32.onnx"):
        assert command(f"predict {file} {photo} {options} --save {tmp_path}/y.npz")[0] == 0
        np.testing.assert_allclose(np.load(tmp_path / "y.npz")["y"][0], expected, atol=1e-4)


def colour_net(folder, ending, shape, order, dtype="float"):
    """It takes 0..1. Its classes are red, green and blue, which it expects in this `order` of channels."""
    weights = 8 * np.eye(3, dtype=np.float32)[list(order), :, None, None]
    text = f"(float[1,3,4,4] x) => ({dtype}{shape} y) {{ a = Conv(x, w) {ending} }}"
    return saved(folder, text, w=weights, b=np.float32(3.2))


def labelled(root, form, count=16):
    """Photos of the three colours, with their ground truth as a table of tags or as masks."""
    photos = sorted(write_photos(root / "photos", count).glob("*/*.png"))
    classes = [COLOURS.index(photo.parent.name) for photo in photos]
    if form == "tags":
        rows = (
            f"{photo},{int(own == 0)},{int(own == 1)},{int(own == 2)}"
            for photo, own in zip(photos, classes, strict=True)
        )
        (root / "tags.csv").write_text("\n".join(["path,red,green,blue", *rows]))
        return root / "tags.csv"
    if form == "arrays":
        np.savez(root / "data.npz", x=[Image.open(photo) for photo in photos], y=classes)
        return root / "data.npz"
    if form == "masks":
        for folder in ("images", "masks"):
            (root / "parts" / folder).mkdir(parents=True)
        for index, (photo, own) in enumerate(zip(photos, classes, strict=True)):
            photo.rename(root / f"parts/images/{index}.png")
            Image.new("L", (24, 20), own).save(root / f"parts/masks/{index}.png")
        return root / "parts"
    return root / "photos"


POOLED = "p = GlobalAveragePool(a) f = Flatten(p)"
TASKS = {
    "classes": (f"{POOLED} y = Softmax(f)", "[1,3]"),
    "arrays": (f"{POOLED} y = Softmax(f)", "[1,3]"),
    "tags": (f"{POOLED} s = Sub(f, b) y = Sigmoid(s)", "[1,3]"),
    "masks": ("y = Identity(a)", "[1,3,4,4]"),
}


@pytest.fixture
def names(tmp_path):
    (tmp_path / "names").write_text("\n".join(COLOURS))
    return tmp_path / "names"


@pytest.mark.parametrize("bgr", [False, True])
@pytest.mark.parametrize("form", TASKS)
def test_the_ground_truth_settles_the_order_of_the_colours(tmp_path, capsys, names, form, bgr):
    path, data = colour_net(tmp_path, *TASKS[form], (2, 1, 0) if bgr else (0, 1, 2)), labelled(tmp_path, form)
    assert spec_of(path, data, pixels="0..1", labels=names).image.normalization.bgr == bgr
    notes = capsys.readouterr().err
    assert ("Using --bgr, which clearly" in notes, "expects RGB" in notes) == (bgr, not bgr)
    assert spec_of(path, data, pixels="0..1", labels=names, bgr=not bgr).image.normalization.bgr != bgr


def test_too_few_photos_to_be_sure_of_bgr_are_asked_about(tmp_path, names):
    path = colour_net(tmp_path, *TASKS["classes"], (2, 1, 0))
    with pytest.raises(EdgeproofError, match=r"may take BGR.*--bgr.*--no-bgr"):
        spec_of(path, labelled(tmp_path, "classes", count=3), pixels="0..1", labels=names)


@pytest.mark.parametrize("seed", range(8))
def test_noise_does_not_turn_a_model_to_bgr(tmp_path, seed):
    """It goes by brightness, and what it makes of the colours has nothing to do with the classes."""
    random = np.random.default_rng(seed)
    classes = random.integers(0, 2, 120)
    x = random.normal(110 + 25 * classes[:, None], 30, (120, 3)).clip(0, 255).astype(np.uint8)
    np.savez(tmp_path / "data.npz", x=np.tile(x[:, None, None], (1, 4, 4, 1)), y=classes)
    text = f"(float[1,3,4,4] x) => (float[1,1] y) {{ a = Conv(x, w, b) {POOLED} y = Sigmoid(f) }}"
    path = saved(tmp_path, text, w=np.float32([10, 7, 4]).reshape(1, 3, 1, 1), b=np.float32([-10]))
    assert not spec_of(path, tmp_path / "data.npz", pixels="0..1").image.normalization.bgr


def test_without_labels_the_order_that_was_taken_is_told(tmp_path, capsys):
    path = colour_net(tmp_path, *TASKS["classes"], (0, 1, 2))
    for options, is_told in (({}, True), ({"bgr": False}, False), ({"bgr": True}, False)):
        spec_of(path, pixels="0..1", **options)
        assert ("Assuming that net.onnx expects RGB" in capsys.readouterr().err) == is_told


def test_ranges_that_tie_in_accuracy_are_told_apart_by_the_figure_that_decided(tmp_path, capsys, names):
    path, photos = colour_net(tmp_path, *TASKS["classes"], (0, 1, 2)), write_photos(tmp_path / "photos", 40)
    for colour, other in zip(COLOURS, np.roll(COLOURS, 1), strict=True):  # a quarter are labelled wrongly
        for index in range(10):
            (photos / f"{colour}/{index}.png").rename(photos / f"{other}/{colour}{index}.png")
    assert spec_of(path, photos, labels=names).image.normalization == PIXEL_RANGES["0..1"]
    notes = capsys.readouterr().err
    assert "lower log loss: 0." in notes and "for 0..255" in notes and "scores best" not in notes


@pytest.fixture
def rgbd(tmp_path):
    text = (
        "(float[1,3,4,4] rgb, float[1,1,4,4] depth) => (float[1,4,4,4] y) { y = Concat<axis=1>(rgb, depth) }"
    )
    np.savez(tmp_path / "rgbd.npz", rgb=PIXELS, depth=METRES)
    return saved(tmp_path, text)


@pytest.mark.parametrize("options", [{"pixels": "0..1"}, {"pixels": {"rgb": "0..1"}}, {"std": 255}])
def test_depth_beside_a_photo_stays_an_array(tmp_path, rgbd, options):
    samples = tmp_path / "rgbd.npz"
    built = edgeproof.build(rgbd, calibration=samples, format="tflite", out=tmp_path / "out", **options)
    expected = np.concatenate([PIXELS.transpose(0, 3, 1, 2) / 255, METRES], axis=1)
    for file in (built, rgbd):
        np.testing.assert_allclose(
            edgeproof.predict(file, samples, **options).outputs["y"], expected, atol=1e-6
        )


@pytest.mark.parametrize(
    ("depth", "pixels", "message"),
    [
        (None, "0..1", r"may not all be images.*--pixels rgb=0\.\.1"),
        (METRES * 20, "0..1", "may not all be images"),
        (np.rint(METRES * 20), "0..1", "may not all be images"),
        (METRES, "rgb=0..1,depth=0..255", r"depth in .* runs from 0\.5"),
        (METRES, "photo=0..1", "no image input photo.*rgb, depth"),
    ],
)
def test_depth_is_never_rounded_to_bytes_on_a_guess(tmp_path, rgbd, depth, pixels, message):
    np.savez(samples := tmp_path / "other.npz", rgb=PIXELS, depth=depth)
    with pytest.raises(EdgeproofError, match=message):
        spec_of(rgbd, calibration=None if depth is None else samples, pixels=pixels)


def test_only_what_looks_like_a_resized_photo_is_rounded_and_that_is_told(tmp_path, capsys):
    path = saved(tmp_path, "(float[1,1,4,4] x) => (float[1,1,4,4] y) { y = Relu(x) }")
    np.save(tmp_path / "photos.npy", METRES * 50)
    assert spec_of(path, calibration=tmp_path / "photos.npy", pixels="0..1").image
    assert "Rounding" in capsys.readouterr().err
    with pytest.raises(EdgeproofError, match="leave pixels= out"):
        edgeproof.predict(path, METRES, pixels="0..1")


@pytest.mark.parametrize(
    ("factor", "message"),
    [(1, None), (1 / 255, "would fit if multiplied by 255"), (1e4, "times as much.*labelled ones")],
)
def test_arrays_are_held_against_the_batch_normalization(tmp_path, factor, message):
    text = "(float[1,3,4,4] x) => (float[1,3,4,4] y) { y = BatchNormalization(x, one, one, mean, variance) }"
    statistics = {"one": 1, "mean": 128, "variance": 74**2}
    path = saved(
        tmp_path, text, **{name: np.full(3, value, np.float32) for name, value in statistics.items()}
    )
    np.save(samples := tmp_path / "x.npy", PIXELS.transpose(0, 3, 1, 2) * float(factor))
    if message:
        with pytest.raises(EdgeproofError, match=message):
            spec_of(path, calibration=samples)
    else:
        assert not spec_of(path, calibration=samples).image


@pytest.fixture
def shrunk(tmp_path):
    """A float file as `shrink` writes it: of a net that takes 0..1, with a crop and a softmax."""
    path = colour_net(tmp_path, f"{POOLED} y = Identity(f)", "[1,3]", (0, 1, 2))
    loaded = load_model(resolve(ModelRequest(str(path), pixels="0..1", crop=0.8, head="softmax")))
    card = Card(name="net", precision="float32", trained=True, spec=loaded.spec, is_source=True)
    (tmp_path / "net.tflite").write_bytes(write_tflite(loaded.adapter.graph(), card))
    return tmp_path / "net.tflite"


def test_an_option_changes_only_what_it_names_of_a_shrunk_file(shrunk, names):
    plain = spec_of(shrunk)
    assert (plain.image.preprocess.fraction, plain.image.normalization) == (0.8, PIXEL_RANGES["0..255"])
    for options in ({"head": "keep"}, {"head": "softmax"}, {"size": 4}, {"pixels": "0..255"}, {"bgr": False}):
        assert spec_of(shrunk, **options) == plain
    named = spec_of(shrunk, labels=names)
    assert (named.inputs, named.labels.names, named.outputs[0].kind) == (plain.inputs, COLOURS, "classes")
    for options in ({"pixels": "0..1"}, {"bgr": True}, {"mean": 0.5}, {"head": "sigmoid"}, {"size": 8}):
        with pytest.raises(EdgeproofError, match=rf"Leave --{next(iter(options))} out"):
            spec_of(shrunk, **options)
