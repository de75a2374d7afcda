import itertools

import numpy as np
import pytest
from hypothesis import given, strategies
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from edgeproof import bench
from edgeproof.api.call import calling
from edgeproof.api.samples import samples_path
from edgeproof.data import open_dataset
from edgeproof.data.images import read_image
from edgeproof.data.memory import Ends, Reader
from edgeproof.data.memory_files import write_rows
from edgeproof.data.samples import spooled
from edgeproof.support.errors import EdgeproofError

X, OTHER, Y = np.arange(120.0).reshape(5, 4, 6), np.arange(10.0).reshape(5, 2), np.arange(5)
ONE, TWO = Ends({"window": (4, 6)}, ["y"]), Ends({"window": (4, 6), "other": (2,)}, ["first", "second"])


def batches(*arrays):
    return [tuple(array[start : start + 2] for array in arrays) for start in (0, 2, 4)]


def read(samples, ends=ONE, **options):
    rows = list(Reader("data=", lambda: ends).rows(samples, **options))
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


@pytest.mark.parametrize(
    ("samples", "ends", "expected"),
    [
        (X, ONE, {"x": X}),
        (X[0], ONE, {"x": X[:1]}),
        (X.tolist(), ONE, {"x": X}),
        (list(X), ONE, {"x": X}),
        (list(X[:2]), ONE, {"x": X[:2]}),
        (iter(X), ONE, {"x": X}),
        ([x for (x,) in batches(X)], ONE, {"x": X}),
        (lambda: ([x[None]] for x in X), ONE, {"x": X}),
        ((X, Y), ONE, {"x": X, "y": Y}),
        ((X, Y.tolist(), Y), ONE, {"x": X, "y": Y}),
        ([X, Y], ONE, {"x": X, "y": Y}),
        ([list(X), Y.tolist()], ONE, {"x": X, "y": Y}),
        ([{"window": X}, OTHER], ONE, {"window": X, "y": OTHER}),
        ([[X, OTHER], Y], TWO, {"window": X, "other": OTHER, "y": Y}),
        ([X[:3], X[3:]], ONE, {"x": X}),
        ([[X[:3], Y[:3]], [X[3:], Y[3:]]], ONE, {"x": X, "y": Y}),
        (zip(X, Y.tolist(), strict=True), ONE, {"x": X, "y": Y}),
        (batches(X, Y), ONE, {"x": X, "y": Y}),
        (tuple(batches(X, Y)), ONE, {"x": X, "y": Y}),
        (map(list, batches(X, Y)), ONE, {"x": X, "y": Y}),
        (X, Ends({"grey": (4, 6, 1)}), {"x": X}),
        (X, Ends({"photo": (224, 224, 3)}), {"x": X}),
        (X[:3], Ends({"photo": (224, 224, 3)}), {"x": X[None, :3]}),
        (iter(X[..., None]), ONE, {"x": X[..., None]}),
        ([X, OTHER], TWO, {"window": X, "other": OTHER}),
        (batches(X, OTHER), TWO, {"window": X, "other": OTHER}),
        (({"other": OTHER, "window": X}, {"second": Y}), TWO, {"window": X, "other": OTHER, "second": Y}),
        (((X, OTHER), [Y, -Y]), TWO, {"window": X, "other": OTHER, "first": Y, "second": -Y}),
        (
            ({"other": b, "window": a} for a, b in zip(X, OTHER, strict=True)),
            TWO,
            {"window": X, "other": OTHER},
        ),
    ],
)
def test_every_form_gives_the_same_rows(samples, ends, expected):
    found = read(samples, ends)
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def test_whole_arrays_need_no_model_that_is_slow_to_load():
    assert len(list(Reader("data=", pytest.fail, is_slow=True).rows((X, Y)))) == 5


