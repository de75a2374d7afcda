"""The one file that runs on a target. It needs only Python 3.9 or newer, numpy and a runtime.

A request is a line of JSON on stdin, followed by `size` bytes. A reply has the same form, behind MARK.
The host does all the interpreting; this file only loads, runs and reads the clock.
"""

from __future__ import annotations

import faulthandler
import glob
import importlib
import json
import os
import platform
import random
import sys
import tempfile
import time
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

MARK = b"@edgeproof "  # sets replies apart from whatever a login script prints
ORT_GPUS = ("CUDA", "CoreML", "Dml", "WebGpu", "Tensorrt")  # in order of preference


class LiteRT:
    def __init__(self, path: str, threads: int, example: Any, **_: Any) -> None:
        package = importlib.import_module("ai_edge_litert")
        interpreter = importlib.import_module("ai_edge_litert.interpreter")
        self.runtime = f"LiteRT {package.__version__}"
        self.started = time.perf_counter()
        self.interpreter = interpreter.Interpreter(path, num_threads=threads)
        given = self.interpreter.get_input_details()[0]
        self.input, self.output = given["index"], self.interpreter.get_output_details()[0]["index"]
        if tuple(given["shape"]) != example.shape:
            self.interpreter.resize_tensor_input(self.input, example.shape)
        self.interpreter.allocate_tensors()
        self.invoke = self.interpreter.invoke

    def run(self, tensor: Any) -> Any:
        self.interpreter.set_tensor(self.input, tensor)
        self.invoke()
        return self.interpreter.get_tensor(self.output)

    def plan(self) -> dict[str, Any]:
        """The file's own ops, then one DELEGATE op for each partition."""
        ops = [
            [op["op_name"], op["inputs"].tolist(), op["outputs"].tolist()]
            for op in self.interpreter._get_ops_details()
        ]
        tensors = {
            t["index"]: [t["name"], t["dtype"].__name__] for t in self.interpreter.get_tensor_details()
        }
        return {"input": self.input, "ops": ops, "tensors": tensors}


class OnnxRuntime:
    def __init__(self, path: str, threads: int, example: Any, trace: bool, **_: Any) -> None:
        import onnxruntime

        self.runtime = f"ONNX Runtime {onnxruntime.__version__}"
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        if trace:
            self.scratch = tempfile.TemporaryDirectory(prefix="edgeproof-")
            self.optimized = Path(self.scratch.name, "optimized.onnx")
            options.optimized_model_filepath = str(self.optimized)
            options.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "weights"
            )
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(self.scratch.name, "profile"))
        self.started = time.perf_counter()
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.input, self.outputs = self.session.get_inputs()[0].name, [self.session.get_outputs()[0].name]
        self.feed = {self.input: example}

    def invoke(self) -> Any:
        return self.session.run(self.outputs, self.feed)

    def run(self, tensor: Any) -> Any:
        self.feed = {self.input: tensor}
        return self.invoke()[0]

    def plan(self) -> dict[str, Any]:
        """The graph after optimization, without its weights, and each node's time in each run so far."""
        events = json.loads(Path(self.session.end_profiling()).read_bytes())
        nodes: dict[str, dict[str, Any]] = {}
        for event in events:
            if event["name"].endswith("_kernel_time"):
                nodes.setdefault(event["name"], {**event["args"], "us": []})["us"].append(event["dur"])
        return {"nodes": nodes, "payload": self.optimized.read_bytes()}


ENGINES = {("tflite", "cpu"): LiteRT, ("onnx", "cpu"): OnnxRuntime}


