"""Builds on a Ray cluster. Inputs and files travel through its object store, so no disk is shared."""

import csv
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from edgeproof.data import open_dataset
from edgeproof.data.photos import Photos
from edgeproof.export.folder import open_folder
from edgeproof.export.pipeline import Build, cache_key, file_names
from edgeproof.models.source import SavedNet, ZooNet
from edgeproof.study.jobs import BuildJob, build_here
from edgeproof.support.errors import EdgeproofError
from edgeproof.support.ray_cluster import RETRIES, connected
from edgeproof.support.scratch import temporary_folder

_PARCEL_BYTES = 50_000_000

Parcel = dict[str, bytes]  # by path, under one input's own folder


@contextmanager
def cluster(address: str) -> Iterator[Callable[[BuildJob], Build]]:
    with connected(address) as ray:
        yield _builder(ray)


def _builder(ray: Any) -> Callable[[BuildJob], Build]:
    task = ray.remote(max_retries=RETRIES)(_work)

    @cache
    def send(path: Path, is_data: bool) -> list[Any]:
        return [ray.put(parcel) for parcel in _parcels(_samples(path) if is_data else _files(path))]

    def run(job: BuildJob) -> Build:
        parcels: dict[Path, list[Any]] = {}
        job = _moved(job, _absolute)

        def pack(path: Path) -> Path:
            parcels[path] = send(path, path in (job.options.data, job.options.calibration))
            return path

        with open_folder(job.folder, job.source.name) as folder:  # a refusal comes before the work
            folder.require_room_for_files(file_names(job.source.name, job.options))
        try:
            _moved(job, pack)
            built, files = ray.get(task.remote(job, cache_key(job.source, job.options), parcels))
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", error), EdgeproofError):
                raise cause from None
            raise EdgeproofError(
                f"Building {job.source.name} failed on the cluster: {type(cause).__name__}. "
                "Check that each node has edgeproof and enough memory."
            ) from None
        with open_folder(job.folder, job.source.name) as folder:
            for name in (name for file in built.manifest.files for name in file.hashes):
                (folder.staging / name).write_bytes(files[name])
            folder.publish(built.manifest)
        return Build(job.folder, built.manifest)

    return run


def _work(job: BuildJob, inputs: str, parcels: dict[Path, list[Any]]) -> tuple[Build, Parcel]:
    import ray

    with temporary_folder() as scratch:
        homes = {path: Path(scratch, str(index)) for index, path in enumerate(parcels)}
        for path, references in parcels.items():
            for name, content in (item for reference in references for item in ray.get(reference).items()):
                (homes[path] / name).parent.mkdir(parents=True, exist_ok=True)
                (homes[path] / name).write_bytes(content)
        job = _moved(job, lambda path: homes[path] / _name(path))
        job = replace(job, options=replace(job.options, out=Path(scratch, "out")))
        if cache_key(job.source, job.options) != inputs:
            raise EdgeproofError(
                "A node has other versions of edgeproof or its tools. Install the same on each."
            )
        built = build_here(job)
        names = (name for file in built.manifest.files for name in file.hashes)
        return built, {name: (built.folder / name).read_bytes() for name in names}


def _moved(job: BuildJob, move: Callable[[Path], Path]) -> BuildJob:
    """With each path that the build reads put through `move`."""
    net, request, options = job.source.net, job.source.request, job.options
    if request.decode and request.decode.endswith(".py"):
        request = replace(request, decode=str(move(Path(request.decode).expanduser())))
    if isinstance(net, SavedNet):
        net = replace(net, path=move(net.path), layers=net.layers and move(net.layers))
    elif isinstance(net, ZooNet) and net.file:
        net = replace(net, file=replace(net.file, path=move(net.file.path)))
    data, calibration = (path and move(path) for path in (options.data, options.calibration))
    source = replace(job.source, net=net, request=request)
    return BuildJob(source, replace(options, data=data, calibration=calibration))


def _absolute(path: Path) -> Path:
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _name(path: Path) -> str:
    """A node gets the whole of an absolute path, since labels may lie beside or above their photos."""
    return os.path.normpath(path.relative_to(path.anchor))


def _files(path: Path) -> Iterator[tuple[str, bytes]]:
    for file in filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]:
        yield str(_name(path) / file.relative_to(path)), file.read_bytes()


def _samples(path: Path) -> Iterator[tuple[str, bytes]]:
    dataset = open_dataset(path, split=None)
    if not isinstance(dataset, Photos):
        yield from _files(path)
    elif dataset.has_boxes:
        labels = (file for annotations in dataset.by_annotations() for file in annotations.files())
        every = dict.fromkeys([path, *dataset.paths, *labels])
        yield from ((_name(file.absolute()), file.read_bytes()) for file in every if file.is_file())
    elif path.is_dir():
        files = (file for photo in dataset.photos for file in (photo.path, photo.mask) if file)
        yield from ((str(_name(path) / file.relative_to(path)), file.read_bytes()) for file in files)
    else:
        names, table = [f"photos/{index}" for index in range(len(dataset))], io.StringIO()
        header = [("path", *dataset.headers)] if any(dataset.headers) else []
        csv.writer(table).writerows(
            [*header, *((name, *photo.cells) for name, photo in zip(names, dataset.photos, strict=True))]
        )
        yield _name(path), table.getvalue().encode()
        for name, file in zip(names, dataset.paths, strict=True):
            yield _name(path.parent / name), file.read_bytes()


def _parcels(files: Iterator[tuple[str, bytes]]) -> Iterator[Parcel]:
    parcel, size = {}, 0
    for name, content in files:
        parcel[name], size = content, size + len(content)
        if size > _PARCEL_BYTES:
            yield parcel
            parcel, size = {}, 0
    yield parcel
