"""The host's end of the pipe to a worker."""

import json
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any, Self, cast

from edgeproof.runtime_bench.targets.base import TargetLostError
from edgeproof.runtime_bench.worker import MARK
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.logs import log_path, log_stream

_PACKAGES = {
    "ai_edge_litert": "ai-edge-litert",
    "numpy": "numpy",
    "onnxruntime": "onnxruntime",
    "onnxruntime_ep_webgpu": "onnxruntime-ep-webgpu",
}
_VENV = "edgeproof-venv"  # in the home folder
_KILLED = (-9, 128 + 9)  # as the system tells it, and as a shell does
_EXIT_SECONDS = 3


class Channel:
    """Starts `command`. Every wait has a time limit, and leaving the `with` block ends the process."""

    def __init__(
        self,
        command: Sequence[str],
        where: str,
        python: str,
        timeout: float,
        greeting: bytes = b"",
        environment: Mapping[str, str] | None = None,
    ):
        self._where, self._python, self._timeout = where, python, timeout
        self._greeting = greeting  # goes ahead of the first request
        self._doing, self._limit, self._hung = "", timeout, False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._logged = 0
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, env=environment
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end()
        self._replies.close()
        with self._log:
            self.news()

    def news(self) -> str:
        """What the process has written to stderr since the last call. It also goes to the log."""
        self._log.seek(self._logged)
        text = self._log.read()
        self._logged += len(text)
        with log_stream() as log:
            log.write(text)
        return text.decode(errors="replace")

    def log(self) -> str:
        """All that it has written there."""
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def ask(self, doing: str, do: str, payload: bytes = b"", expected: float = 0.0, **arguments: Any) -> Any:
        self.send(doing, do, payload, expected, **arguments)
        return self.receive()

    def send(
        self, doing: str, do: str, payload: bytes = b"", expected: float = 0.0, **arguments: Any
    ) -> None:
        """`doing` starts any error message: "Loading a.tflite". The work should take `expected` seconds."""
        self._doing, self._limit = doing, self._timeout + expected
        # The worker's own limit comes a little later, so that a hang is told as one.
        header = json.dumps({"do": do, "size": len(payload), "limit": self._limit + 1, **arguments})
        with self._deadline(), suppress(OSError):  # `receive` tells why the pipe broke
            self._requests.write(self._greeting + header.encode() + b"\n" + payload)
            self._requests.flush()
        self._greeting = b""

    def receive(self) -> dict[str, Any]:
        with self._deadline():
            line = next((line for line in self._replies if MARK in line), b"")
            try:
                reply: dict[str, Any] = json.loads(line.partition(MARK)[2])
            except ValueError:
                raise self._death() from None
            reply["payload"] = self._replies.read(reply["size"])
        if len(reply["payload"]) != reply["size"]:
            raise self._death()
        if "error" in reply:
            if (missing := reply.get("missing")) and missing["module"] in _PACKAGES:
                raise self.failure(f"{_PACKAGES[missing['module']]} is missing. {self.how_to_get(**missing)}")
            cause = " ".join(reply["error"].split())[:300].rstrip(".")
            fix = "Free some space there" if "No space left" in cause else f"For details, see {log_path()}"
            raise self.failure(f"{cause}. {fix}.")
        return reply

    def how_to_get(self, module: str, needs_venv: bool, is_32_bit: bool) -> str:
        """A command comes last, so that it can be copied."""
        install = f"-m pip install {_PACKAGES[module]}"
        if is_32_bit:
            return "Today's runtimes have no 32-bit builds, so install a 64-bit system there."
        if needs_venv:
            create = f"{self._python} -m venv --system-site-packages ~/{_VENV}"
            python = f"{_VENV}/bin/python"
            return f"Add --python {python}, once you have run there: {create} && ~/{python} {install}"
        return f"Run there: {self._python} {install}"

    def failure(self, cause: str, kind: type[EdgeproofError] = EdgeproofError) -> EdgeproofError:
        return kind(f"{self._doing} failed on {self._where}: {cause}")

    def explain(self, status: int, log: str) -> EdgeproofError:
        """For a process that ended with a request open."""
        hint = ", perhaps for lack of memory" if status in _KILLED else ""
        return self.failure(f"its process died with status {status}{hint}. For details, see {log_path()}.")

    def _death(self) -> EdgeproofError:
        status = self._end()
        if self._hung:
            cause = f"no answer in {self._limit:.0f} s. If it is just slow, raise --timeout."
            return self.failure(cause, TargetLostError)
        return self.explain(status, self.news())

    def _end(self) -> int:
        with self._deadline(_EXIT_SECONDS):
            with suppress(OSError):
                self._requests.close()
            return self._process.wait()

    @contextmanager
    def _deadline(self, seconds: float | None = None) -> Iterator[None]:
        """Pipes have no portable time limit, but killing the process wakes whoever waits on one."""

        def expire() -> None:
            self._hung |= seconds is None
            self._process.kill()

        timer = threading.Timer(seconds or self._limit, expire)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
