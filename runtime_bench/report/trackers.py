"""The new files' figures, for services that track them over time."""

import json

from edgeproof.runtime_bench.compare.comparison import Comparison

_NS_PER_MS = 1e6


def github_benchmark_of(comparison: Comparison) -> str:
    """For github-action-benchmark's customSmallerIsBetter, so accuracy goes in as an error rate."""
    entries: list[dict[str, object]] = []
    for name, change in comparison.named():
        if not (new := change.new):
            continue
        if (cost := new.cost) and cost.exact:
            counted = {"name": f"{name} {cost.unit}", "unit": cost.unit, "value": cost.value}
            entries.append({**counted, "extra": change.measured_on})
        elif latency := new.device_latency:
            low, high = latency.interval or (None, None)
            spread = {"range": f"± {(high - low) / 2:.3g}"} if low and high else {}
            entry = {"name": f"{name} latency", "unit": "ms", "value": latency.typical}
            entries.append({**entry, **spread, "extra": str(change.machine)})
        entries.append({"name": f"{name} size", "unit": "bytes", "value": new.file.size})
        for title, size in new.footprint.figures().items() if new.footprint else ():
            entries.append({"name": f"{name} {title}", "unit": "bytes", "value": size})
        if new.accuracy:
            entries.append(
                {"name": f"{name} top-1 error", "unit": "%", "value": 100 - new.accuracy.top1.value}
            )
        for score in new.scores:
            value, unit = (
                (100 - score.figure.value, "%") if score.is_percentage else (score.figure.value, "RMS")
            )
            loss = f"{score.task} error" if score.is_percentage else "error"
            entries.append({"name": f"{name} {score.output} {loss}", "unit": unit, "value": value})
    return _to_json(entries)


def bencher_of(comparison: Comparison) -> str:
    """Version 0 of the Bencher Metric Format, whose built-in latency is in nanoseconds."""
    benchmarks = {}
    for name, change in comparison.named():
        if not (new := change.new):
            continue
        benchmarks[name] = measures = {"file-size": _metric(new.file.size)}
        if (cost := new.cost) and cost.exact:
            measures[cost.unit] = _metric(cost.value)
        elif latency := new.device_latency:
            measures["latency"] = _metric(
                *(ms * _NS_PER_MS for ms in (latency.typical, *(latency.interval or ())))
            )
        for title, size in new.footprint.figures().items() if new.footprint else ():
            measures[title] = _metric(size)
        if new.accuracy:
            measures["top-1"] = _metric(
                new.accuracy.top1.value, new.accuracy.top1.low, new.accuracy.top1.high
            )
        for score in new.scores:
            figure = score.figure
            measures[f"{score.output} {score.task}"] = _metric(figure.value, figure.low, figure.high)
    return _to_json(benchmarks)


def _metric(*figures: float) -> dict[str, float]:
    return dict(zip(("value", "lower_value", "upper_value"), figures, strict=False))


def _to_json(content: object) -> str:
    # As an escape, a "<" cannot end the script element of a page that embeds this.
    return json.dumps(content, indent=2).replace("<", r"\u003c") + "\n"
