"""The work of `train`, in a child process: train, compress, calibrate, and store."""

import hashlib
from dataclasses import replace
from pathlib import Path

import keras

from edgeproof.export.reference import Outputs
from edgeproof.export.training.classification import Examples, Hyperparameters, Scorer, cross_entropy, fit
from edgeproof.export.training.fine_tuning import for_fine_tuning, step_back, with_linear_probe
from edgeproof.export.training.job import TrainingJob
from edgeproof.export.training.loop import Loss, note_gpu
from edgeproof.export.training.storing import Int8Network, Storer
from edgeproof.export.training.trainables import KerasTrainable, Trainable
from edgeproof.graph.flatbuffer import write_graph
from edgeproof.graph.graph import Graph
from edgeproof.models.frontends.keras_model import KerasNetwork
from edgeproof.models.frontends.network import Network
from edgeproof.models.source import Source
from edgeproof.models.trained import Training
from edgeproof.models.zoo import assemble, load, with_pixel_input
from edgeproof.spec.check import retrained_shortfall
from edgeproof.spec.figures import Score
from edgeproof.spec.model import ModelSpec
from edgeproof.support.errors import CheckFailedError, EdgeproofError
from edgeproof.support.progress import note

_CLUSTER_RATE = 1e-4
_PRUNING_RATE = 1e-3  # a pruned model has much to learn again


