"""What both generations of `benchmark_model` print."""

import re
from dataclasses import dataclass

from edgeproof.runtime_bench.latency import Summary
from edgeproof.runtime_bench.placement import XNNPACK, Placement
from edgeproof.runtime_bench.profiling.op_profile import OpTime

_NUMBER = r"(\d+(?:\.\d+)?(?:e[+-]?\d+)?)"


class PrintoutError(ValueError):
    """The output does not hold a figure that can be trusted."""


@dataclass(frozen=True)
class Printout:
    text: str

    def check(self) -> None:
        if ignored := re.search(r"Unconsumed cmdline flags: *(.*)", self.text):
            raise PrintoutError(f"this benchmark_model ignores {ignored[1].strip()}")

    @property
    def summary(self) -> Summary:
        """The statistics of the warm-up come first. The closing lines prove that nothing was cut off."""
        classic = self._number(rf"Inference timings in us: .*Inference \(avg\): {_NUMBER}\s")
        new = re.search(rf"Inference \(avg\): +{_NUMBER} ms \((\d+) runs\)", self.text)
        before_end = re.split(r"Inference timings in us|BENCHMARK RESULTS", self.text)[0]
        lines = re.findall(r"\bcount=\d+.*", before_end)
        stats = {key: float(value) for key, value in re.findall(rf"(\w+)={_NUMBER}", "".join(lines[1:2]))}
        if stats.get("curr") and (classic or new):
            same = None if "avg" in stats else stats["curr"]  # one run, or "(all same)"
            p50, p95 = (stats.get(key, same) for key in ("median", "p95"))
            mean = stats.get("avg", stats["curr"])
            return Summary(
                count=int(stats["count"]), mean=mean / 1e3, p50=p50 and p50 / 1e3, p95=p95 and p95 / 1e3
            )
        if new and float(new[1]) and int(new[2]):
            return Summary(count=int(new[2]), mean=float(new[1]))
        raise PrintoutError("its output is cut off or holds no timings")

    @property
    def load_ms(self) -> float:
        if (microseconds := self._number(rf"timings in us: Init: {_NUMBER},")) is not None:
            return microseconds / 1e3
        if (ms := self._number(rf"Model initialization: +{_NUMBER} ms")) is not None:
            return ms
        raise PrintoutError("its output is cut off or holds no timings")

    @property
    def peak_memory_mb(self) -> float | None:
        mebibytes = self._number(rf"(?:via periodic monitoring|Peak memory): +{_NUMBER}\s")
        return mebibytes and mebibytes * 2**20 / 1e6

    @property
    def gpu_back_end(self) -> str | None:
        """The delegate tries OpenCL, and then OpenGL."""
        found = re.search(r"Initialized (Open[CG]L)-based API", self.text)
        return found[1] if found else None

    def placement(self, engine: str, ops: int) -> Placement | None:
        """How much `engine` took of the file's `ops`, or None if that is not told.

        XNNPACK picks up what an accelerator leaves, and prints the same lines for it.
        """

        def lines(pattern: str) -> list[re.Match[str]]:
            found = re.finditer(pattern, self.text)
            return [line for line in found if ("xnnpack" in line["who"].lower()) == (engine == XNNPACK)]

        counted = lines(
            r"Replacing (?P<taken>\d+) out of (?P<of>\d+) node\(s\) with delegate \((?P<who>.*?)\)"
        )
        verdicts = lines(
            r"applied (?P<who>\S+) delegate, .* will be (?:completely|partially .* w/ (?P<parts>\d+))"
        )
        parts = int(verdicts[0]["parts"] or 1) if verdicts else None
        if counted:
            return Placement(
                engine=engine, ops=int(counted[0]["of"]), delegated=int(counted[0]["taken"]), partitions=parts
            )
        if verdicts and not verdicts[0]["parts"]:
            return Placement(engine=engine, ops=ops, delegated=ops, partitions=1)
        if lines(r"Though (?P<who>\S+) delegate .* will not be executed"):
            return Placement(engine=engine, ops=ops, delegated=0, partitions=0)
        return None

    @property
    def op_times(self) -> list[OpTime]:
        """The last "Run Order" table: the one before is of the start-up. Columns differ between builds."""
        _, title, rest = self.text.rpartition(" Run Order ")
        table, end, _ = rest.partition("Top by")
        header, *rows = [
            [cell.strip() for cell in line.split("\t")] for line in table.splitlines() if "\t" in line
        ] or [[]]
        if not (title and end and {"[node type]", "[avg ms]", "[Name]"} <= {*header}):
            raise PrintoutError("its output holds no whole profile")
        ops = [dict(zip(header, row, strict=True)) for row in rows if len(row) == len(header)]
        return [
            OpTime(
                kind=op["[node type]"],
                name=op["[Name]"],
                ms=float(op["[avg ms]"]) * max(1.0, float(op.get("[times called]", 1))),
            )
            for op in ops
        ]

    def _number(self, pattern: str) -> float | None:
        found = re.search(pattern, self.text)
        return float(found[1]) if found else None
