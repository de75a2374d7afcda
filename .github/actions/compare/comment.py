"""Keep one comment on a pull request up to date. Usage: comment.py REPORT PULL_REQUEST NAME"""

import json
import os
import sys
from itertools import count
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

AUTHOR = "github-actions[bot]"
PAGE_SIZE = 100
NO_REPORT = "### The last commit could not be compared\n\nThe job's log says why.\n"


def call(method: str, path: str, body: str | None = None) -> Any:
    url = f"{os.environ['GITHUB_API_URL']}/repos/{os.environ['GITHUB_REPOSITORY']}/issues/{path}"
    request = Request(url, json.dumps({"body": body}).encode() if body else None, method=method)
    request.add_header("Content-Type", "application/json")
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['GITHUB_TOKEN']}")
    with urlopen(request, timeout=30) as response:
        return json.load(response)


def own_comment(pull_request: str, marker: str) -> int | None:
    """Anyone can paste the marker, so the author has to match too."""
    for page in count(1):
        comments = call("GET", f"{pull_request}/comments?per_page={PAGE_SIZE}&page={page}")
        for comment in comments:
            if (comment["user"] or {}).get("login") == AUTHOR and comment["body"].startswith(marker):
                return int(comment["id"])
        if len(comments) < PAGE_SIZE:
            break
    return None


def main(report: str, pull_request: str, name: str) -> None:
    marker = f"<!-- edgeproof compare: {name} -->\n"
    body = marker + (Path(report).read_text(encoding="utf-8") if Path(report).exists() else NO_REPORT)
    try:
        if comment := own_comment(pull_request, marker):
            call("PATCH", f"comments/{comment}", body)
        else:
            call("POST", f"{pull_request}/comments", body)
    except OSError as error:  # the verdict must not hang on a comment
        print(f"::notice::No comment ({error}). A fork's token cannot write one. See the job's summary.")


if __name__ == "__main__":
    main(*sys.argv[1:])
