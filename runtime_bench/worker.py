"""The one file that runs on a target. It needs only Python 3.9 or newer, numpy and a runtime.

A request is a line of JSON on stdin, followed by `size` bytes. A reply has the same form, behind MARK.
The host does all the interpreting; this file only loads, runs and reads the clock.
"""

from __future__ import annotations

import faulthandler
import glob
import json
import math
import os
import platform
import random
import sys
import sysconfig
import tempfile
import time
import traceback
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

MARK = b"@edgeproof "  # sets replies apart from whatever a login script prints
OLDEST_TFLITE_RUNTIME = (2, 10)  # older ones load an int8 dense layer, and compute it wrong


def pack(tensors: Any) -> dict[str, Any]:
    """Arrays as the fields of a request or a reply."""
    return {
        "layout": [[tensor.shape, tensor.dtype.name] for tensor in tensors],
        "payload": b"".join(tensor.tobytes() for tensor in tensors),
    }


def unpack(layout: Any, payload: bytes) -> list[Any]:
    import numpy as np

    tensors, offset = [], 0
    for shape, dtype in layout:
        # The copy is aligned, which an odd number of bytes before it would prevent.
        tensors.append(np.frombuffer(payload, dtype, math.prod(shape), offset).reshape(shape).copy())
        offset += tensors[-1].nbytes
    return tensors


def best_litert(**options: Any) -> LiteRT:
    """Without LiteRT, the tflite-runtime that it replaced, which many boards have."""
    try:
        from ai_edge_litert import __version__, interpreter
    except ModuleNotFoundError:
        # Whether that one is missing too, lacks an op or was built for another numpy, LiteRT is the cure.
        with suppress(Exception):
            from tflite_runtime import __version__, interpreter

            if tuple(map(int, __version__.split(".")[:2])) >= OLDEST_TFLITE_RUNTIME:
                facts = {"runtime": f"tflite-runtime {__version__}", "missing": missing("ai_edge_litert")}
                return LiteRT(interpreter, facts, **options)
        raise
    return LiteRT(interpreter, {"runtime": f"LiteRT {__version__}"}, **options)


class LiteRT:
    def __init__(self, interpreter: Any, facts: Any, path: str, threads: int, example: Any, **_: Any) -> None:
        self.facts = facts
        self.started = time.perf_counter()
        self.model = interpreter.Interpreter(path, num_threads=threads)
        self.inputs = [given["index"] for given in self.model.get_input_details()]
        self.outputs = [result["index"] for result in self.model.get_output_details()]
        for place, given in enumerate(self.model.get_input_details()):
            if tuple(given["shape"]) != example[place].shape:
                self.model.resize_tensor_input(given["index"], example[place].shape)
        self.model.allocate_tensors()
        self.invoke = self.model.invoke

    def run(self, tensors: list[Any]) -> list[Any]:
        for place, index in enumerate(self.inputs):
            self.model.set_tensor(index, tensors[place])
        self.invoke()
        return [self.model.get_tensor(index) for index in self.outputs]

    def plan(self) -> dict[str, Any]:
        """The file's own ops, then one DELEGATE op for each partition."""
        ops = [
            [op["op_name"], op["inputs"].tolist(), op["outputs"].tolist()]
            for op in self.model._get_ops_details()
        ]
        tensors = {t["index"]: [t["name"], t["dtype"].__name__] for t in self.model.get_tensor_details()}
        return {"inputs": self.inputs, "ops": ops, "tensors": tensors}