class Worker:
    """Each public method is a request."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.engines: list[Any] = []
        self.examples: list[Any] = []
        self.cleanup = cleanup
        self.folder = ""

    def describe(self, patterns: list[str]) -> dict[str, Any]:
        files = {}
        for name in sorted(name for pattern in patterns for name in glob.glob(pattern)):  # noqa: PTH207
            with suppress(OSError, ValueError):
                files[name] = Path(name).read_text(encoding="utf-8")
        program = os.path.realpath("/proc/thread-self/exe")  # an emulator fakes /proc/self/exe, but not this
        return {"system": platform.system(), "arch": platform.machine(), "program": program, "files": files}

    def store(self, name: str, payload: bytes) -> dict[str, Any]:
        """Append to a file that lasts as long as this worker does."""
        if not self.folder:
            self.folder = self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="edgeproof-"))
        with Path(self.folder, name).open("ab") as file:
            file.write(payload)
        return {"path": file.name}

    def load(
        self, format: str, device: str, shape: list[int], dtype: str, payload: bytes, **options: Any
    ) -> Any:
        import numpy as np

        example = np.frombuffer(payload, dtype).reshape(shape)
        engine = ENGINES[format, device](example=example, **options)
        loaded = time.perf_counter()
        engine.run(example)
        self.engines.append(engine)
        self.examples.append(example)
        return {
            "runtime": engine.runtime,
            "load_ms": (loaded - engine.started) * 1e3,
            "first_ms": (time.perf_counter() - loaded) * 1e3,
            "peak_bytes": peak_memory(),
        }

    def plan(self) -> Any:
        return self.engines[-1].plan()

    def run(self, payload: bytes) -> dict[str, Any]:
        import numpy as np

        example = self.examples[-1]
        output = self.engines[-1].run(np.frombuffer(payload, example.dtype).reshape(example.shape))
        return {"shape": output.shape, "dtype": output.dtype.name, "payload": output.tobytes()}

    def warm(self, seconds: float) -> dict[str, Any]:
        return {"ms": [repeat(engine.invoke, seconds) for engine in self.engines]}

    def interleave(
        self, bursts: list[int], settle: float | None, turns: list[int], seconds: list[float], seed: int
    ) -> dict[str, Any]:
        """In each turn every model, in random order, settles in and then runs its burst against the clock.

        Turns go on until the least of both `turns` and `seconds` is reached, or the most of either.
        """
        wall: list[list[int]] = [[] for _ in bursts]
        cpu: list[list[int]] = [[] for _ in bursts]
        order, shuffle = list(range(len(bursts))), random.Random(seed).shuffle
        clock, cpu_clock = time.perf_counter_ns, time.process_time_ns
        began = time.perf_counter()
        for turn in range(1, turns[1] + 1):
            shuffle(order)
            for index in order:
                invoke = self.engines[index].invoke
                if settle is not None:
                    repeat(invoke, settle)
                for _ in range(bursts[index]):
                    cpu_start, start = cpu_clock(), clock()
                    invoke()
                    end, cpu_end = clock(), cpu_clock()
                    wall[index].append(end - start)
                    cpu[index].append(cpu_end - cpu_start)
            spent = time.perf_counter() - began
            if spent >= seconds[1] or (turn >= turns[0] and spent >= seconds[0]):
                break
        ticks_finely = cpu_clock() < cpu_clock() < cpu_clock()  # not on Windows, nor in some sandboxes
        return {"ns": wall, "cpu_ns": cpu if ticks_finely else [[] for _ in bursts]}


def repeat(invoke: Any, seconds: float) -> float:
    """Run for `seconds`, and at least once. Returns the best time in ms."""
    best, end = float("inf"), time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        invoke()
        best = min(best, time.perf_counter() - start)
        if time.perf_counter() >= end:
            return best * 1e3


def peak_memory() -> int | None:
    if sys.platform == "linux":  # its getrusage counts the parent's memory too
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def main() -> None:
    os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # native code prints where it likes
    with ExitStack() as cleanup:
        worker = Worker(cleanup)
        for line in requests:
            request = json.loads(line)
            if size := request.pop("size"):
                request["payload"] = requests.read(size)
            # Ends this process even when it is stuck in native code and the host is gone.
            faulthandler.dump_traceback_later(request.pop("limit"), exit=True)
            try:
                reply = getattr(worker, request.pop("do"))(**request)
            except Exception as error:
                traceback.print_exc()
                missing = error.name if isinstance(error, ModuleNotFoundError) else None
                reply = {"error": str(error) or type(error).__name__, "missing": missing}
            faulthandler.cancel_dump_traceback_later()
            payload = reply.pop("payload", b"")
            replies.write(MARK + json.dumps({**reply, "size": len(payload)}).encode() + b"\n" + payload)
            replies.flush()


if __name__ == "__main__":
    main()
