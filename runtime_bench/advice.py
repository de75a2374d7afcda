"""What a reader should know before trusting a run's figures. Each remark names its fix."""

from collections.abc import Iterator

from edgeproof.runtime_bench.bench import SINGLE_STREAM
from edgeproof.runtime_bench.latency import stolen_share
from edgeproof.runtime_bench.placement import PROFILE_FOR, Placement, tally
from edgeproof.runtime_bench.profiling.op_profile import why_int8_is_slower
from edgeproof.runtime_bench.results import Measurement, Run

_TOLERANCE = 0.05
_HOT_CELSIUS = 80


def remarks_on(run: Run, mlperf: bool = False) -> Iterator[str]:
    for one in run.measurements:
        if one.placement and one.placement.fell_back:
            yield _on_fallback(one.file.name, one.placement)
    if held_back := next(filter(_has_too_old_a_runtime, run.measurements), None):
        yield (
            f"{held_back.runtime} is an old runtime, which leaves int8 layers undelegated, and so several "
            f"times slower than in LiteRT. {held_back.upgrade}"
        )
    if not run.machine.has_times:
        yield f"This target is {run.machine.emulation}: its outputs count, but times need real hardware."
        return
    if run.machine.caveat:
        yield run.machine.caveat
    yield from _on_conditions(run)
    for one in run.measurements:
        yield from _on_single_stream(one) if mlperf else ()
        yield from () if _has_too_old_a_runtime(one) else _on_slow_int8(one, run)


def _has_too_old_a_runtime(one: Measurement) -> bool:
    return bool(one.upgrade and one.placement and one.placement.integer_layers_outside)


def _on_fallback(name: str, placement: Placement) -> str:
    which = f" ({tally(placement.outside)})" if placement.outside else ""
    remark = f"{name} ran partly on the CPU{which}: it has no {placement.engine} figure."
    if placement.engine != "TensorRT" and any("uantizeLinear" in op.kind for op in placement.outside):
        return f"{remark} On a GPU, an int8 .onnx needs --for gpu and --target gpu:tensorrt."
    profile = PROFILE_FOR.get(placement.engine)
    return f"{remark} Build it with --for {profile}." if profile else remark


def _on_conditions(run: Run) -> Iterator[str]:
    states = [run.before, *filter(None, [run.after])]
    stolen = stolen_share([taken for one in run.measurements for taken in one.rounds])
    if stolen > _TOLERANCE:
        yield f"Other programs took {stolen:.0%} of the timed runs. Close them and measure again."
    latencies = [one.latency for one in run.measurements if one.latency]
    if any(one.interval and one.interval[1] > one.typical * (1 + _TOLERANCE) for one in latencies):
        yield f"A median is uncertain by more than {_TOLERANCE:.0%}. Raise --rounds, or close other programs."
    if run.machine.system == "Linux" and run.before.governor not in (None, "performance"):
        yield f"The CPU governor is {run.before.governor}. For steady clocks, set it to performance."
    if run.before.on_battery:
        yield "The machine runs on its battery, which may lower its clocks. Plug it in."
    if any(state.thermal_status or (state.celsius or 0) >= _HOT_CELSIUS for state in states):
        yield "The device got hot enough to slow down. Cool it and measure again."
    if any(one.threads > run.machine.cores > 0 for one in run.measurements):
        yield f"There are more threads than the {run.machine.cores} cores. Lower --threads."


def _on_single_stream(one: Measurement) -> Iterator[str]:
    if one.latency and one.latency.runs < SINGLE_STREAM.turns:
        yield f"{one.file.name} is not valid: only {one.latency.runs} of {SINGLE_STREAM.turns} queries."
    if one.latency and one.latency.p90 is None:
        yield f"The phone's program reports no p90 for {one.file.name}. Its p95 is an upper bound."


def _on_slow_int8(one: Measurement, run: Run) -> Iterator[str]:
    name = one.file.name.replace(".int8.", ".float32.")
    twin = next((o for o in run.measurements if (o.file.name, o.threads) == (name, one.threads)), None)
    if (
        twin
        and one.latency
        and twin.latency
        and one.latency.typical > twin.latency.typical * (1 + _TOLERANCE)
    ):
        reason = (
            f", because {why_int8_is_slower(one.profile, twin.profile)}."
            if one.profile and twin.profile
            else ""
        )
        yield f"{one.file.name} is slower than float32 here{reason or '. --profile shows why.'}"
