"""Takes the place of a phone's benchmark programs: their flags and printouts, over the real Python runtimes.

`FakePhone` writes a launcher for each program. The file $PHONE/fault makes them misbehave.
"""

import os
import signal
import sys
import time
from pathlib import Path

PHONE = Path(os.environ.get("PHONE", ""))
TICK = 0.01  # seconds, of the clock by which onnxruntime_perf_test tells its CPU usage
BOTH = {"graph", "num_threads", "num_runs", "min_secs", "max_secs", "warmup_runs", "warmup_min_secs"}
BOTH |= {"use_gpu", "require_full_delegation", "report_peak_memory_footprint"}
KNOWN = {
    "classic": BOTH
    | {"use_xnnpack", "use_nnapi", "gpu_precision_loss_allowed", "enable_op_profiling", "output_filepath"}
    | {"nnapi_allow_fp16", "input_layer", "input_layer_shape", "input_layer_value_files"},
    "new": BOTH
    | {
        "use_cpu",
        "use_npu",
        "use_profiler",
        "gpu-precision",
        "dispatch_library_path",
        "compiler_plugin_library_path",
    },
}
PROFILE = """Profiling Info for Benchmark Initialization:
============================== Run Order ==============================
\t             [node type]\t  [first]\t [avg ms]\t     [%]\t  [cdf%]\t  [mem KB]\t[times called]\t[Name]
\t ModifyGraphWithDelegate\t 9.100\t 9.100\t100.000%\t100.000%\t 7000.000\t 1\tModifyGraphWithDelegate/0

============================== Top by Computation Time ==============================
Operator-wise Profiling Info for Regular Benchmark Runs:
============================== Run Order ==============================
\t             [node type]\t  [first]\t [avg ms]\t     [%]\t  [cdf%]\t  [mem KB]\t[times called]\t[Name]
\tConvolution (NHWC, QC8) IGEMM\t 0.800\t 0.750\t 75.000%\t 75.000%\t 0.000\t 1\tDelegate/Convolution:0
\t                 SOFTMAX\t    0.300\t    0.250\t 25.000%\t100.000%\t     0.000\t        1\t[probabilities]:4

============================== Top by Computation Time ==============================
"""


def misbehave():
    """Returns the fault, if it is one that shows in the output."""
    with (PHONE / "calls").open("a") as calls:
        print(sorted(os.sched_getaffinity(0)), *sys.argv[1:], file=calls)
    fault, _, when = (PHONE / "fault").read_text().partition(" at ")
    if when not in " ".join(sys.argv):
        return ""
    if fault == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if fault == "kill adbd":
        os.kill(int((PHONE / "adbd.pid").read_text()), signal.SIGKILL)
    if fault in ("hang", "kill adbd"):
        (PHONE / "hanging").touch()
        time.sleep(600)
    return fault


def time_runs(run, count, seconds):
    times, end = [], time.perf_counter() + seconds
    while len(times) < count or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start + 1e-3)
        time.sleep(1e-3)
    return times


def statistics(seconds):
    us = sorted(round(run * 1e6) for run in seconds)
    if len(us) < 2:
        return f"count={len(us)}" + "".join(f" curr={run}" for run in us)
    p5, median, p95 = (us[int(len(us) * share)] for share in (0.05, 0.5, 0.95))
    return (
        f"count={len(us)} first={us[0]} curr={us[-1]} min={us[0]} max={us[-1]} avg={sum(us) / len(us):g} "
        f"std=1 p5={p5} median={median} p95={p95}"
    )


def start_gpu(model, fault):
    """OpenCL if the phone has it, or else OpenGL, which has no shader for a transpose or a constant."""
    if fault != "no opencl":
        print("INFO: Initialized OpenCL-based API.")
        return
    print("ERROR: Can not open OpenCL library on this device\nERROR: Falling back to OpenGL")
    ops = model._get_ops_details()
    computed = {one["index"] for one in model.get_input_details()}.union(*(op["outputs"] for op in ops))
    for op in ops:
        has_constant = op["op_name"] == "CONCATENATION" and not computed.issuperset(op["inputs"])
        if has_constant or op["op_name"] == "TRANSPOSE":
            print(
                "ERROR: TfLiteGpuDelegate Init: No shader implementation for",
                "const" if has_constant else "transpose",
            )
            sys.exit("ERROR: Failed to apply GPU delegate.\nERROR: Benchmarking failed.")
    print("INFO: Initialized OpenGL-based API.")


