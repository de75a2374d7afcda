import csv
import json
from pathlib import Path

import pytest
from hypothesis import given, strategies

from edgeproof.export.pipeline import build
from edgeproof.graph.flatbuffer import read_graph
from edgeproof.runtime_bench.latency import EstimateError, Interval
from edgeproof.runtime_bench.targets import Pace, TargetOptions, open_target
from edgeproof.study.claims import counting, experiments, training
from edgeproof.study.claims.claim import Catalog, Claim, headline
from edgeproof.study.claims.nets import source_of
from edgeproof.study.claims.study import timing_job
from edgeproof.study.findings import Findings
from edgeproof.support.errors import EdgeproofError
from tests.colours import write_photos

OWN = """
[[claim]]
says = "Four times the MACs take longer"
source = "Mine"
paper = 2.0
of = "shuffled channels=96 inner=96 groups=2 size=48 repeats=2"
over = "shuffled channels=96 inner=96 groups=2 size=24 repeats=2"

[[claim]]
says = "1x1 layers take a share"
source = "Mine"
paper = 0.01
precision = "int8"
quantity = "1x1 share"
of = "shuffled channels=96 inner=96 groups=2 size=24 repeats=2"

[[claim]]
says = "int8 is 40 times smaller"
source = "Mine"
paper = 40
quantity = "int8 size"
of = "shuffled channels=96 inner=96 groups=2 size=24 repeats=2"

[[claim]]
says = "It is accurate"
source = "Mine"
paper = 3
quantity = "accuracy"
of = "vgg16"
"""


def claim(paper, **fields):
    return Claim(says="", source="", paper=paper, **{"of": "a", "over": "b"} | fields)


@pytest.mark.parametrize(
    ("paper", "bound", "low", "high", "counted", "verdict"),
    [
        (10, "at least", 8.1, 30, 10, "holds"),
        (10, "at least", 7.9, 8.1, 10, "inconclusive"),
        (10, "at least", 5, 7.9, 10, "holds in MACs but not in time"),
        (10, "at least", 5, 7.9, 7, "does not hold here"),
        (1.2, "at least", 1.0, 1.05, 1, "does not hold here"),  # within 80%, but under half of the gain
        (1.2, "at least", 1.1, 1.15, 1, "holds"),
        (2.6, "about", 3.3, 3.6, 3.7, "does not hold here"),
        (1, "about", 0.9, 1.3, 1, "inconclusive"),
        (4, "exactly", 3.9, 3.9, None, "does not hold here"),
    ],
)
def test_the_rule(paper, bound, low, high, counted, verdict):
    assert claim(paper, bound=bound).verdict(Interval(value=low, low=low, high=high), counted) == verdict


@pytest.mark.parametrize(
    ("share", "counted", "verdict"),
    [(0.94, 0.95, "holds"), (0.8, 0.95, "holds in MACs but not in time"), (0.8, 0.9, "does not hold here")],
)
def test_a_share_is_judged_against_the_rest(share, counted, verdict):
    assert claim(0.95, quantity="1x1 share", over=None).verdict(Interval.exactly(share), counted) == verdict


@given(*[strategies.floats(0.5, 20)] * 3, strategies.sampled_from(["at least", "about", "exactly"]))
def test_a_wider_interval_never_turns_a_verdict_round(paper, value, width, bound):
    narrow = claim(paper, bound=bound).verdict(Interval.exactly(value))
    wide = claim(paper, bound=bound).verdict(Interval(value=value, low=value - width, high=value + width))
    assert wide in (narrow, "inconclusive") and narrow != "inconclusive"


@pytest.mark.parametrize(
    ("as_written", "best", "verdict"),
    [
        ("does not hold here", "holds", "holds in our best file but not as written"),
        ("holds in MACs but not in time", "inconclusive", "may hold in our best file but not as written"),
        ("holds", "does not hold here", "holds as written but not in our best file"),
        ("holds", "inconclusive", "holds"),
        ("inconclusive", "holds", "inconclusive"),
        ("does not hold here", "holds in MACs but not in time", "does not hold here"),
    ],
)
def test_the_headline_tells_where_our_best_file_disagrees(as_written, best, verdict):
    assert headline(as_written, best) == verdict


