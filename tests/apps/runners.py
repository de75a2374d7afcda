"""Each language's code, run as its users would, with nothing of edgeproof's in reach."""

import json
import os
import struct
import subprocess
import sysconfig
import threading
import venv
from base64 import b64decode
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import ExifTags, Image

from edgeproof.apps.web_runtime import cached_folder
from edgeproof.data.images import read_image
from edgeproof.spec.model import ImageInput
from tests.runtime_bench import peers

KOTLIN = peers.CACHE / "edgeproof-kotlin"
_STAND_INS = Path(__file__).with_name("jvm")
_PACKAGES = "numpy*", "PIL", "pillow*", "ai_edge_litert", "onnxruntime"
# What ExifInterface tells of each orientation: the degrees, and whether it is flipped.
_TURNS = {1: (0, 0), 2: (0, 1), 3: (180, 0), 4: (180, 1), 5: (270, 1), 6: (90, 0), 7: (90, 1), 8: (270, 0)}


class Row(NamedTuple):
    """One sample of a file of arrays."""

    path: Path
    index: int
    values: np.ndarray


def samples_of(paths, spec):
    """For each sample, a photo's path or a Row for each input."""
    for path in paths:
        if path.suffix not in (".npy", ".npz"):
            yield [path]
            continue
        arrays = {"x": np.load(path)} if path.suffix == ".npy" else dict(np.load(path))
        columns = [arrays.get(end.name, arrays.get("x")) for end in spec.inputs]
        for index, rows in enumerate(zip(*columns, strict=True)):
            photo = path.with_name(f"{path.stem}-{index}.png")  # all image inputs get the same here
            if isinstance(spec.inputs[0], ImageInput):
                Image.fromarray(rows[0]).save(photo)
            yield [
                photo if isinstance(end, ImageInput) else Row(path, index, row)
                for end, row in zip(spec.inputs, rows, strict=True)
            ]


def bare_python(folder):
    """An environment with only NumPy, Pillow and the two runtimes."""
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/*/site-packages"))
    for pattern in _PACKAGES:
        for package in Path(sysconfig.get_path("purelib")).glob(pattern):
            (packages / package.name).symlink_to(package)

    def run(*arguments, **options):
        command = [folder / "bin/python", "-E", "-B", *arguments]
        return subprocess.run(command, capture_output=True, text=True, **{"cwd": folder} | options)

    assert "No module named 'edgeproof'" in run("-c", "import edgeproof").stderr
    return run


def run_in_kotlin(apps, folder):
    """From an app's folder and samples by each name, to its answers and the tensors that LiteRT was given."""
    if not (KOTLIN / "installed").exists():
        pytest.skip("needs the Kotlin compiler that .ci/apps installs")
    files = (folder / f"{number}.bin" for number in count())
    lines = [
        "import androidx.camera.core.ImageProxy",
        "import android.graphics.Bitmap.Config",
        "fun main() {",
    ]
    for app, samples in apps.values():
        title = next(app.glob("*Model.kt")).stem
        lines.append(f'edgeproof.{title.lower()}.{title}(assets("{app}")).use {{')
        for sample in samples:
            width, height = read_image(sample[0]).size if isinstance(sample[0], Path) else (0, 0)
            lines.append(f"report(it.predict({_kotlin_arguments(sample, files)}), {width}, {height})")
        lines.append("}")
    (folder / "Main.kt").write_text("\n".join([*lines, "}"]))

    sources = [path for app, _ in apps.values() for path in app.glob("*.kt")]
    classes, java = folder / "classes", KOTLIN / "lib/jvm"
    run = partial(subprocess.run, check=True, env=os.environ | {"JAVA_HOME": str(java)})
    run([java / "bin/javac", "--release", "17", "-d", classes, *_STAND_INS.glob("*.java")])
    quickly = "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC"
    compiler = KOTLIN / "libexec/kotlin/bin/kotlinc", *quickly, "-Werror", "-cp", classes, "-d", classes
    run([*compiler, *sources, _STAND_INS / "Driver.kt", folder / "Main.kt"])
    path = f"{classes}:{next(KOTLIN.glob('libexec/**/kotlin-stdlib.jar'))}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([java / "bin/java", "-cp", path, "MainKt"], **pipes) as program:
        results = iter(list(_serve_litert(program)))
    assert program.returncode == 0
    return {name: [next(results) for _ in samples] for name, (_, samples) in apps.items()}


def _kotlin_arguments(sample, files):
    arguments = []
    for item, file in zip(sample, files, strict=False):
        if isinstance(item, Row):
            np.asarray(item.values, ">f4").tofile(file)
            arguments.append(f'floats("{file}")')
            continue
        with Image.open(item) as stored:
            degrees, is_flipped = _TURNS[stored.getexif().get(ExifTags.Base.Orientation, 1)]
            rgba = np.asarray((read_image(item) if stored.mode.startswith("I") else stored).convert("RGBA"))
        np.roll(rgba, 1, axis=2).tofile(file)
        bitmap = f'bitmap("{file}", {rgba.shape[1]}{", Config.HARDWARE" * is_flipped})'
        if is_flipped:
            arguments.append(f"{bitmap}, {degrees}, isFlipped = true")
        else:
            arguments.append(f"ImageProxy({bitmap}, {degrees})" if degrees else bitmap)
    return ", ".join(arguments)


