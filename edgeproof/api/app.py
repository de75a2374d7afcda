"""edgeproof.app"""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.text import Text

from edgeproof.api import functions
from edgeproof.api.call import calling
from edgeproof.api.files import PRECISIONS, path_of, paths_of
from edgeproof.api.options import Built
from edgeproof.apps import folder, languages
from edgeproof.runtime_bench.model import Hints, Model
from edgeproof.spec.artifact import FORMATS, Artifact, is_manifest
from edgeproof.spec.choices import Format, Language
from edgeproof.spec.manifest import MANIFEST_NAME, Manifest
from edgeproof.support.display import Printable
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.text import printable, some_of

_FORMATS: dict[Language, tuple[Format, ...]] = {
    "python": ("tflite", "onnx"),
    "kotlin": ("tflite",),
    "web": ("onnx",),
}


@dataclass(frozen=True, repr=False)
class AppResult(Printable):
    folder: Path
    paths: list[Path]  # the first is predict.py, the Kotlin class or index.html
    model: Path  # the file that was copied
    edited: list[Path]  # which were left as the user has them
    steps: Sequence[str]
    remarks: Sequence[str]

    def parts(self) -> Iterator[Text]:
        lines = [f"Wrote {self.folder}, from {self.model}"]
        lines += (f"  {path.name}{' (kept, with your edits)' * (path in self.edited)}" for path in self.paths)
        lines += [*self.remarks, "", "Next:", f"  cd {shlex.quote(str(self.folder))}"]
        lines += (f"  {step}" for step in self.steps)
        return (Text(printable(line)) for line in lines)


def run(arguments: Mapping[str, Any]) -> AppResult:
    with calling(functions.app, arguments) as call:
        language, out, given = call["lang"], call["out"], arguments["folder"]
        if "runtime" in call and language != "web":
            raise EdgeproofError("--runtime is for --lang web. Leave it out.")
        paths = paths_of(given) if isinstance(given, Built) else _files_in(path_of(given, "folder="))
        hints = Hints(decode=call.get("decode"))
        model = Model.open(_chosen(paths, language), hints)
        sources = call.make(getattr(languages, language), model=model)
        originals = [model.artifact.path, *([hints.decoding] if isinstance(hints.decoding, Path) else [])]
        edited = folder.update(out, sources.files, originals)
        return AppResult(
            out,
            [out / name for name in sources.files],
            model.artifact.path,
            [out / name for name in edited],
            sources.steps,
            ["The model is untrained, so its outputs mean nothing."] * model.untrained + [*sources.remarks],
        )


def _files_in(path: Path) -> list[Path]:
    """Those of a manifest that are there, or else any."""
    if not path.is_dir():
        return [Artifact.open(path).path]
    if is_manifest(path / MANIFEST_NAME):
        listed = (path / file.name for file in Manifest.read(path / MANIFEST_NAME).files)
        found = [file for file in listed if file.is_file()]
    else:
        found = sorted(file for format_ in FORMATS for file in path.glob(f"[!.]*.{format_}"))
    if not found:
        builds = some_of(sorted(str(one.parent) for one in path.glob(f"*/{MANIFEST_NAME}")), most=3)
        fix = f"Name one build's folder, such as {builds}" if builds else "Write some with `edgeproof build`"
        raise EdgeproofError(f"{path} holds no .tflite or .onnx file. {fix}.")
    return found


def _chosen(paths: Sequence[Path], language: Language) -> Artifact:
    """Of the first format that the language runs, the file with the fewest bits."""
    by_format = ([path for path in paths if path.suffix.lower() == f".{one}"] for one in _FORMATS[language])
    if not (fitting := next(filter(None, by_format), None)):
        wanted, given = _FORMATS[language][0], some_of([path.name for path in paths])
        raise EdgeproofError(
            f"--lang {language} needs a .{wanted} file, and was given only {given}. "
            f"Name a folder with one, which a build writes by default and with --format {wanted}."
        )
    built = [(artifact, artifact.card) for artifact in map(Artifact.open, fitting) if artifact.card]
    if not built:
        raise EdgeproofError(
            f"{fitting[0]} does not say how to resize a photo or read its outputs. "
            "Make a file that does with `edgeproof build`."
        )
    if len(names := sorted({card.name for _, card in built})) > 1:
        raise EdgeproofError(f"{fitting[0].parent} holds several models: {some_of(names)}. Name one file.")
    return min(built, key=lambda one: PRECISIONS.index(one[1].precision))[0]