class LiteRTGpu:
    def __init__(
        self, path: str, example: list[Any], half: bool, names: dict[str, list[str]], **_: Any
    ) -> None:
        from ai_edge_litert import __version__, compiled_model, options

        def compile_for(hardware: int) -> Any:
            chosen = options.Options(options.HardwareAccelerator(hardware))
            chosen.gpu_options.enforce_f32 = not half
            self.started = time.perf_counter()
            return compiled_model.CompiledModel.from_file(path, options=chosen)

        self.facts = {"runtime": f"LiteRT {__version__}", "whole": True}
        try:
            self.model = compile_for(options.HardwareAccelerator.GPU)
        except RuntimeError as error:
            if "not accelerated" not in str(error):
                raise
            self.model = compile_for(options.HardwareAccelerator.GPU | options.HardwareAccelerator.CPU)
            self.facts["whole"] = False
        self.inputs, self.outputs = self.model.create_input_buffers(0), self.model.create_output_buffers(0)
        # The buffers are in the order of the signature, and the host's tensors in that of the graph.
        signature = self.model.get_signature_by_index(0)
        self.feeds = reordered(self.inputs, signature["inputs"], names["inputs"])
        results = reordered(self.outputs, signature["outputs"], names["outputs"])
        self.results = [(buffer, buffer.get_tensor_details()) for buffer in results]
        self.invoke = partial(self.run, example)

    def run(self, tensors: list[Any]) -> list[Any]:
        for place, buffer in enumerate(self.feeds):
            buffer.write(tensors[place])
        self.model.run_by_index(0, self.inputs, self.outputs)  # only queues the work; reading waits for it
        return [
            buffer.read(math.prod(details["shape"]), details["dtype"]).reshape(details["shape"])
            for buffer, details in self.results
        ]


def reordered(buffers: list[Any], names: list[str], wanted: list[str]) -> list[Any]:
    """Where the names are others, the file has no signature, and so no second order."""
    return [buffers[names.index(name)] for name in wanted] if set(wanted) <= set(names) else buffers


class OnnxRuntime:
    def __init__(self, path: str, threads: int, example: Any, trace: bool, providers: Any = None, **_: Any):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.facts: dict[str, Any] = {"runtime": f"ONNX Runtime {onnxruntime.__version__}"}
        if trace:
            self.scratch = tempfile.TemporaryDirectory(prefix="edgeproof-")
            self.optimized = Path(self.scratch.name, "optimized.onnx")
            options.optimized_model_filepath = str(self.optimized)
            options.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "data"
            )
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(self.scratch.name, "profile"))
        chosen = self.on_gpu(onnxruntime, options, providers) if providers else ["CPUExecutionProvider"]
        self.started = time.perf_counter()
        self.session = onnxruntime.InferenceSession(path, options, providers=chosen, enable_fallback=0)
        if providers:
            parts = self.session.get_provider_graph_assignment_info()
            self.facts["nodes"] = [[p.ep_name, n.op_type, n.name] for p in parts for n in p.get_nodes()]
        self.inputs = [given.name for given in self.session.get_inputs()]
        self.outputs = [result.name for result in self.session.get_outputs()]
        self.invoke = partial(self.session.run, self.outputs, self.feed(example))

    def on_gpu(self, onnxruntime: Any, options: Any, providers: dict[str, Any]) -> Any:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if "CUDAExecutionProvider" in providers and hasattr(onnxruntime, "preload_dlls"):
            onnxruntime.preload_dlls()  # finds CUDA where pip put it
        if "TensorrtExecutionProvider" in providers:
            with suppress(ImportError):  # the system may have its own
                __import__("tensorrt")  # loads pip's libraries, which preload_dlls leaves out
            # Or ONNX Runtime would turn each bias into int32, which TensorRT does not read.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if "WebGpuExecutionProvider" not in providers:
            return list(providers.items())
        import onnxruntime_ep_webgpu as plugin

        os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"  # the host marks such a run
        if plugin.get_ep_name() not in onnxruntime.get_available_providers():
            onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
        device = next(d for d in onnxruntime.get_ep_devices() if d.ep_name == plugin.get_ep_name())
        self.facts["software"] = device.device.type.name == "CPU"
        options.add_provider_for_devices([device], {})
        return None

    def feed(self, tensors: list[Any]) -> dict[str, Any]:
        return {name: tensors[place] for place, name in enumerate(self.inputs)}

    def run(self, tensors: list[Any]) -> Any:
        return self.session.run(self.outputs, self.feed(tensors))

    def plan(self) -> dict[str, Any]:
        """The graph after optimization, without its weights, and the trace of all runs so far."""
        events = json.loads(Path(self.session.end_profiling()).read_bytes())
        return {"events": events, "payload": self.optimized.read_bytes()}


