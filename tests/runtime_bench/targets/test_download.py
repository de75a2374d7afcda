import hashlib
from types import SimpleNamespace

import pytest

from edgeproof.runtime_bench.targets.android import download
from edgeproof.runtime_bench.targets.android.download import benchmark_model_for
from edgeproof.support.errors import EdgeproofError

PROGRAM = b"\x7fELF and the rest"


@pytest.fixture
def server(serve, monkeypatch, tmp_path):
    server = SimpleNamespace(reply=(200, PROGRAM), paths=[])

    def answer(request, _body):
        server.paths.append(request.path)
        return server.reply

    monkeypatch.setattr(download, "SERVER", serve(answer))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return server


def test_each_abi_is_downloaded_once_and_its_hash_recorded(server):
    for abi in ("arm64-v8a", "armeabi-v7a", "arm64-v8a"):
        program = benchmark_model_for(abi, "classic")
    names = [path.rpartition("/")[2] for path in server.paths]
    assert names == ["android_aarch64_benchmark_model", "android_arm_benchmark_model"]
    assert program.with_suffix(".sha256").read_text().strip() == hashlib.sha256(PROGRAM).hexdigest()
    program.write_bytes(PROGRAM + b"!")
    with pytest.raises(EdgeproofError, match="has changed since"):
        benchmark_model_for("arm64-v8a", "classic")


@pytest.mark.parametrize("reply", [(404, b""), (200, b"<html>"), (200, PROGRAM, 1000)])
def test_a_failed_download_is_not_kept(server, reply):
    good, server.reply = server.reply, reply
    with pytest.raises(EdgeproofError, match="--benchmark-binary"):
        benchmark_model_for("arm64-v8a", "new")
    server.reply = good
    assert benchmark_model_for("arm64-v8a", "new").read_bytes() == PROGRAM
    assert "/latest/" not in server.paths[-1]


def test_an_abi_without_a_download(server):
    with pytest.raises(EdgeproofError, match="no classic benchmark_model for x86_64"):
        benchmark_model_for("x86_64", "classic")
    assert not server.paths
