"""The texts that a file of either format carries: its labels and its card."""

from edgeproof.spec.artifact import CARD_NAME, LABELS_NAME, Card
from edgeproof.spec.model import ModelSpec


def label_files(spec: ModelSpec) -> dict[int, str]:
    """The name of the label file of each output that has labels, by the output's position.

    A detector's classes lie along no axis of an output, so its labels.txt belongs to the file as a whole.
    """
    labelled = [index for index, output in enumerate(spec.outputs) if output.labels]
    first = [] if spec.detector else labelled[:1]
    return {index: LABELS_NAME if index in first else f"labels_{index}.txt" for index in labelled}


def attachments_of(card: Card) -> dict[str, str]:
    names = label_files(card.spec)
    labels = {
        names[index]: output.labels.to_text(output.ids or output.width)
        for index, output in enumerate(card.spec.outputs)
        if output.labels
    }
    if detector := card.spec.detector:
        labels[LABELS_NAME] = detector.labels.to_text()
    return labels | {CARD_NAME: card.model_dump_json()}
