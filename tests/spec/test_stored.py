"""Files that earlier releases stored open whole. No sample is ever written anew: see stored/make.py."""

import json
import shutil
import time
import zipfile
from pathlib import Path

import onnx
import pytest

import edgeproof
from edgeproof.export.shrink.checkpoint import Candidate, Checkpoint
from edgeproof.export.shrink.student import Student
from edgeproof.export.training.selection.run import RunState
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.models.trained import training_of
from edgeproof.runtime_bench.compare.comparison import Comparison
from edgeproof.runtime_bench.report.history import Entry
from edgeproof.runtime_bench.report.markdown import markdown_of
from edgeproof.runtime_bench.results import Results
from edgeproof.runtime_bench.targets.sim.counts import Count
from edgeproof.spec.artifact import Artifact
from edgeproof.spec.manifest import Manifest
from edgeproof.spec.tradeoff import Costs, Loss
from edgeproof.study.findings import Findings
from edgeproof.support.errors import EdgeproofError

TESTS = Path(__file__).parents[1]
STORED = TESTS / "spec/stored"


def figures(value, place=()):
    """Each value of a JSON document, by its place. The number of a format may rise."""
    if isinstance(value, dict):
        parts = [(key, part) for key, part in value.items() if key != "format" or isinstance(part, str)]
    elif isinstance(value, list):
        parts = [("length", len(value)), *enumerate(value)]
    else:
        return {place: value}
    return {at: figure for key, part in parts for at, figure in figures(part, (*place, key)).items()}


def assert_keeps(stored, opened):
    """`opened` may have more fields than the JSON text that it was read from."""
    before, after = figures(json.loads(stored)), figures(opened.model_dump(mode="json"))
    assert {place: after.get(place, "lost") for place in before} == before


def zipped(path, name):
    with zipfile.ZipFile(path) as archive:
        return archive.read(name)


@pytest.mark.parametrize(
    ("document", "name"),
    [
        (Manifest, "export/manifest_format_1.json"),
        (Manifest, "export/manifest_format_2.json"),
        (Manifest, "spec/stored/manifest-2-scores.json"),
        (Manifest, "spec/stored/manifest-2-mcu.json"),
        (Manifest, "spec/stored/manifest-2-shrunk.json"),
        (Manifest, "spec/stored/manifest-3-detector.json"),
        (Manifest, "spec/stored/manifest-3-selected.json"),
        (RunState, "spec/stored/selection-1.json"),
        (Results, "spec/stored/results-1-detector.json"),
        (Results, "runtime_bench/samples/results-1.json"),
        (Results, "spec/stored/results-1-scores.json"),
        (Results, "spec/stored/results-1-simulated.json"),
        (Count, "spec/stored/count-1.json"),
        (Comparison, "runtime_bench/samples/comparison-1.json"),
        (Comparison, "spec/stored/comparison-1-distances.json"),
        (Entry, "runtime_bench/samples/history-1.jsonl"),
        (Findings, "study/findings_format_1.json"),
        (Findings, "spec/stored/findings-1-shrunk.json"),
        (Findings, "spec/stored/findings-1-selected.json"),
    ],
)
def test_a_document_keeps_every_figure_when_it_is_read_and_written_again(document, name, tmp_path):
    opened = document.read(TESTS / name)
    assert_keeps((TESTS / name).read_text(), opened)
    opened.write(tmp_path / "again.json")
    assert document.read(tmp_path / "again.json").to_json() == opened.to_json()


def test_a_newer_format_says_so(tmp_path):
    newer = json.loads((STORED / "manifest-2-mcu.json").read_text())
    newer["format"] = Manifest.model_fields["format"].default + 1
    (tmp_path / "manifest.json").write_text(json.dumps(newer))
    with pytest.raises(EdgeproofError, match="Upgrade edgeproof"):
        Manifest.read(tmp_path / "manifest.json")


@pytest.mark.parametrize("name", ["card-2.tflite", "card-2-shrunk.tflite"])
def test_a_tflite_keeps_its_card(name):
    assert_keeps(zipped(STORED / name, "edgeproof.json"), Artifact.open(STORED / name).card)


def test_an_onnx_file_keeps_its_card():
    metadata = {entry.key: entry.value for entry in onnx.load(STORED / "card-2.onnx").metadata_props}
    assert_keeps(metadata["edgeproof.json"], Artifact.open(STORED / "card-2.onnx").card)


def test_a_trained_model_keeps_its_record():
    path = STORED / "trained-2.keras"
    training = training_of(path)
    assert_keeps(zipped(path, "edgeproof/training.json"), training)
    assert "100.0%" in "\n".join(training.summary())


def test_a_shrink_checkpoint_gives_back_its_candidate_and_its_time(tmp_path):
    folder = shutil.copytree(STORED / "journal-1", tmp_path / "journal")
    stored = json.loads((folder / "journal.json").read_text())
    first, pruned = stored["entries"]
    model = STORED / "card-2-shrunk.tflite"
    student = Student.of(read_graph(model.read_bytes()), Artifact.open(model).card.spec)
    original = Candidate(student, "original", Costs(**first["tried"]["costs"]), Loss())

    checkpoint = Checkpoint(folder, stored["key"], time.time(), original)
    [candidate] = checkpoint.candidates[1:]
    assert_keeps(json.dumps(pruned["tried"]), candidate.tried)
    assert_keeps(json.dumps(pruned["spec"]), candidate.student.spec)
    assert {str(hint.number): hint.channels.tolist() for hint in candidate.student.hints} == pruned["hints"]
    assert checkpoint.seconds >= stored["seconds"]


def test_stored_scores_and_distances_are_still_compared_and_reported():
    results = STORED / "results-1-scores.json"
    assert not edgeproof.compare(results, results).regressed
    report = markdown_of(Comparison.read(STORED / "comparison-1-distances.json"))
    assert "the error of brightness rose from 0.2923 to 0.4735" in report


def test_a_stored_map_is_still_a_pair_with_itself():
    score = Results.read(STORED / "results-1-detector.json").runs[0].measurements[0].mean_ap
    paired = score.against(score, risk=0.05)
    assert (paired.original, paired.least_loss) == (pytest.approx(score.figure.value), 0)


def test_results_of_no_detector_and_no_board_gain_no_field():
    written = Results.read(STORED / "results-1-scores.json").to_json()
    assert not any(field in written for field in ("memory_bytes", "estimate_error", "mean_ap"))
