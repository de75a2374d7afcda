"""Messages are written once, with flags. For a caller in Python, `--max-drop 2` becomes `max_drop=2`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from keyword import iskeyword
from pathlib import Path


@dataclass(frozen=True)
class Caller:
    """The command line, unless it has a folder: there, each argument in memory is written under its name."""

    arguments: Path | None = None


CALLER: ContextVar[Caller | None] = ContextVar("caller", default=None)

# Only our own flags are reworded, since a message may quote another program.
_SWITCHES = "all-int8|cluster|float16|gate-latency|gate-timed|int8|mirror|mlperf|profile|prune|qat|shuffle"
_SWITCHES += "|half-math|keep-size|tile|trust-code|tune|verbose|bgr"
_OPTIONS = (
    "accelerator|activation|batch|bencher|benchmark-binary|calibration|calibration-images|chart|classes"
    "|clusters|commit|cooldown|crop|data|epochs|for|format|ghz|github-benchmark|groups|head|history|html"
    "|images|jobs|json|junit|labels|layers|learning-rate|libraries|markdown|max-drop|max-growth|max-ms"
    "|onnx-binary|out|pixels|python|ray|resample|resize|rounds|save|seconds|seed|size|sparsity|summary"
    "|target|threads|threshold|timeout|top|weights|width"
    "|decode|faster|held-out|max-kb|max-ram-kb|mean|draw|min-score|minutes|pad-color|std"
)
# The word after a flag is its value if it is one of these, or is not plain English.
_CHOICES = (
    "adb|antialiased|bicubic|bilinear|caffe|cpu|crop|gpu|imagenet|keep|mcu|micro|nearest|nnapi|npu|onnx"
    "|none|pad|random|sigmoid|softmax|stretch|tflite"
)
_VALUE = rf"(?:{_CHOICES})\b(?![:=])|\w+(?= is unknown)|(?!--|[a-z]+\b(?![:=./|]\S)|\()[^\s`]*[^\s`.,:;)]"
_FLAG = re.compile(
    rf"(?<![^\s(])--(?:(?P<off>no-)?(?P<switch>{_SWITCHES})|(?P<option>{_OPTIONS}))(?![\w=/-]|\.\w)"
    rf"(?(option)(?: (?P<value>{_VALUE}))?)"
)
_COMMAND = re.compile(r"`edgeproof (bench|build|compare|describe|predict|shrink|train)\b ?([^`]*)`")
_BARE = re.compile(r"-?\d+(\.\d+)?(e[+-]\d+)?|nan|-?inf|[A-Z]+")  # a number, or a placeholder like FILE


@contextmanager
def called_by(caller: Caller) -> Iterator[None]:
    """The outermost one counts, since the commands call the Python functions."""
    token = CALLER.set(CALLER.get() or caller)
    try:
        yield
    finally:
        CALLER.reset(token)


def named(keyword: str) -> str:
    """An option, as the caller writes it."""
    caller = CALLER.get()
    return f"{keyword}=" if caller and caller.arguments else f"--{keyword.rstrip('_').replace('_', '-')}"


def for_caller(message: str) -> str:
    caller = CALLER.get()
    if not (caller and caller.arguments):
        return message
    written = re.escape(str(caller.arguments)) + r"[/\\](\w+)(?:[/\\]([\w-]+)(?:\.\w+)*)*"
    return with_keywords(re.sub(written, _argument, message))


def with_keywords(message: str) -> str:
    return _COMMAND.sub(r"edgeproof.\1(\2)", _FLAG.sub(_keyword, message))


def _keyword(flag: re.Match[str]) -> str:
    keyword, value = (flag["switch"] or flag["option"]).replace("-", "_"), flag["value"]
    keyword += "_" * iskeyword(keyword)
    if flag["switch"]:
        return f"{keyword}={not flag['off']}"
    return f"{keyword}={value or ''}" if not value or _BARE.fullmatch(value) else f'{keyword}="{value}"'


def _argument(path: re.Match[str]) -> str:
    keyword, file = path.groups("")
    return f"{keyword}[{int(file)}]" if file.isdecimal() else f"{keyword}="
