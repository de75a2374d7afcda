import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from edgeproof.core.errors import EdgeproofError
from edgeproof.runtime_bench.targets.android import download
from edgeproof.runtime_bench.targets.android.download import benchmark_model_for

PROGRAM = b"\x7fELF and the rest"


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Its `reply` is a status, a body, and the length that it promises."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, length = server.reply
            server.paths.append(self.path)
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.reply, server.paths = (200, PROGRAM, len(PROGRAM)), []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(download, "SERVER", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        yield server
        server.shutdown()


def test_each_abi_is_downloaded_once_and_its_hash_recorded(server):
    for abi in ("arm64-v8a", "armeabi-v7a", "arm64-v8a"):
        program = benchmark_model_for(abi, "classic")
    names = [path.rpartition("/")[2] for path in server.paths]
    assert names == ["android_aarch64_benchmark_model", "android_arm_benchmark_model"]
    assert program.with_suffix(".sha256").read_text().strip() == hashlib.sha256(PROGRAM).hexdigest()
    program.write_bytes(PROGRAM + b"!")
    with pytest.raises(EdgeproofError, match="has changed since"):
        benchmark_model_for("arm64-v8a", "classic")


@pytest.mark.parametrize("reply", [(404, b"", 0), (200, b"<html>", 6), (200, PROGRAM, 1000)])
def test_a_failed_download_is_not_kept(server, reply):
    good, server.reply = server.reply, reply
    with pytest.raises(EdgeproofError, match="--benchmark-binary"):
        benchmark_model_for("arm64-v8a", "new")
    server.reply = good
    assert benchmark_model_for("arm64-v8a", "new").read_bytes() == PROGRAM


def test_an_abi_without_a_download(server):
    with pytest.raises(EdgeproofError, match="no classic benchmark_model for x86_64"):
        benchmark_model_for("x86_64", "classic")
    assert not server.paths