def test_an_estimate_decides_only_beyond_its_error():
    error, speed = EstimateError(mean=0.05, worst=0.2), claim(10)
    verdicts = [speed.verdict(speed.allowing_for(error, ratio)) for ratio in (7.2, 7.3, 8.8, 8.9)]
    assert verdicts == ["does not hold here", "inconclusive", "inconclusive", "holds"]
    share = claim(0.95, quantity="1x1 share", over=None)
    assert (share.allowing_for(error, 0.5).high, share.allowing_for(error, 1).low) == pytest.approx(
        (0.525, 1)
    )


@pytest.mark.parametrize(
    ("target", "accelerator", "profile"),
    [("sim:pi4", "cpu", "cpu"), ("gpu", "cpu", "gpu"), ("adb", "nnapi", "gpu"), ("ethos-u55", "cpu", "npu")],
)
def test_each_target_gets_its_own_profile_in_its_own_folder(target, accelerator, profile):
    with open_target(target, TargetOptions(accelerator=accelerator)) as opened:
        job = timing_job("mobilenet_v1", opened.built_for)
    assert job.options.profile.name == profile
    assert (job.folder == timing_job("mobilenet_v1").folder) == (profile == "cpu")


def test_every_net_of_the_papers_exists_under_a_name_of_its_own():
    catalog = Catalog.read()
    nets = {net for one in catalog.claims for net in one.nets}
    assert len({source_of(net).name for net in nets}) == len(nets)
    assert catalog.published_top1.keys() <= nets


def test_the_ablations_and_building_blocks_count_as_their_papers_do(tmp_path, no_child):
    blocks = [one for one in Catalog.read().claims if one.topic == "Building blocks"]
    ablations = {"mobilenet_v1 separable=false": 4866e6, "mobilenet_v1 shallow=true": 307e6}
    nets = counting.describe_all([*ablations, *(net for one in blocks for net in one.nets)], tmp_path)
    assert {net: nets[net].macs for net in ablations} == pytest.approx(ablations, rel=0.005)
    assert [counting.counted(one, nets) for one in blocks] == pytest.approx(
        [one.paper for one in blocks], rel=0.001
    )