class Trainer:
    def __init__(self, job: TrainingJob, work: Path) -> None:
        self._job, self._work = job, work
        source = job.source
        note_gpu()
        keras.utils.set_random_seed(source.seed)
        self._examples, self._held_out = (
            Examples.of(photos, source.preprocess, job.labels) for photos in (job.photos, job.held_out)
        )
        self._model = _starting_model(job, self._examples)
        self._settings = Hyperparameters.of(job)
        self._storer = Storer(job, self._model, work)
        # A checkpoint is named after all that led to it, so that no other run's is ever taken up.
        files = [(path, label, path.stat().st_mtime_ns) for path, label, *_ in job.photos.photos]
        self._history = hashlib.sha256(repr((source, job.labels, files)).encode(errors="replace"))

    def run(self, path: Path) -> Training:
        job, spec, options = self._job, self._storer.spec, self._job.options
        if not job.fine_tunes:
            self._fit("Training", KerasTrainable(self._model), self._settings)
        elif job.epochs and not (options.sparsity and job.source.training):
            self._fine_tune()
        uncompressed = self._storer.answers("uncompressed") if options.compression else None
        if options.sparsity:
            self._prune(spec, options.sparsity)
        if options.clusters:
            self._cluster(spec, options.clusters)
        int8 = self._quantize(spec)
        compressed = self._guarded(spec, int8, uncompressed) if uncompressed else None
        return self._storer.write(path, int8, job.epochs, compressed)

    def _fine_tune(self) -> None:
        """It never ends worse on the held-out photos than it began: the weights go back as far as need be."""
        model = self._model
        scorer = Scorer(lambda inputs, training: [model(*inputs, training=training)], self._held_out)
        least, start = scorer.balanced_accuracy(), model.get_weights()
        self._fit("Fine-tuning", *self._for_fine_tuning())
        step_back(model, start, scorer.balanced_accuracy, least)

    def _for_fine_tuning(self) -> tuple[Trainable, Hyperparameters]:
        """A user's file may hold any layers, and says itself which of them are to be trained."""
        if self._job.network:
            return KerasTrainable(self._model, frozen_norms=True, by_filter=True), self._settings
        return for_fine_tuning(self._model, self._examples.some_images(), self._settings)

    def _prune(self, spec: ModelSpec, sparsity: float) -> None:
        from edgeproof.export.training.compression import Pruned, self_distillation

        settings = replace(self._settings, learning_rate=self._job.options.learning_rate or _PRUNING_RATE)
        self._history.update(repr(sparsity).encode())
        student = Pruned(self._model, self._job.fine_tunes, sparsity, settings.steps(len(self._examples)))
        self._fit(
            "Pruning", student, settings, self_distillation(student, spec, self._examples.some_images())
        )

    def _cluster(self, spec: ModelSpec, clusters: int) -> None:
        from edgeproof.export.training.compression import Clustered, self_distillation

        self._history.update(bytes([clusters - 1]))
        student = Clustered(self._model, self._job.fine_tunes, clusters)
        loss = self_distillation(student, spec, self._examples.some_images())
        self._fit("Clustering", student, self._brief(_CLUSTER_RATE), loss)

    def _guarded(self, spec: ModelSpec, int8: Int8Network, uncompressed: Outputs) -> Score | None:
        """The int8 network's top-1 against the model's before it was compressed. The rule is `shrink`'s."""
        options = self._job.options
        result = self._storer.checked(int8.graph, int8.recipe, uncompressed).held_out
        if cause := retrained_shortfall(spec.outputs, result, options.max_drop):
            raise CheckFailedError(
                f"After {options.compression}, the model {cause}. Nothing was written. Compress it less, "
                f"give it more photos or --epochs{', raise --max-drop' * cause.is_slight}, "
                "or try `edgeproof shrink`."
            )
        return result.outputs[0].score

    def _quantize(self, spec: ModelSpec) -> Int8Network:
        storer, reference = self._storer, self._storer.reference()
        graph, recipe = storer.calibrated(reference)
        before = storer.checked(graph, recipe, reference.expected)
        if not self._job.options.qat:
            return before
        recipe = recipe.model_copy(update={"passes": (*recipe.passes, "qat"), "layers": ()})
        after = storer.checked(self._train_int8(spec, graph), recipe, reference.expected)
        kl_before, kl_after = (one.held_out.outputs[0].distance.value for one in (before, after))
        note(f"Held-out KL: {kl_before:.4f} after calibration, {kl_after:.4f} after training in int8.")
        if kl_after >= kl_before:
            note("Keeping the calibrated network, since training did not improve it.")
            return before
        return after

    def _train_int8(self, spec: ModelSpec, graph: Graph) -> Graph:
        from edgeproof.export.training.compression import FakeQuantized, float_distillation
        from edgeproof.quantize.optimization.qat import LEARNING_RATE

        self._history.update(write_graph(graph))
        student = FakeQuantized(graph, keep_zeros=bool(self._job.sparsity))
        teacher = KerasTrainable(self._model)
        loss = float_distillation(teacher, spec, self._examples.some_images())
        self._fit("Quantization-aware training", student, self._brief(LEARNING_RATE), loss)
        teacher.finish()
        return student.graph()

    def _brief(self, learning_rate: float) -> Hyperparameters:
        return replace(self._settings, epochs=max(2, self._job.epochs // 4), learning_rate=learning_rate)

    def _fit(
        self, title: str, trainable: Trainable, settings: Hyperparameters, loss: Loss = cross_entropy
    ) -> None:
        self._history.update(repr(settings).encode())
        checkpoint = self._work / f"{self._history.hexdigest()[:16]}.npz"
        fit(title, trainable, self._examples, self._held_out, settings, checkpoint, loss)


def _starting_model(job: TrainingJob, examples: Examples) -> keras.Model:
    """It takes raw pixels and gives probabilities."""
    source = job.source
    if job.network:
        return _from_file(source, job.network)
    return with_linear_probe(load(source), examples) if job.fine_tunes else assemble(source)


def _from_file(source: Source, network: Network) -> keras.Model:
    is_keras_3 = isinstance(network, KerasNetwork) and isinstance(network.model, keras.Model)
    if not (
        isinstance(network, KerasNetwork)
        and is_keras_3
        and network.inputs[0].shape[1:] == source.preprocess.shape
    ):
        raise EdgeproofError(
            f"{network.name} is not a Keras 3 model of (height, width, channels), so it cannot be trained. "
            "Build it as it is, or train a net of the zoo."
        )
    assert source.spec
    [output] = source.spec.outputs
    head = output.added or (None if not output.logits else "softmax" if output.width > 1 else "sigmoid")
    return network.model if source.training else with_pixel_input(network.model, source, head)
