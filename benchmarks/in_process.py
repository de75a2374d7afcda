"""Many small builds spend most of their time starting processes. This brings that work into the caller's."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from edgeproof.data.samples import Sample
from edgeproof.export import pipeline, shrink, training
from edgeproof.export.training import selection
from edgeproof.export.writers import onnx_fallback
from edgeproof.models import description
from edgeproof.runtime_bench.model import Model, Outputs
from edgeproof.runtime_bench.targets.local import LocalTarget
from edgeproof.runtime_bench.worker import ENGINES
from edgeproof.study.claims import counting


@contextmanager
def in_this_process() -> Iterator[None]:
    """Keras, and the engines that give a file's outputs, are then imported once. Timing keeps its workers."""
    with ExitStack() as patches:
        for module in (description, pipeline, shrink, training, selection, onnx_fallback, counting):
            patches.enter_context(patch.object(module, "in_child", _call))
        patches.enter_context(patch.object(LocalTarget, "outputs", _outputs))
        yield


def _call(_doing: str, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def _outputs(
    target: LocalTarget, models: Sequence[Model], samples: Iterable[Sample]
) -> Iterator[tuple[Outputs, ...]]:
    def load(model: Model) -> Any:
        settings = target.engine(model)
        engine = ENGINES[settings.pop("kind")]
        return engine(path=target.place(model), threads=1, example=model.example(), trace=False, **settings)

    loaded = [(model, load(model)) for model in models]
    for sample in samples:
        yield tuple(model.decode(engine.run(model.encode(sample))) for model, engine in loaded)
