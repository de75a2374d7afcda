"""The pixel range and the order of the classes are found out, or asked for. They are never guessed."""

from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

from edgeproof.data import open_dataset
from edgeproof.data.images import read_pixels
from edgeproof.models.frontends.loading import load_model
from edgeproof.models.request import ModelRequest
from edgeproof.models.resolving import resolve
from edgeproof.spec.preprocess import PIXEL_RANGES
from edgeproof.support.errors import EdgeproofError
from tests.colours import colour_model
from tests.models.frontends.test_formats import saved, small

pytestmark = pytest.mark.usefixtures("no_child")
LEVELS = np.linspace(10, 245, 12)
NUMBERS = tuple(map(str, range(12)))


def inferred(request, data=None, calibration=None):
    return load_model(resolve(request), *(one and open_dataset(one) for one in (data, calibration))).source


def level_model(path, pixels="0..1", names=NUMBERS):
    """Its class i is the grey level that names[i] stands for."""
    centres = PIXEL_RANGES[pixels].apply(LEVELS[list(map(int, names)), None]).T
    model = keras.Sequential(
        [keras.Input((4, 4, 1)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(12)]
    )
    model.set_weights([2 * centres, -np.square(centres[0])])
    return ModelRequest(str(saved(model, path / "net.keras")))


def level_photos(root, names=NUMBERS):
    for name in names:
        (root / "data" / name).mkdir(parents=True)
        for shift in (-2, 0, 2):
            Image.new("L", (4, 4), round(LEVELS[int(name)]) + shift).save(
                root / "data" / name / f"{shift}.png"
            )
    return root / "data"


@pytest.mark.parametrize(
    ("pixels", "order"), [("0..255", NUMBERS), ("0..1", tuple(sorted(NUMBERS))), ("-1..1", NUMBERS)]
)
@pytest.mark.parametrize("folders", [NUMBERS, NUMBERS[1:]], ids=["all", "one missing"])
def test_labelled_photos_settle_the_range_and_the_order(tmp_path, capsys, pixels, order, folders):
    source = inferred(level_model(tmp_path, pixels, order), level_photos(tmp_path, folders))
    assert (source.normalization, source.labels.names) == (PIXEL_RANGES[pixels], order)
    notes = capsys.readouterr().err
    assert f"Using --pixels {pixels}, which clearly" in notes and ", ".join(order) in notes


def test_without_photos_the_range_is_asked_for(tmp_path):
    with pytest.raises(EdgeproofError, match=r"does not say which pixel range.*--pixels.*--data"):
        inferred(level_model(tmp_path))


def test_without_a_clear_winner_it_is_asked_for_too(tmp_path, colour_photos):
    path = saved(colour_model(order=(2, 1, 0)), tmp_path / "net.keras")
    with pytest.raises(EdgeproofError, match=r"none clearly wins.*0\.\.255 100%, 0\.\.1 100%"):
        inferred(ModelRequest(str(path)), colour_photos)


@pytest.mark.parametrize(
    ("first", "raw"),
    [
        (lambda: keras.layers.Rescaling(1 / 255), True),
        (lambda: keras.layers.Normalization(mean=120, variance=3600), True),
        (lambda: keras.applications.resnet.preprocess_input, True),
        (lambda: keras.layers.Normalization(mean=0.45, variance=0.05), False),
        (lambda: keras.layers.Rescaling(2, -1), False),
    ],
)
def test_a_model_that_scales_its_own_pixels_gets_them_raw(tmp_path, first, raw):
    request = ModelRequest(str(saved(small(keras, before=first()), tmp_path / "net.keras")))
    if raw:
        assert inferred(request).normalization == PIXEL_RANGES["0..255"]
    else:
        with pytest.raises(EdgeproofError, match="does not say which pixel range"):
            inferred(request)


def test_classes_come_in_kerass_order_and_a_labels_file_wins(tmp_path, colour_photos):
    path = str(saved(colour_model(), tmp_path / "net.keras"))
    ours = inferred(ModelRequest(path, pixels="0..1"), colour_photos).labels.names
    assert list(ours) == keras.utils.image_dataset_from_directory(colour_photos).class_names
    (labels := tmp_path / "names.txt").write_text("Red\nGreen\nBlue")
    assert inferred(ModelRequest(path, pixels="0..1", labels=labels), colour_photos).labels.names[0] == "Red"


def test_a_missing_class_needs_a_labels_file(tmp_path, colour_photos):
    with pytest.raises(EdgeproofError, match=r"has 3 classes, and net\.keras has 4.*--labels FILE"):
        inferred(ModelRequest(str(saved(small(keras), tmp_path / "net.keras")), pixels="0..1"), colour_photos)


def test_a_thousand_classes_are_not_taken_for_imagenets(tmp_path):
    source = inferred(
        ModelRequest(str(saved(small(keras, classes=1000), tmp_path / "net.keras")), pixels="0..1")
    )
    assert (source.imagenet, source.labels.names[1]) == (False, "1")


def stripes(root):
    """Fine stripes and plain grey, which differ only if the filter skips pixels."""
    for name in ("plain", "striped"):
        (root / name).mkdir(parents=True)
        for index in range(24):
            pixels = np.full((16, 16), 100 + index, np.uint8)
            if name == "striped":
                pixels[:, ::2], pixels[:, 1::2] = pixels[0, 0] - 90, pixels[0, 0] + 90
            Image.fromarray(pixels).save(root / name / f"{index}.png")
    return root


def test_the_filter_that_the_model_was_trained_with_is_found(tmp_path, capsys):
    model = keras.Sequential(
        [keras.Input((4, 4, 1)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(1, "sigmoid")]
    )
    model.set_weights([np.array([[-0.1]]), np.array([6.0])])
    request = ModelRequest(str(saved(model, tmp_path / "net.keras")), pixels="0..255")
    assert inferred(request, stripes(tmp_path / "data")).preprocess.resample == "nearest"
    assert (
        "Using --resample nearest, which clearly scores better: 100% against 50%" in capsys.readouterr().err
    )


def test_photos_are_resized_as_kerass_loader_does_it(tmp_path, colour_photos):
    source = inferred(ModelRequest(str(saved(colour_model(), tmp_path / "net.keras")), pixels="0..1"))
    loader = keras.utils.image_dataset_from_directory(colour_photos, image_size=(16, 16), shuffle=False)
    theirs = np.concatenate([images for images, _ in loader])
    ours = [read_pixels(source.preprocess, Path(path)) for path in loader.file_paths]
    np.testing.assert_allclose(ours, theirs, atol=0.501)


def test_class_folders_under_calibration_give_the_labels_and_their_order(tmp_path):
    order = tuple(sorted(NUMBERS))
    source = inferred(level_model(tmp_path, "0..1", order), calibration=level_photos(tmp_path))
    assert (source.normalization, source.labels.names) == (PIXEL_RANGES["0..1"], order)


def test_a_range_that_only_names_the_common_class_does_not_win(tmp_path):
    """With 0..255 every photo is bright, which is right 95 times in 100. With 0..1, 80 times."""
    levels = {"dark": [40] * 10, "light": [200] * 150 + [90] * 40}
    for name, own in levels.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        for index, level in enumerate(own):
            Image.new("L", (4, 4), level).save(tmp_path / f"data/{name}/{index}.png")
    model = keras.Sequential(
        [keras.Input((4, 4, 1)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(1, "sigmoid")]
    )
    model.set_weights([np.array([[10.0]]), np.array([-3.7])])
    source = inferred(ModelRequest(str(saved(model, tmp_path / "net.keras"))), tmp_path / "data")
    assert source.normalization == PIXEL_RANGES["0..1"]


def test_without_labels_batch_normalization_stops_a_wrong_range(tmp_path, colour_photos):
    model = keras.Sequential([keras.Input((20, 24, 3)), keras.layers.BatchNormalization(epsilon=1e-8)])
    model.set_weights([np.full(3, value) for value in (1, 0, 0.4, 0.04)])  # as pixels in 0..1 leave them
    path, photos = str(saved(model, tmp_path / "net.keras")), colour_photos / "red"
    assert (
        inferred(ModelRequest(path, pixels="0..1"), calibration=photos).normalization == PIXEL_RANGES["0..1"]
    )
    with pytest.raises(EdgeproofError, match=r"times as much.*\(0\.\.1 .*would fit\)"):
        inferred(ModelRequest(path, pixels="0..255"), calibration=photos)