def test_a_loader_that_starts_again_is_read_once_and_from_end_to_end():
    class Loader:
        def __len__(self):
            return 100

        def __iter__(self):
            return (np.full((2, 4, 6), index % 100) for index in itertools.count())

    assert len(read(Loader())["x"]) == 200
    assert (read(Loader(), about=10)["x"][::2, 0, 0] // 20).tolist() == [0, 1, 2, 3, 4]
    assert all(len(read([X, X, X], about=1, seed=seed)["x"]) == 5 for seed in range(5))


@pytest.mark.parametrize("class_of", [lambda index: index % 10, lambda index: index // 500])
def test_a_draw_from_a_long_dataset_has_every_class(class_of):
    samples = [(X[0], class_of(index)) for index in range(5000)]
    first, again, other = (read(samples, about=1000, seed=seed)["y"].tolist() for seed in (0, 0, 1))
    assert first == again and all(np.bincount(drawn, minlength=10).min() > 70 for drawn in (first, other))


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (3.5, "data= is a float"),
        (iter([]), "data= is empty"),
        (X[:0], "holds no samples"),
        ((X, Y[:3]), "differ in length: x has 5, y has 3"),
        (np.array([{}, {}]), "x in data= is no array"),
        ([X[0], X[0, :2]], r"\(2, 6\) in sample 1"),
        ((X, list("abcde")), "classes by their number"),
        (["missing.png"], "missing.png in .* is not a file"),
    ],
)
def test_bad_samples_are_told(samples, message, tmp_path):
    with pytest.raises(EdgeproofError, match=message):
        write_rows(Reader("data=", lambda: ONE).rows(samples), tmp_path)


def test_pictures_keep_their_pixels_their_truths_and_which_way_is_up(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 4, 6, 3), np.uint8)
    upright, turned = map(Image.fromarray, pixels)
    turned.getexif()[0x0112] = 3

    def written(name, samples, **options):
        (tmp_path / name).mkdir()
        rows = Reader("data=", lambda: Ends({"x": (8, 8, 3)})).rows(samples)
        return open_dataset(write_rows(rows, tmp_path / name, **options))

    plain = written("plain", [upright, turned])
    np.testing.assert_array_equal([*map(read_image, plain.paths)], [pixels[0], pixels[1, ::-1, ::-1]])
    assert written("named", (plain.paths, ["a, b", "c"])).strata() == ["a, b", "c"]
    assert written("one-hot", (pixels, np.eye(2)[::-1]), as_classes=True).strata() == ["1", "0"]
    assert written("masks", ([upright, upright], np.ones((2, 4, 6)))).has_masks
    assert written("listed", [plain.paths, ["a", "b"]]).strata() == ["a", "b"]
    assert written("rows", np.array([[str(path), "c"] for path in plain.paths])).strata() == ["c", "c"]


@pytest.mark.parametrize(
    ("truths", "message"),
    [
        ([np.zeros((8, 8)), np.full((8, 8), 0.7)], "not a mask of classes"),
        ([np.full((8, 8), 256)], "not a mask of classes"),
        ([Image.new("F", (8, 8), 0.7)], "not a mask of classes"),
        ([np.array([[1, 2, 5, 6], [0, 0, 3, 3]])], "as boxes do"),
        ([np.zeros((0, 4))], "as boxes do"),
        ([np.zeros(4), np.zeros(8)], "differs in shape"),
        ([np.zeros(4), np.zeros((8, 8))], "differs in shape"),
    ],
)
def test_a_truth_that_a_mask_would_garble_is_refused(truths, message, tmp_path):
    pairs = ((Image.new("RGB", (8, 8)), truth) for truth in truths)
    with pytest.raises(EdgeproofError, match=message):
        write_rows(Reader("data=", lambda: ONE).rows(pairs), tmp_path)


def test_a_data_frame_is_read_as_a_csv_file_is(tmp_path, monkeypatch):
    pandas = pytest.importorskip("pandas")
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        Image.new("RGB", (8, 8)).save(f"{name}.png")
    frame = pandas.DataFrame(
        {"age": [3, 4], "file": ["a.png", "b.png"], "label": ["cat, big", "dog"]}, [7, 2]
    )
    reader = Reader("data=", lambda: ONE)
    assert [row["x"] for row in reader.rows(frame)] == ["a.png", "b.png"]
    with calling(bench, {"data": frame}) as call:
        photos = open_dataset(samples_path(call, "data", reader))
    assert (photos.paths, photos.strata()) == ([tmp_path / "a.png", tmp_path / "b.png"], ["cat, big", "dog"])
    assert photos.headers == ("age", "label")
    with pytest.raises(EdgeproofError, match="No column of data= names a photo"):
        list(reader.rows(frame[["age", "label"]]))
    assert len(read(pandas.DataFrame(OTHER), Ends({"x": (2,)}))["x"]) == 5


ANY_ARRAY = arrays(
    strategies.sampled_from(["u1", "i8", ">f4", "?"]), array_shapes(min_dims=0, min_side=0, max_side=3)
)


@given(strategies.lists(strategies.lists(strategies.none() | ANY_ARRAY, max_size=3), max_size=4))
def test_a_spool_gives_back_rows_of_any_shapes_and_types(tmp_path_factory, rows):
    kept = spooled(rows, tmp_path_factory.getbasetemp() / "spool")
    for row, found in zip(rows, kept, strict=True):
        for array, same in zip(row, found, strict=True):
            np.testing.assert_array_equal(same, array, strict=True)
