"""Which passes the quantizer runs, and how far it trusts its samples."""

import math
from dataclasses import dataclass, replace

from edgeproof.graph.graph import Graph

PASSES = (
    "leave_room",
    "equalize",
    "stretch_gates",
    "clip_ranges",
    "refit",
    "gptq",
    "correct_bias",
    "mixed_precision",
)
# An image classifier does without these: rounding seldom changes the order of its logits.
VALUE_PASSES = ("float_ends", "standardize")
DETECTOR_PASSES = ("weigh_detections",)
ANY_DROP = 100  # points of --max-drop, at which no layer stays in float for accuracy
_STAND_IN_BUDGET = 0.8
_MANY_ADDITIONS = 150  # up to which the rounding of the shortcuts stays small


@dataclass(frozen=True)
class Settings:
    leave_room: bool = True
    equalize: bool = True
    stretch_gates: bool = True
    clip_ranges: bool = True
    refit: bool = True
    gptq: bool = True
    correct_bias: bool = True
    mixed_precision: bool = True
    float_ends: bool = True
    standardize: bool = True
    weigh_detections: bool = True
    band_gates: bool = True  # so that XNNPACK runs swish and hard-swish as tables
    harm_for_time: float = 1.2  # 1% of the time is worth 1.2% of the budget, for a table or a float layer
    prefer_float_kernels: bool = True  # for an op that a CPU runs faster on them
    symmetric: bool = False  # every range lies evenly around zero, as TensorRT asks
    one_dense_scale: bool = False  # older TFLite Micro gives all outputs of a dense layer the first one's
    integer_outputs: bool = False  # so that not even the ops behind the last layers stay in float
    budget: float = 1 / 4  # points of top-1 that are aimed at: a KL of 0.021 on ImageNet
    max_drop: float = 1.0  # points beyond which the file fails its check
    damping: float = 0.003  # added to the diagonal of each least-squares fit, as a share of it
    margin: float = 1.0  # each range is widened this many times
    logit_margin: float = 1.2  # and the top of a classifier's logits this many

    @property
    def passes(self) -> tuple[str, ...]:
        return tuple(name for name in PASSES + VALUE_PASSES + DETECTOR_PASSES if getattr(self, name))

    def without(self, *passes: str) -> "Settings":
        return replace(self, **dict.fromkeys(passes, False))

    def without_float_layers(self) -> "Settings":
        return self.without("mixed_precision", "float_ends", "prefer_float_kernels")

    def for_integer_ends(self) -> "Settings":
        return replace(self.without_float_layers(), standardize=False, integer_outputs=True)

    def for_stand_ins(self, is_proven: bool) -> "Settings":
        """Real photos reach further than stand-ins do, and the network is far surer of them.

        So less harm is let pass on them, though time is worth as much. Weights that are not proven on real
        photos get less of both: a weak net loses more top-1 to a KL.
        """
        share = _STAND_IN_BUDGET if is_proven else 1 / 2
        return replace(
            self,
            budget=share * self.budget,
            harm_for_time=self.harm_for_time / (share if is_proven else 1),
            damping=0.03,
            margin=1.2,
            logit_margin=1.7,
        )

    def for_compressed_weights(self) -> "Settings":
        """Zeros stay zeros, and equal weights stay equal."""
        return self.without("equalize", "stretch_gates", "refit", "gptq", "standardize")

    def for_random_weights(self, graph: Graph) -> "Settings":
        """Such a file is only timed: a few images and wide ranges do, and it has no use for float layers.

        Each addition rounds its shortcut anew, so a net with hundreds of them cannot spare as many levels.
        """
        additions = sum(op.kind == "ADD" and len(op.variables) == 2 for op in graph.ops)
        margin = max(1.2, 3.0 / math.sqrt(max(1.0, additions / _MANY_ADDITIONS)))
        return replace(
            self.without("leave_room", "refit", "gptq", "mixed_precision"), margin=margin, logit_margin=3.0
        )


# Minimum-to-maximum ranges and nearest rounding, as the stock tools do.
PLAIN = Settings().without(*PASSES, *VALUE_PASSES, *DETECTOR_PASSES)