def _serve_litert(program):
    """Is sent a model, its inputs, and an answer."""
    while header := program.stdout.read(5):
        kind, size = struct.unpack(">ci", header)
        content = program.stdout.read(size)
        if kind == b"M":
            model, inputs = Interpreter(model_content=content), []
            model.allocate_tensors()
        elif kind == b"A":
            yield json.loads(content), inputs
            inputs = []
        else:
            tensor = model.get_input_details()[len(inputs)]
            inputs.append(np.frombuffer(content, tensor["dtype"]).reshape(tensor["shape"]))
            model.set_tensor(tensor["index"], inputs[-1])
            if len(inputs) == len(model.get_input_details()):
                model.invoke()
                for tensor in model.get_output_details():
                    values = model.get_tensor(tensor["index"]).tobytes()
                    program.stdin.write(struct.pack(">i", len(values)) + values)
                program.stdin.flush()


class _Host(SimpleHTTPRequestHandler):
    """As a plain static host, which knows neither .wasm nor .mjs."""

    def guess_type(self, path):
        return "application/octet-stream" if path.endswith((".wasm", ".mjs")) else super().guess_type(path)

    def log_message(self, *_):
        self.server.requests.append(self.requestline)


@contextmanager
def phone_browser(root):
    """Chromium in a phone's window, with a made-up camera, and `root` served on loopback."""
    peers.require()
    if not cached_folder().is_dir():
        pytest.skip("needs onnxruntime-web, which .ci/apps fetches")
    flags = (
        "--remote-debugging-pipe",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
    )
    command, environment = peers.chromium_command(root, *flags)
    # It reads commands from descriptor 3, and answers on 4.
    shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *command]
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), partial(_Host, directory=root)) as server,
        subprocess.Popen(shell, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as chromium,
    ):
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield Browser(chromium, server, root)
        finally:
            server.shutdown()
            chromium.terminate()


class Browser:
    """Speaks the DevTools protocol."""

    # The page's own modules, made to keep the last tensors and answer.
    _LISTEN = """
        const [{ Model }, ort] = await Promise.all([import("./model.js"), import("./ort.js")]);
        const { predict } = Model.prototype, { run } = ort.InferenceSession.prototype;
        Model.prototype.predict = async function (...inputs) {
            return (window.lastAnswer = await predict.apply(this, inputs));
        };
        ort.InferenceSession.prototype.run = function (feeds) {
            return run.call(this, (window.lastFeeds = feeds));
        };
    """

    def __init__(self, chromium, server, root):
        self._chromium, self._server, self._root = chromium, server, root
        self._unread, self._ids, self._session = b"", count(1), {}
        self.requests, self.complaints = server.requests, []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Runtime", "Log"):
            self.call(f"{domain}.enable")
        self.resize(390, 844)

    def call(self, method, **params):
        message = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._chromium.stdin.write(json.dumps(message).encode() + b"\0")
        self._chromium.stdin.flush()
        while (reply := self._read()).get("id") != message["id"]:
            if reply.get("method") in ("Runtime.exceptionThrown", "Log.entryAdded"):
                self.complaints.append(reply["params"])
        assert "result" in reply, reply
        return reply["result"]

    def _read(self):
        while b"\0" not in self._unread:
            more = self._chromium.stdout.read1()
            assert more, "Chromium has stopped"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def run(self, script):
        """The body of an async function."""
        expression = f"(async () => {{ {script} }})()"
        reply = self.call("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def resize(self, width, height):
        self.call(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=2, mobile=True
        )

    def text(self, selector):
        return self.run(f"return document.querySelector('{selector}')?.textContent")

    def status(self):
        """Once it has one."""
        peers.eventually(lambda: (self.text("#status") or "Loading").split()[0] != "Loading", seconds=120)
        return self.text("#status")

    def open(self, app):
        self.run("document.body.replaceChildren()")
        self.complaints.clear()
        address = f"http://127.0.0.1:{self._server.server_port}/{app.relative_to(self._root)}/"
        self.call("Page.navigate", url=address)
        assert self.status() == "Ready."
        self.run(self._LISTEN)

    def choose(self, *sample):
        """As a user would. Gives the page's status."""
        self.run("document.getElementById('status').textContent = ''")
        self.run("for (const picker of document.querySelectorAll('[type=file]')) picker.value = ''")
        for place, item in enumerate(sample):
            if isinstance(item, Row):
                self.run(f"document.getElementById('sample').value = {item.index}")
            found = self.call(
                "Runtime.evaluate", expression=f"document.querySelectorAll('[type=file]')[{place}]"
            )
            path = item.path if isinstance(item, Row) else item
            self.call("DOM.setFileInputFiles", files=[str(path)], objectId=found["result"]["objectId"])
        return self.status()

    def answer(self, sample):
        """With the tensors that the runtime was given."""
        assert " ms" in self.choose(*sample)
        listed = "(_, value) => ArrayBuffer.isView(value) ? Array.from(value) : value"
        both = "[lastAnswer, Object.values(lastFeeds).map((tensor) => tensor.data)]"
        return json.loads(self.run(f"return JSON.stringify({both}, {listed})"))

    def screenshot(self):
        return b64decode(self.call("Page.captureScreenshot")["data"])