def benchmark_model(generation):
    fault = misbehave()
    import numpy as np
    from ai_edge_litert.interpreter import Interpreter

    flags = dict(argument.removeprefix("--").split("=", 1) for argument in sys.argv[1:])
    known = KNOWN[generation] - ({"num_threads"} if fault == "old program" else set())
    if unknown := [f"--{flag}={value}" for flag, value in flags.items() if flag not in known]:
        print("WARN: Unconsumed cmdline flags:", *unknown)
    if flags.get("require_full_delegation") == "true" and flags.get("use_cpu") != "false":
        os.abort()
    if flags.get("require_full_delegation") == "true" and fault == "partial":
        sys.exit("ERROR: Some ops are not accelerated. Add kLiteRtHwAcceleratorCpu.")
    model = Interpreter(flags["graph"], num_threads=int(flags["num_threads"]))
    model.allocate_tensors()
    if "input_layer_value_files" in flags:
        paths = dict(pair.split(":") for pair in flags["input_layer_value_files"].split(","))
        names, shapes = flags["input_layer"].split(","), flags["input_layer_shape"].split(":")
        for given, name, shape in zip(model.get_input_details(), names, shapes, strict=True):
            tensor = np.fromfile(paths[name], given["dtype"]).reshape([*map(int, shape.split(","))])
            model.set_tensor(given["index"], tensor)

    replacing = "VERBOSE: Replacing {} out of 5 node(s) with delegate ({}) node, yielding 3 partitions."
    if flags.get("use_gpu") == "true" and fault != "no gpu":
        print(replacing.format(4 if fault == "partial" else 5, "TfLiteGpuDelegateV2"))
        if generation == "classic":
            start_gpu(model, fault)
    if flags.get("use_nnapi") == "true":
        print(replacing.format(5, "TfLiteNnapiDelegate"))
    print(replacing.format(3, "TfLiteXNNPackDelegate"))
    warm_up = time_runs(model.invoke, int(flags.get("warmup_runs", 1)), 0)
    runs = time_runs(model.invoke, int(flags["num_runs"]), float(flags["min_secs"]))
    print(f"INFO: {statistics(warm_up)}\n\nINFO: {statistics(runs)}\n")
    if "output_filepath" in flags:
        output = b"".join(model.get_tensor(one["index"]).tobytes() for one in model.get_output_details())
        Path(flags["output_filepath"]).write_bytes(output[:-1] if fault == "cut off" else output)
    if fault == "cut off":
        return
    mean = sum(runs) / len(runs)
    if generation == "classic":
        print(
            "INFO: Inference timings in us: Init: 2500, First inference: 9, Warmup (avg): 9, "
            f"Inference (avg): {mean * 1e6:g}"
        )
        print("INFO: Overall peak memory footprint (MB) via periodic monitoring: 10")
    else:
        for line in (
            "\n========== BENCHMARK RESULTS ==========",
            "Model initialization: 2.50 ms",
            f"Inference (avg):      {mean * 1e3:.2f} ms ({len(runs)} runs)",
            "Peak memory:          10.00 MB",
        ):
            print("INFO: [benchmark_litert_model.h:90]", line)
    if "true" in (flags.get("enable_op_profiling"), flags.get("use_profiler")):
        print(PROFILE)


def perf_test():
    import getopt

    fault = misbehave()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import numpy as np
    import onnxruntime

    pairs, (path, result_file) = getopt.getopt(sys.argv[1:], "Im:r:x:o:e:i:C:u:p:")
    flags, options = dict(pairs), onnxruntime.SessionOptions()
    if fault == "partial" and "session.disable_cpu_ep_fallback|1" in flags.get("-C", ""):
        sys.exit("This session contains graph nodes that are assigned to the default CPU EP.")
    options.intra_op_num_threads = int(flags["-x"])
    options.optimized_model_filepath = flags.get("-u", "")
    options.enable_profiling, options.profile_file_prefix = "-p" in flags, flags.get("-p", "")
    session = onnxruntime.InferenceSession(path, options)
    feed = {
        given.name: np.zeros(given.shape, np.uint8 if "uint8" in given.type else np.float32)
        for given in session.get_inputs()
    }
    runs = time_runs(lambda: session.run(None, feed), int(flags["-r"]), 0)
    session.end_profiling()
    print("Session creation time cost: 0.0025 s\nPeak working set size: 10000000 bytes")
    usage = 99 if sum(runs) > TICK else -1
    with Path(result_file).open("a") as file:
        for index, seconds in enumerate(runs[:-1] if fault == "cut off" else runs):
            print(f"model,{seconds:g},10000000,{usage},{index}", file=file)
