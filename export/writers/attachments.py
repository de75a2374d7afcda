"""The texts that a file of either format carries: its labels and its card."""

from edgeproof.spec.artifact import CARD_NAME, LABELS_NAME, Card
from edgeproof.spec.model import ModelSpec


def label_files(spec: ModelSpec) -> dict[int, str]:
    """The name of the label file of each output that has labels, by the output's position."""
    labelled = [index for index, output in enumerate(spec.outputs) if output.labels]
    return {index: LABELS_NAME if index == labelled[0] else f"labels_{index}.txt" for index in labelled}


def attachments_of(card: Card) -> dict[str, str]:
    names = label_files(card.spec)
    labels = {
        names[index]: output.labels.to_text(output.ids or output.width)
        for index, output in enumerate(card.spec.outputs)
        if output.labels
    }
    return labels | {CARD_NAME: card.model_dump_json()}
