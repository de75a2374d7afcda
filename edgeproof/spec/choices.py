"""The types that options and records share. It imports no library, so that `--help` is quick."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

Format: TypeAlias = Literal["tflite", "onnx"]
Device: TypeAlias = Literal["cpu", "gpu", "npu", "mcu"]  # the kinds that `--for` takes
Accelerator: TypeAlias = Literal["cpu", "gpu", "nnapi", "npu"]  # of a phone
Language: TypeAlias = Literal["python", "kotlin", "web"]  # of an app
Fit: TypeAlias = Literal["crop", "stretch", "pad"]
Filter: TypeAlias = Literal["bilinear", "antialiased", "bicubic", "nearest"]  # as --resample names them
Color: TypeAlias = int | str | Sequence[int]  # a grey level, or red, green and blue; also as text
# One number, three for red, green and blue, or text such as "0.5" or "B=104,G=117,R=123".
ChannelValues: TypeAlias = str | float | Sequence[float]
