"""`--target ethos-u55` and `ethos-u85`: what Vela makes of a file. Nothing runs."""

from collections.abc import Iterable, Iterator, Sequence

from edgeproof.data.samples import Sample
from edgeproof.graph.flatbuffer import has_arena_plan, read_graph
from edgeproof.runtime_bench.footprint import Footprint
from edgeproof.runtime_bench.latency import Round
from edgeproof.runtime_bench.machine import Machine, State
from edgeproof.runtime_bench.model import Model, Outputs
from edgeproof.runtime_bench.placement import OpName, Placement
from edgeproof.runtime_bench.profiling.op_profile import Arithmetic, OpTime
from edgeproof.runtime_bench.targets.base import Case, NoOutputsError, Pace, Survey, Target, TargetOptions
from edgeproof.runtime_bench.targets.vela import Report, compile_for, npu_named, vela_version
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.progress import note

ENGINE = "Ethos-U"


class EthosTarget(Target):
    runs_files = False
    built_for = "npu"

    def __init__(self, name: str, options: TargetOptions) -> None:
        super().__init__(name, options)
        self.npu = npu_named(name)
        self._reports: dict[str, Report] = {}  # by the file's hash

    def check_threads(self, threads: int) -> None:
        if threads != 1:
            raise EdgeproofError(f"{self.name} has no threads. Leave --threads out.")

    def machine(self) -> Machine:
        vela_version()
        return Machine(
            system="none",
            arch="Ethos-U",
            cpu=self.npu.system,
            cores=1,
            accelerator=self.npu.name,
            emulation="estimated",
            ghz=self.npu.ghz,
        )

    def state(self) -> State:
        return State()

    def refusal(self, model: Model) -> str | None:
        fix = "Use the int8 .tflite of a build with --for npu."
        if model.artifact.format != "tflite":
            return f"Vela takes no .onnx file. {fix}"
        card = model.artifact.card
        try:
            is_float = card is not None and card.precision != "int8"
            if is_float or not any(layer.macs for layer in self._report(model).layers):
                return f"{self.name} takes no layer of {model.name}. {fix}"
        except EdgeproofError as error:
            return str(error)
        return None

    def survey(self, case: Case) -> Survey:
        fastest = self._report(case.model)
        smallest = compile_for(self.npu, case.model.artifact.path, "Size", self.options.timeout)
        ops = len(fastest.on_npu) + len(fastest.on_cpu)
        return Survey(
            runtime=f"Vela {vela_version()}",
            load_ms=None,
            peak_memory_mb=None,
            placement=Placement(
                engine=ENGINE,
                ops=ops,
                delegated=len(fastest.on_npu),
                outside=_with_kinds(fastest.on_cpu, case.model),
            ),
            cycles=fastest.cycles,
            footprint=Footprint(
                sram_bytes=fastest.sram_bytes,
                least_sram_bytes=smallest.sram_bytes,
                flash_bytes=fastest.flash_bytes,
            ),
        )

    def round(self, cases: Sequence[Case], pace: Pace, seed: int) -> list[Round]:
        estimates = (max(self._report(case.model).cycles, 1) for case in cases)
        return [Round(ms=(self._ms(cycles),), cycles=cycles) for cycles in estimates]

    def outputs(self, models: Sequence[Model], samples: Iterable[Sample]) -> Iterator[tuple[Outputs, ...]]:
        raise NoOutputsError(f"{self.name} runs no file. For outputs and accuracy, use --target micro.")

    def peak_gmacs(self) -> dict[Arithmetic, float]:
        return {"int8": self.npu.macs * self.npu.ghz}

    def trace(self, case: Case) -> list[OpTime]:
        return [
            OpTime(**dict(op), ms=self._ms(cycles), cycles=cycles, macs=macs, arithmetic="int8")
            for op, cycles, macs in self._report(case.model).layers
        ]

    def _ms(self, cycles: int) -> float:
        return cycles / self.npu.ghz / 1e6

    def _report(self, model: Model) -> Report:
        artifact = model.artifact
        if artifact.sha256 not in self._reports:
            if artifact.format != "tflite":
                raise EdgeproofError(str(self.refusal(model)))
            self._reports[artifact.sha256] = compile_for(
                self.npu, artifact.path, "Performance", self.options.timeout
            )
            if has_arena_plan(artifact.path.read_bytes()):
                note(
                    f"{model.name} plans its own arena, so TFLite Micro cannot load what Vela makes of it. "
                    "For an Ethos-U, build it with --for npu: Vela does its own tiling."
                )
        return self._reports[artifact.sha256]


def _with_kinds(ops: tuple[OpName, ...], model: Model) -> tuple[OpName, ...]:
    """Vela calls all that it leaves to the CPU "Passthrough", but keeps the name of each one's output."""
    try:
        kinds = {op.output.name: op.kind for op in read_graph(model.artifact.path.read_bytes()).ops}
    except EdgeproofError:  # a custom op, or a loop
        return ops
    return tuple(OpName(kind=kinds.get(op.name, op.kind), name=op.name) for op in ops)
