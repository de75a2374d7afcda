import numpy as np
import pytest
from hypothesis import given, strategies
from PIL import Image

from edgeproof.core.dataset import Dataset
from edgeproof.core.errors import EdgeproofError
from edgeproof.core.labels import Labels
from edgeproof.core.preprocess import Preprocess

SMALL = Preprocess(height=8, width=8)
GREYS = np.random.default_rng(0).integers(0, 256, (12, 16), np.uint8)
sides = strategies.integers(1, 60)


def folder_of(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(GREYS).save(root / name, "PNG")
    return Dataset.open(root)


@given(sides, sides, sides, sides, strategies.sampled_from(["crop", "stretch", "pad"]))
def test_any_picture_gives_the_models_shape(width, height, rows, columns, fit):
    preprocess = Preprocess(height=rows, width=columns, fit=fit, fraction=0.875)
    assert preprocess.apply(Image.new("L", (width, height))).shape == (rows, columns, 3)


def test_a_crop_is_the_usual_resize_and_centre_crop():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8))
    usual = image.resize((341, 256), Image.Resampling.BICUBIC).crop((58, 16, 282, 240))
    ours = Preprocess(height=224, width=224, fraction=0.875, resample="bicubic").apply(image)
    assert np.abs(ours.astype(int) - np.asarray(usual)).max() <= 1


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "I;16", "rotated"])
def test_a_picture_gives_one_tensor_however_it_is_stored(tmp_path, mode):
    image, exif = Image.fromarray(GREYS), Image.Exif()
    if mode == "rotated":
        stored, exif[0x0112] = image.rotate(90, expand=True), 6
    else:
        stored = Image.fromarray(GREYS.astype(np.uint16) * 257) if mode == "I;16" else image.convert(mode)
    stored.save(tmp_path / "photo.JPG", "PNG", exif=exif)
    np.testing.assert_array_equal(SMALL.load(tmp_path / "photo.JPG"), SMALL.apply(image))


def test_a_damaged_photo_is_named(tmp_path):
    (tmp_path / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    with pytest.raises(EdgeproofError, match=r"cut\.jpg: it is damaged"):
        list(Dataset.open(tmp_path).pixels(SMALL))


def test_class_folders_go_by_id_or_name_and_need_not_cover_all_classes(tmp_path):
    photos = folder_of(tmp_path, "n01443537/a.png", "Great_White_Shark/b.png", ".thumbs/c.png")
    assert photos.classes(Labels.imagenet()) == [2, 1]


def test_a_folder_that_names_no_class_is_refused(tmp_path):
    with pytest.raises(EdgeproofError, match="unicorn names none"):
        folder_of(tmp_path, "unicorn/a.png").classes(Labels.imagenet())


def test_a_sample_is_seeded_and_spread_over_classes(tmp_path):
    photos = folder_of(tmp_path, *(f"many/{i}.png" for i in range(20)), "few/0.png", "few/1.png")
    assert sorted(path.parent.name for path in photos.sample(4, seed=0).paths) == [
        "few",
        "few",
        "many",
        "many",
    ]
    assert photos.sample(4, seed=0) == photos.sample(4, seed=0) != photos.sample(4, seed=1)


@pytest.mark.parametrize("text", ["cat\nCafé\n", "\ufeffcat\r\nCafé", "cat \n\nCafé\n\n", "cat\rCafé\r"])
def test_labels_read_as_people_save_them(tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert Labels.read(tmp_path / "labels.txt").names == ("cat", "Café")
