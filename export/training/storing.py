"""From a trained model to its .keras file: an int8 network, and the figures of both on held-out photos."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import keras

from edgeproof.export.compiler import Compiler
from edgeproof.export.naming import with_plain_names
from edgeproof.export.options import Options
from edgeproof.export.reference import Outputs, Reference, outputs_of
from edgeproof.export.training.job import TrainingJob
from edgeproof.graph.flatbuffer import write_graph
from edgeproof.graph.graph import Graph
from edgeproof.graph.runner import Runner
from edgeproof.models.frontends.adapter import Adapter
from edgeproof.models.frontends.keras_model import KerasNetwork
from edgeproof.models.frontends.network import OpenSides
from edgeproof.models.trained import Training, write_trained
from edgeproof.quantize.settings import Settings
from edgeproof.spec.artifact import Card
from edgeproof.spec.evaluator import OutputEvaluator, evaluate
from edgeproof.spec.figures import ClassScore, Score
from edgeproof.spec.manifest import Recipe, Verification
from edgeproof.spec.model import ModelSpec
from edgeproof.spec.preprocess import PIXEL_RANGES

_RAW = PIXEL_RANGES["0..255"]


class Int8Network(NamedTuple):
    graph: Graph
    recipe: Recipe
    held_out: Verification
    recalls: tuple[ClassScore, ...]


class Storer:
    """Each method takes the model as it is at the call."""

    def __init__(self, job: TrainingJob, model: keras.Model, work: Path) -> None:
        self._job, self._model, self._work = job, model, work
        spec = ModelSpec.classifier(job.source.preprocess, _RAW, job.labels)
        output = spec.outputs[0].model_copy(update={"shape": (1, model.output_shape[-1])})
        self.spec = spec.model_copy(update={"outputs": (output,)})
        self._held_out = job.held_out.decoded(self.spec, work / "held-out", with_truths=True)

    def answers(self, file: str) -> Outputs:
        """Of the float model, on the held-out photos."""
        return self._answers(self._adapter(), file)

    def reference(self) -> Reference:
        """The float model as an original that files are made of, and held to."""
        job, spec, adapter = self._job, self.spec, self._adapter()
        photos = job.photos.sample(Options.calibration_images, job.source.seed, evenly=True)
        return Reference(
            source=replace(job.source, spec=spec, imagenet=False),
            spec=spec,
            graph=with_plain_names(adapter.graph()),
            weights_sha256=adapter.network.weights_sha256(),
            calibration=photos.decoded(spec, self._work / "calibration"),
            checking=self._held_out,
            expected=self._answers(adapter, "float"),
        )

    def calibrated(self, reference: Reference) -> tuple[Graph, Recipe]:
        job = self._job
        settings = Settings().for_compressed_weights() if job.sparsity or job.clusters else Settings()
        card = Card(name=job.source.name, precision="int8", trained=True, spec=self.spec)
        profile = Options(all_int8=job.options.all_int8).profile
        return Compiler(reference.graph, card, reference.calibration, settings, profile).int8_network()

    def checked(self, graph: Graph, recipe: Recipe, expected: Outputs) -> Int8Network:
        spec, held_out = self.spec, self._held_out
        actual = outputs_of("the int8 network", spec, Runner(graph).on_sample, held_out, self._work / "int8")
        evaluator = evaluate(spec.outputs, actual, expected, held_out.truths)
        result = Verification(
            images=held_out.origin, max_drop=self._job.options.max_drop, outputs=evaluator.result()
        )
        [classes] = evaluator.outputs
        assert isinstance(classes, OutputEvaluator)
        return Int8Network(graph, recipe, result, tuple(classes.part_scores()))

    def write(self, path: Path, int8: Int8Network, epochs: int, compressed: Score | None = None) -> Training:
        job = self._job
        training = Training(
            start=job.source.training.start if job.source.training else job.source.weights,
            spec=self.spec,
            photos=job.photos.origin(),
            seed=job.source.seed,
            epochs=epochs,
            sparsity=job.sparsity,
            clusters=job.clusters,
            recipe=int8.recipe,
            held_out=int8.held_out,
            recalls=int8.recalls,
            compressed=compressed,
        )
        self._model.save(saved := self._work / "plain.keras")
        write_trained(path, saved, training, write_graph(int8.graph))
        return training

    def _adapter(self) -> Adapter:
        return Adapter(KerasNetwork(self._job.source.name, self._model, OpenSides()), self.spec)

    def _answers(self, adapter: Adapter, file: str) -> Outputs:
        return outputs_of(self._job.source.name, self.spec, adapter.run, self._held_out, self._work / file)