def test_ones_own_claims_are_built_measured_judged_and_reported(tmp_path, command, no_child, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("edgeproof.study.claims.study.ROUNDS", 2)
    monkeypatch.setattr("edgeproof.study.claims.judging._PROFILES", 2)
    monkeypatch.setattr("edgeproof.runtime_bench.profiling.profiler._PACE", Pace(seconds=0))
    monkeypatch.setattr("edgeproof.study.jobs.build_here", lambda job: build(job.source, job.options))
    (tmp_path / "mine.toml").write_bytes(("\ufeff" + OWN.replace("\n", "\r\n")).encode())
    status, printed, _ = command(f"claims --claims {tmp_path}/mine.toml --out {tmp_path}/out --jobs 1")
    assert status == 0 and "Four times the MACs" in printed
    [device] = Findings.read(tmp_path / "out/findings.json").devices
    time, share, size, accuracy = device.findings
    assert (time.counted, len(time.cells), time.cells[0].as_written, len(device.files)) == (4, 8, True, 16)
    assert (time.cells[0].precision, share.cells[0].precision) == ("float32", "int8")  # which lead
    assert share.counted == pytest.approx(96 / (96 + 9))  # two grouped 1x1 layers and a depthwise one
    assert len(share.cells) == 8 and all(0 < cell.measured.value < 1 for cell in share.cells)
    assert (size.verdict, accuracy.verdict) == ("does not hold here", "not measurable here")
    assert len(list(csv.reader((tmp_path / "out/report.claims.csv").open()))) == 1 + 9 + 9 + 4 + 1
    assert len(time.best.files) == 2 and not any("as_written" in name for name in time.best.files)

    def highest_rank(pattern):
        graph = read_graph(next(tmp_path.glob(f"edgeproof/claims/*/{pattern}")).read_bytes())
        return max(len(op.output.shape) for op in graph.ops)

    assert (highest_rank("*.as_written.int8.tflite"), highest_rank("*2.int8.tflite")) == (5, 4)


@pytest.mark.peer
def test_a_simulated_board_judges_memory_and_a_core_alone_does_not(
    simulator, tmp_path, command, no_child, monkeypatch
):
    monkeypatch.setattr("edgeproof.study.jobs.build_here", lambda job: build(job.source, job.options))
    speed = OWN.split("\n\n")[0]
    (tmp_path / "mine.toml").write_text(f"{speed}\n{speed}\nturns_on_memory = true\n")
    status, printed, _ = command(
        f"claims --claims {tmp_path}/mine.toml --out {tmp_path} --format tflite "
        "--target sim:cortex-a76 --target sim:pi3"
    )
    assert status == 0 and "(simulated)" in printed
    core, board = Findings.read(tmp_path / "findings.json").devices
    assert [one.verdict for one in core.findings] == ["holds", "simulation cannot judge it"]
    ratios = [cell.measured for cell in core.findings[0].cells]
    assert len(ratios) == 4 and all(3 < one.low == one.high < 4.2 for one in ratios)

    judged = board.findings[1]
    assert judged.verdict == "holds" and judged.cells[0].measured.low < 0.9 * judged.cells[0].measured.high
    large, small = judged.traffic
    assert large.formula == pytest.approx(4 * small.formula, rel=0.05)
    assert 0.5 < large.measured / large.formula < 2 and large.measured > 3 * small.measured
    assert core.findings[1].traffic[0].measured is None and "MB past the last cache" in printed
    for report in ((tmp_path / name).read_text() for name in ("report.html", "report.md")):
        assert all(words in report for words in ("simulated ms", "MB past the last cache", "Our best"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("paper = 2.0", "paper = 2,0", "is not TOML.*line 5"),
        ("paper = 40", "", "claim 3 paper: Field required"),
        ("paper = 0.01", "paper = 95", "claim 2.*write 0.95 for 95%"),
        ("over = ", "# ", "claim 1.*needs a second net"),
        ('"1x1 share"', '"speed"', "claim 2 quantity"),
    ],
)
def test_a_faulty_claim_is_named(tmp_path, old, new, message):
    (tmp_path / "mine.toml").write_text(OWN.replace(old, new))
    with pytest.raises(EdgeproofError, match=message):
        Catalog.read(tmp_path / "mine.toml")


def test_the_experiments_run_and_tell_the_two_kinds_of_shortcut_apart(tmp_path, monkeypatch):
    for part in ("train", "test"):
        write_photos(tmp_path / part, count=3)
    plan = training.Experiments.on(tmp_path)
    small = "full channels=4 repeats=1 size=8"
    nets = {"plain20": 8, "plain56": 14, "resnet20": 8, "resnet56": 14}

    def shrunk(net):
        depth = nets.get(net.removesuffix("_cifar"))
        return source_of(f"{net} depth={depth} size=8" if depth else net if "depth" in net else small)

    monkeypatch.setattr(experiments, "source_of", shrunk)
    monkeypatch.setattr(experiments, "_MOBILE", experiments._DEPTH)
    *trained, responses, gradient = experiments.ExperimentRunner(
        plan.train, plan.test, tmp_path, depth=20
    ).run()
    assert [one.verdict for one in trained[:2]] == ["inconclusive"] * 2  # each pair is one net here
    assert [len(values) for values in responses.series.values()] == [7, 13, 7, 13]
    assert gradient.verdict == "holds"
    assert gradient.figures["pre-activation, by shortcuts"] == pytest.approx(1)
    assert gradient.figures["post-activation, by shortcuts"] < 0.8  # each ReLU on the way stops a part


def test_responses_differ_only_beyond_the_spread_among_layers():
    verdicts = [
        experiments._weaker((0.9, 1, 1.1), [x + step for x in (0.9, 1, 1.1)]) for step in (0.5, 0.05, -0.5)
    ]
    assert verdicts == ["holds", "inconclusive", "does not hold here"]


def test_stored_findings_of_format_1_open_whole():
    stored = Path(__file__).with_name("findings_format_1.json")
    assert Findings.read(stored).model_dump(mode="json", exclude_unset=True) == json.loads(stored.read_text())
