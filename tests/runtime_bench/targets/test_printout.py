import pytest

from edgeproof.runtime_bench.targets.android.printout import Printout, PrintoutError

WARM_UP = "INFO: count=9 first=9 curr=9 min=9 max=99 avg=9 std=9\n"
CLASSIC_END = (
    "INFO: Inference timings in us: Init: 1, First inference: 9, Warmup (avg): 9, Inference (avg): 2500\n"
)
NEW_END = "INFO: [x.h:1] === BENCHMARK RESULTS ===\nINFO: [x.h:2] Inference (avg):      2.50 ms (50 runs)\n"
STATISTICS = "count=50 first=1 curr=2 min=1 max=9 avg=2500 std=3 p5=1 median=2400 p95=3000\n"


@pytest.mark.parametrize(
    ("text", "figures"),
    [
        (WARM_UP + STATISTICS + CLASSIC_END, (50, 2.5, 2.4, 3)),
        (
            WARM_UP + "count=50 first=1 curr=2 min=1 max=9 avg=1.2e+06 std=3\n" + CLASSIC_END,
            (50, 1200, None, None),
        ),
        (WARM_UP + "count=1 curr=2500\n" + CLASSIC_END, (1, 2.5, 2.5, 2.5)),
        (WARM_UP + "count=7 curr=2500(all same)\n" + CLASSIC_END, (7, 2.5, 2.5, 2.5)),
        (NEW_END, (50, 2.5, None, None)),
    ],
)
def test_reads_every_form_of_the_statistics(text, figures):
    assert tuple(dict(Printout(text).summary).values()) == figures


@pytest.mark.parametrize("end", [CLASSIC_END, NEW_END])
def test_output_that_is_cut_off_anywhere_gives_no_number(end):
    text = WARM_UP + STATISTICS + end
    for length in range(len(text) - 1):
        with pytest.raises(PrintoutError):
            _ = Printout(text[:length]).summary


@pytest.mark.parametrize(
    ("line", "share"),
    [
        (
            "Explicitly applied GPU delegate, and the model graph will be completely executed",
            1,
        ),
        (
            "Though GPU delegate is explicitly applied, the model graph will not be executed",
            0,
        ),
        ("Replacing 5 out of 20 node(s) with delegate (TfLiteGpuDelegateV2) node", 0.25),
        ("Replacing 20 out of 20 node(s) with delegate (TfLiteXNNPackDelegate) node", None),
    ],
)
def test_xnnpacks_share_is_never_the_gpus(line, share):
    placement = Printout(line).placement("GPU", ops=20)
    assert (placement and placement.share) == share
