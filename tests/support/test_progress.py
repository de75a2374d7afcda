from itertools import count
from types import SimpleNamespace

from edgeproof.support import progress


def log_of_loop(seconds_a_turn, monkeypatch, capsys):
    clock = count(0, seconds_a_turn)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    assert list(progress.track(range(30), "Fitting layers")) == list(range(30))
    return capsys.readouterr().err.splitlines()


def test_a_pipe_hears_of_a_long_loop_now_and_then(monkeypatch, capsys):
    lines = log_of_loop(1, monkeypatch, capsys)
    assert lines == ["Fitting layers: 4 of 30 ...", "Fitting layers: 20 of 30 ..."]


def test_a_pipe_hears_nothing_of_a_short_one(monkeypatch, capsys):
    assert log_of_loop(0.01, monkeypatch, capsys) == []
