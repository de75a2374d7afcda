"""`edgeproof list`"""

import json
from typing import Annotated

import typer
from rich.table import Table

from edgeproof.cli.console import stdout
from edgeproof.models.catalog import FAMILIES, VARIANTS
from edgeproof.models.variant import Variant


def command(as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """List the built-in networks and their published weights."""
    if as_json:
        stdout.out(json.dumps([_entry(variant) for variant in VARIANTS.values()], indent=2))
        return
    table = Table("Model", "Family", "Input", "Classes", "Weights", box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    for variant in VARIANTS.values():
        table.add_row(
            variant.name,
            variant.family + (" *" if FAMILIES[variant.family] == variant.name else ""),
            "x".join(map(str, variant.task.preprocess.shape)),
            str(variant.task.classes),
            _weights(variant),
        )
    stdout.print(table)
    stdout.print(
        "\n* The family's name stands for this model. Any model builds untrained with --weights random."
    )


def _entry(variant: Variant) -> dict[str, object]:
    return {
        "name": variant.name,
        "family": variant.family,
        "family_default": FAMILIES[variant.family] == variant.name,
        "input_shape": variant.task.preprocess.shape,
        "classes": variant.task.classes,
        "paper": variant.paper,
        "ships_trained_on": variant.shipped or None,
        "weights": [
            {"source": each.source, "licence": each.licence, "width": each.width, "size": each.size}
            for each in variant.checkpoints
        ],
    }


def _weights(variant: Variant) -> str:
    if variant.shipped:
        return f"ours, on {variant.shipped}"
    publishers = ", ".join(dict.fromkeys(each.publisher for each in variant.checkpoints)) or "none"
    widths = sorted({each.width for each in variant.checkpoints})
    return (
        f"{publishers}; widths {' '.join(f'{width:g}' for width in widths)}"
        if len(widths) > 1
        else publishers
    )
