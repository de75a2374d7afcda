"""The action's own steps, run as a runner would, against a stand-in for GitHub's API."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from tests.runtime_bench import peers, tiny

ROOT = Path(__file__).parents[3]
ACTION = ROOT / ".github/actions/compare"
*_, COMPARE, COMMENT = yaml.safe_load((ACTION / "action.yml").read_text())["runs"]["steps"]
MANUAL = re.search(r"(?s)```yaml\n(on:.*?)```", (ROOT / "docs/ci.md").read_text())[1]
WORKFLOW = (ROOT / ".github/workflows/regression.yml").read_text()
BOT = {"login": "github-actions[bot]"}


@pytest.fixture
def run_step(tmp_path):
    for name, arguments in (("python", ""), ("edgeproof", "-m edgeproof")):
        body = f'PYTHONPATH={shlex.quote(str(ROOT))} exec {shlex.quote(sys.executable)} {arguments} "$@"'
        peers.write_script(tmp_path / "bin" / name, body)
    (tmp_path / "repository").mkdir()
    runner = {
        "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
        "GITHUB_ACTION_PATH": str(ACTION),
        "GITHUB_REPOSITORY": "owner/name",
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
        "RUNNER_ARCH": "X64",
        "RUNNER_OS": "Linux",
        "RUNNER_TEMP": str(tmp_path),
    }

    def run(step, server="", **inputs):
        assert set(inputs) == set(step["env"])
        command = ["bash", "-eo", "pipefail", "-c", step["run"]]
        environment = os.environ | runner | inputs | {"GITHUB_API_URL": server}
        return subprocess.run(
            command, cwd=tmp_path / "repository", env=environment, capture_output=True, text=True
        )

    return run


@pytest.mark.parametrize("text", [MANUAL, WORKFLOW], ids=["manual", "workflow"])
def test_the_default_branch_saves_the_cache_that_pull_requests_share(text):
    triggers = yaml.load(text, yaml.BaseLoader)["on"]  # any other loader reads "on" as true
    assert triggers == {"pull_request": "", "push": {"branches": ["main"]}}


def test_no_action_runs_on_the_deprecated_node_20():
    first_on_node_24 = {"cache": 5, "checkout": 5, "setup-python": 6, "upload-artifact": 6}
    texts = MANUAL + WORKFLOW + (ACTION / "action.yml").read_text()
    used = re.findall(r"uses: actions/([\w-]+)@v(\d+)", texts)
    assert used and [name for name, major in used if int(major) < first_on_node_24[name]] == []


def test_a_repository_from_its_first_commit_to_a_regression(run_step, tmp_path):
    repository = tmp_path / "repository"

    def commit_and_compare():
        git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in (
            ["init", "-q"],
            ["add", "."],
            ["commit", "-qm", "Next", "--allow-empty", "--no-gpg-sign"],
        ):
            subprocess.run([*git, *arguments], check=True)
        inputs = {"BASE": "HEAD^", "BUILD": 'cp models/* "$OUT"', "NAME": "a b", "TARGETS": "cpu"}
        return run_step(COMPARE, ARGUMENTS="--seconds 0\n--no-gate-latency", **inputs)

    unbuildable = commit_and_compare()
    assert unbuildable.returncode == 2
    assert "There is no commit HEAD^" in unbuildable.stderr

    (repository / "models").mkdir()
    model = tiny.write_tflite(repository / "models/m.tflite", tiny.int8_graph())
    first = commit_and_compare()
    assert first.returncode == 0
    assert "HEAD^ does not build" in first.stderr
    assert "No baseline yet" in (tmp_path / "summary").read_text()

    tiny.write_tflite(model, tiny.int8_graph(lone_relu=True))
    assert commit_and_compare().returncode == 1
    assert "1 RELU left XNNPACK" in (tmp_path / "edgeproof-a b/report.md").read_text()


@pytest.mark.peer
def test_arm_is_reported_beside_the_runners_cpu_and_fails_the_job(simulator, run_step, tmp_path):
    repository = tmp_path / "repository"
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    tiny.write_tflite(repository / "m.tflite", tiny.float_graph(detour=8))
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "First", "--no-gpg-sign"]):
        subprocess.run([*git, *arguments], check=True)
    tiny.write_tflite(repository / "m.tflite", tiny.float_graph(detour=16))
    inputs = {"BASE": "HEAD", "BUILD": 'cp m.tflite "$OUT"', "NAME": "a", "TARGETS": ""}
    done = run_step(COMPARE, ARGUMENTS="--seconds 0 --no-gate-timed --max-growth 1000", **inputs)
    assert done.returncode == 1, done.stderr
    report = (tmp_path / "edgeproof-a/report.md").read_text()
    assert (
        "Regression in 1 of 2 files" in report and "`m.tflite (sim:cortex-a76, simulated)` | slower" in report
    )


def test_one_comment_is_kept_up_to_date(run_step, serve, tmp_path):
    marker = "<!-- edgeproof compare: models -->\n"
    comments = [{"id": index, "user": {"login": "someone"}, "body": marker} for index in range(120)]
    comments.append({"id": 120, "user": BOT, "body": "<!-- edgeproof compare: others -->\n"})
    untouched = json.dumps(comments)

    def api(request, body):
        url = urlsplit(request.path)
        place = url.path.removeprefix("/repos/owner/name/issues/")
        if request.command != "GET" and request.headers["Authorization"] != "Bearer writer":
            return 403, b"{}"
        if (request.command, place) == ("GET", "7/comments"):
            page, size = (int(parse_qs(url.query)[name][0]) for name in ("page", "per_page"))
            return 200, json.dumps(comments[(page - 1) * size : page * size]).encode()
        if (request.command, place) == ("POST", "7/comments"):
            comments.append({"id": len(comments), "user": BOT, **json.loads(body)})
        elif request.command == "PATCH":
            comments[int(place.removeprefix("comments/"))].update(json.loads(body))
        return 200, b"{}"

    server, report = serve(api), tmp_path / "edgeproof-models/report.md"

    def comment(token):
        done = run_step(COMMENT, server, GITHUB_TOKEN=token, PULL_REQUEST="7", NAME="models")
        assert done.returncode == 0, done.stderr
        assert json.dumps(comments[:121]) == untouched
        return done.stdout, [one["body"].removeprefix(marker) for one in comments[121:]]

    report.parent.mkdir()
    report.write_text("first")
    notice, bodies = comment("a fork's")
    assert (notice.startswith("::notice::"), bodies) == (True, [])
    assert comment("writer") == ("", ["first"])
    report.write_text("second")
    assert comment("writer") == ("", ["second"])
    shutil.rmtree(report.parent)
    assert "could not be compared" in comment("writer")[1][0]
