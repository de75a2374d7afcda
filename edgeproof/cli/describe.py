"""`edgeproof describe`"""

from typing import Annotated

import typer

import edgeproof
from edgeproof.cli import model_options as options
from edgeproof.cli.console import show, stdout


def command(
    model: Annotated[str, typer.Argument(help=options.MODEL_HELP)],
    width: options.Width = None,
    size: options.Size = None,
    groups: options.Groups = None,
    classes: options.Classes = None,
    activation: options.Activation = None,
    shuffle: options.Shuffle = True,
    decode: options.Decode = None,
    trust_code: options.TrustCode = False,
    layers: options.Layers = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show a network's parameters, MACs, memory and stages."""
    keywords = locals().copy()
    del keywords["as_json"]
    description = edgeproof.describe(**keywords)
    if as_json:
        stdout.out(description.model_dump_json(indent=2))
    else:
        show(description.parts())