class Micro:
    def __init__(self, path: str, example: list[Any], arena: int, **_: Any) -> None:
        import tflite_micro

        self.facts = {"runtime": f"TensorFlow Lite Micro {tflite_micro.__version__}"}
        self.started = time.perf_counter()
        self.model = tflite_micro.runtime.Interpreter.from_file(path, arena_size=arena)
        self.model.print_allocations()
        graph = tflite_micro.runtime.schema_fb.Model.GetRootAs(Path(path).read_bytes()).Subgraphs(0)
        self.outputs = range(graph.OutputsLength())
        self.invoke = partial(self.run, example)  # a run overwrites its inputs

    def run(self, tensors: list[Any]) -> list[Any]:
        for place, tensor in enumerate(tensors):
            self.model.set_input(tensor, place)
        self.model.invoke()
        return [self.model.get_output(place) for place in self.outputs]


ENGINES: Any = {"litert": best_litert, "litert-gpu": LiteRTGpu, "micro": Micro, "onnxruntime": OnnxRuntime}


class Worker:
    """Each public method is a request."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.engines: list[Any] = []
        self.cleanup = cleanup
        self.folder = ""

    def describe(self, patterns: list[str]) -> dict[str, Any]:
        files = {}
        for name in sorted(name for pattern in patterns for name in glob.glob(pattern)):  # noqa: PTH207
            with suppress(OSError, ValueError):
                files[name] = Path(name).read_text(encoding="utf-8")
        program = os.path.realpath("/proc/thread-self/exe")  # an emulator fakes /proc/self/exe, but not this
        return {"system": platform.system(), "arch": platform.machine(), "program": program, "files": files}

    def providers(self) -> dict[str, Any]:
        import onnxruntime

        return {"names": onnxruntime.get_available_providers()}

    def store(self, name: str, payload: bytes) -> dict[str, Any]:
        """Append to a file that lasts as long as this worker does."""
        if not self.folder:
            self.folder = self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="edgeproof-"))
        with Path(self.folder, name).open("ab") as file:
            file.write(payload)
        return {"path": file.name}

    def load(self, kind: str, layout: Any, payload: bytes, **options: Any) -> Any:
        example = unpack(layout, payload)
        engine = ENGINES[kind](example=example, **options)
        loaded = time.perf_counter()
        outputs = engine.run(example)
        self.engines.append(engine)
        return {
            **engine.facts,
            "output_shapes": [output.shape for output in outputs],
            "load_ms": (loaded - engine.started) * 1e3,
            "first_ms": (time.perf_counter() - loaded) * 1e3,
            "peak_bytes": peak_memory(),
        }

    def plan(self) -> Any:
        return self.engines[-1].plan()

    def run(self, layout: Any, payload: bytes) -> dict[str, Any]:
        return pack(self.engines[-1].run(unpack(layout, payload)))

    def count(self, cold: bool) -> dict[str, Any]:
        """One run, between the system calls that start and stop the simulator's count."""
        if cold:
            os.getpgrp()  # empties the simulated caches
        os.getppid()
        self.engines[-1].invoke()
        os.getppid()
        return {}

    def unload(self) -> dict[str, Any]:
        self.engines.clear()
        return {}

    def warm(self, seconds: float, runs: int = 1) -> dict[str, Any]:
        return {"ms": [min(repeat(one.invoke, seconds) for _ in range(runs)) for one in self.engines]}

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


def missing(module: str) -> dict[str, Any]:
    """With what decides how this Python can get it. Debian's own lets pip install nothing (PEP 668)."""
    is_marked = Path(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED").exists()
    return {
        "module": module.partition(".")[0],
        "needs_venv": is_marked and sys.prefix == sys.base_prefix,
        "is_32_bit": sys.maxsize < 2**32,  # a Raspberry Pi's 32-bit system may have a 64-bit kernel
    }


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
                reply = {"error": str(error) or type(error).__name__}
                if isinstance(error, ModuleNotFoundError):
                    reply["missing"] = missing(str(error.name))
            faulthandler.cancel_dump_traceback_later()
            payload = reply.pop("payload", b"")
            replies.write(MARK + json.dumps({**reply, "size": len(payload)}).encode() + b"\n" + payload)
            replies.flush()


if __name__ == "__main__":
    main()
