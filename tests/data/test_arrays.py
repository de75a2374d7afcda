"""Arrays as users save them, and as they save them wrongly."""

import tracemalloc

import numpy as np
import pytest

from edgeproof.data import open_dataset
from edgeproof.spec.labels import Labels
from edgeproof.spec.model import ArrayInput, ModelSpec, Output
from edgeproof.spec.preprocess import Preprocess
from edgeproof.support.errors import EdgeproofError

X = np.arange(6 * 8, dtype=np.float32).reshape(6, 4, 2, 1)
WORDS = Output(name="word", shape=(1, 3), kind="classes")
SPEC = ModelSpec(inputs=(ArrayInput(name="mfcc", shape=(1, 4, 2, 1)),), outputs=(WORDS,))
TWO = ModelSpec(
    inputs=(*SPEC.inputs, ArrayInput(name="age", shape=(1, 1))),
    outputs=(Output(name="pitch", shape=(1, 2)), WORDS),
)


def read(folder, spec=SPEC, save=np.savez, **arrays):
    save(folder / "data.npz", **arrays)
    return list(open_dataset(folder / "data.npz").examples(spec))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "x", [X, X[..., 0], X[:, None], X.astype(">f8"), X.astype(np.int16), np.asfortranarray(X)]
)
@pytest.mark.parametrize("y", [np.arange(6) % 3, np.eye(3)[np.arange(6) % 3], (np.arange(6.0) % 3)[:, None]])
def test_every_usual_form_gives_the_same_examples(tmp_path, save, x, y):
    examples = read(tmp_path, save=save, x=x, y=y)
    np.testing.assert_array_equal([sample for (sample,), _ in examples], X[:, None], strict=True)
    assert [truth.tolist() for _, (truth,) in examples] == [[0], [1], [2]] * 2


def test_several_inputs_and_truths_go_by_name(tmp_path):
    (_, age), (pitch, word) = read(tmp_path, TWO, word=np.ones(6, int), age=np.arange(6), mfcc=X)[5]
    assert (age.tolist(), pitch, word.tolist()) == ([[5.0]], None, [1])


@pytest.mark.parametrize(
    ("spec", "arrays", "message"),
    [
        (
            SPEC,
            {"x": X[:, :3]},
            r"x in .* has the shape \(6, 3, 2, 1\), and the input mfcc needs \(N, 4, 2, 1\)",
        ),
        (SPEC, {"x": X.transpose(0, 2, 1, 3)}, r"input mfcc needs \(N, 4, 2, 1\)"),
        (SPEC, {"x": X.astype(str)}, "holds str.*input mfcc needs real numbers"),
        (SPEC, {"x": X.astype(complex)}, "holds complex128"),
        (SPEC, {"x": X.astype(object)}, "pickled objects.*input mfcc"),
        (SPEC, {"x": np.where(X == 20, np.nan, X)}, "NaN or infinity in sample 2"),
        (SPEC, {"x": X[:0]}, "holds no samples"),
        (SPEC, {"x": X, "y": np.zeros(5, int)}, "differ in length: x has 6, y has 5"),
        (SPEC, {"x": X, "y": np.arange(6)}, "has the class 3, and the output word has 3"),
        (SPEC, {"x_train": X, "x_test": X}, r"nothing for the input mfcc.*savez\(FILE, x=...\)"),
        (TWO, {"mfcc": X}, r"nothing for the input age.*mfcc=..., age=..."),
    ],
)
def test_bad_arrays_are_told_with_what_would_work(tmp_path, spec, arrays, message):
    with pytest.raises(EdgeproofError, match=message):
        read(tmp_path, spec, **arrays)


@pytest.mark.parametrize("kept", [0, 40, -10])
def test_a_file_that_is_cut_off_is_told(tmp_path, kept):
    np.save(path := tmp_path / "x.npy", X)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(EdgeproofError, match="is cut off"):
        list(open_dataset(path).examples(SPEC))


def test_an_image_input_takes_raw_pixels_only(tmp_path):
    spec = ModelSpec.classifier(Preprocess(height=4, width=2, channels=1), None, Labels.numbered(3))
    np.testing.assert_array_equal(read(tmp_path, spec, x=X)[1][0][0], X[1].astype(np.uint8), strict=True)
    with pytest.raises(EdgeproofError, match="Give them as 0 to 255"):
        read(tmp_path, spec, x=X / 255)


@pytest.mark.parametrize("shape", [(1,), (1, 4, 2), (1, 1, 4, 2), (1, 4, 2, 1)])
@pytest.mark.parametrize("is_one_hot", [False, True])
def test_an_output_of_class_indices_takes_classes_and_masks(tmp_path, shape, is_one_hot):
    spec = SPEC.model_copy(update={"outputs": (Output(name="ids", shape=shape, kind="classes", ids=3),)})
    y = np.random.default_rng(0).integers(0, 3, (6, 4, 2) if shape[1:] else 6)
    examples = read(tmp_path, spec, x=X, y=np.eye(3)[y] if is_one_hot else y.astype(np.uint8))
    np.testing.assert_array_equal([truth for _, (truth,) in examples], y.reshape(6, -1), strict=True)
    with pytest.raises(EdgeproofError, match="has the class 3, and the output ids has 3"):
        read(tmp_path, spec, x=X, y=np.full_like(y, 3))


def test_a_split_has_each_class_on_both_sides_and_no_copy(tmp_path):
    x, y = np.arange(200.0) % 100, (np.arange(200) % 100 < 4).astype(int)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    split = open_dataset(tmp_path / "data.npz").split(50, seed=0)
    first, rest = split.distinct, split.rest
    assert sum(first.strata()) == 2 and 0 < sum(rest.strata()) <= 6
    assert not set(x[first.rows]) & set(x[rest.rows])


def test_memory_does_not_grow_with_the_samples(tmp_path):
    spec = ModelSpec(inputs=(ArrayInput(name="x", shape=(1, 10_000)),), outputs=(WORDS,))

    def peak(count):
        np.savez_compressed(tmp_path / "x.npz", x=np.zeros((count, 10_000), np.float32))
        tracemalloc.start()
        assert len(open_dataset(tmp_path / "x.npz").decoded(spec, tmp_path / "spool")) == count
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(1200) < 1.2 * peak(300)
