"""Which arithmetic each op gets, so that the time and the harm of rounding together are least.

An op costs one thing in int8 and another in float. A tensor costs a conversion if the ops around it differ,
and does harm if any of them is in int8. A sum of such terms is minimized exactly by a minimum cut, with the
float ops on one side and the int8 ops on the other.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from edgeproof.graph.gates import gates_in
from edgeproof.graph.graph import FLOAT32, Graph, Op, Tensor
from edgeproof.graph.layers import is_pointwise
from edgeproof.quantize.costs import (
    OP_BYTES,
    Arithmetic,
    Core,
    Work,
    conversion_work,
    cycles,
    gate_work,
    scaling_work,
    work_of,
)
from edgeproof.quantize.kinds import MOVES
from edgeproof.support.arrays import Array

# Of the harm that a fixed scale does to a tensor, where each row gets its own. That spares about one bit.
DYNAMIC_HARM = 1 / 4

_UNSPOILT = 0.001  # of the time, which a dynamic-range layer may cost the ops behind it
# Times as long, that float ops take among int8 ones in ONNX Runtime on ARM. It transposes the map around
# them, and has no direct kernel for a depthwise layer.
_ELSEWHERE, _DEPTHWISE_ELSEWHERE = 1.3, 4
_FLOAT, _INT8 = 0, 1  # the nodes that stand for the two sides
# The solver takes int32. These resolve a millionth of the network's time, and leave room for sums.
_CAPACITY_OF_ONE, _MOST_CAPACITY, _UNCUTTABLE = 1e6, 2**26, 2**29


@dataclass(frozen=True)
class Devices:
    """The cores that an int8 file is made for."""

    main: Core
    others: tuple[Core, ...] = ()  # on which it must not be much slower for that
    has_dynamic: bool = True  # whether the runtime has dynamic-range layers
    has_bands: bool = True  # whether it runs a gate's bands as lookup tables
    only_xnnpack: bool = True  # which the costs are of. Elsewhere, no float op is taken to save time.

    @property
    def has_half(self) -> bool:
        return self.main in _IN_FLOAT32

    def without_half(self) -> "Devices":
        main, *others = dict.fromkeys(_IN_FLOAT32.get(core, core) for core in (self.main, *self.others))
        return replace(self, main=main, others=tuple(others))


_IN_FLOAT32 = {Core.A76_HALF: Core.A76, Core.A55_HALF: Core.A53}  # the nearest that is measured
PHONES = Devices(Core.A76_HALF, (Core.A55_HALF, Core.A72, Core.A53))
OTHER_RUNTIMES = Devices(
    Core.A76, (Core.A72, Core.A53), has_dynamic=False, has_bands=False, only_xnnpack=False
)
ANY_RUNTIME = replace(OTHER_RUNTIMES, has_bands=True)  # which cost the others no time


@dataclass(frozen=True)
class Assignment:
    """Each op is named by its output, which stays the same while the quantizer rescales its weights."""

    floats: frozenset[Tensor] = frozenset()
    dynamic: frozenset[Tensor] = frozenset()  # those of them whose weights are int8 all the same

    def with_exact(self, outputs: Collection[Tensor]) -> "Assignment":
        return Assignment(self.floats.union(outputs), self.dynamic.difference(outputs))

    def harm_left(self, around: Collection[Tensor], x: Tensor) -> float:
        """The share of its harm that `x` still does. `around` names the ops that make and read it."""
        if not self.floats.issuperset(around):
            return 1.0
        return DYNAMIC_HARM if self.dynamic.intersection(around) - {x} else 0.0


def ops_around(graph: Graph, x: Tensor) -> set[Op]:
    """A tensor stays float only if its maker does, and all its readers, through any ops that just move it."""
    ops, tensors = {graph.producers[x]} if x in graph.producers else set(), [x]
    while tensors:
        for reader in graph.consumers[tensors.pop()]:
            if reader not in ops and reader.kind in MOVES:
                tensors.extend(reader.outputs)
            ops.add(reader)
    return ops


class Assigner:
    """A cost is an array: cycles on the main core, cycles on each other one, and the file's bytes."""

    def __init__(self, graph: Graph, integer_ops: Collection[Op], devices: Devices) -> None:
        """`graph` is in float. Only `integer_ops` have a choice."""
        self._graph, self._devices = graph, devices
        self._node: dict[Op, int] = dict.fromkeys(graph.ops, _FLOAT)
        self._members: list[tuple[Op, ...]] = [(), ()]
        self._costs: list[dict[Arithmetic, Array]] = [{}, {}]
        self._fixed_cost = self._add_nodes(set(integer_ops))
        self._conversions = list(self._possible_conversions())
        self._all_int8 = self._cost(Assignment())
        self.int8_bytes = float(self._all_int8[-1])

    def relative_cost(self, assignment: Assignment) -> Array:
        """Over that of the network with all that can be in int8."""
        return np.asarray(self._cost(assignment) / self._all_int8)

    def best(
        self, harms: Mapping[Tensor, float], others_weight: float, kept: Collection[Tensor] = ()
    ) -> Assignment:
        """`harms` are in shares of the main core's time. The rest of a cost has `others_weight`.

        The makers of `kept` are in float whatever they cost.
        """
        others = len(self._all_int8) - 1
        prices = np.array([1, *[others_weight / others] * others]) / self._all_int8
        never_dynamic: set[Tensor] = set()
        while True:
            assignment = self._cheapest(harms, prices, kept, never_dynamic)
            if not (spoilers := {y for y in assignment.dynamic if self._spoils_half(y, assignment)}):
                return assignment
            never_dynamic |= spoilers

    def _spoils_half(self, y: Tensor, assignment: Assignment) -> bool:
        """XNNPACK runs a dynamic-range layer in float32, and then every float op that its output reaches."""
        reached, waiting = set(), [y] * self._devices.has_half
        while waiting:
            for op in self._graph.consumers[waiting.pop()]:
                if op not in reached and (op.output in assignment.floats or self._node[op] == _FLOAT):
                    reached.add(op)
                    waiting += op.outputs
        works = [work_of(op, "float") for op in reached if op.output not in assignment.dynamic]
        lost = sum(cycles(work, Core.A76) - cycles(work, Core.A76_HALF) for work in works)
        return bool(lost > _UNSPOILT * self._all_int8[0])

    def _cheapest(
        self,
        harms: Mapping[Tensor, float],
        prices: Array,
        kept: Collection[Tensor],
        never_dynamic: set[Tensor],
    ) -> Assignment:
        cut, dynamic = _Cut(len(self._members)), set()
        input_harms: dict[int, float] = defaultdict(float)
        for x, harm in harms.items():
            nodes = {op: self._node[op] for op in ops_around(self._graph, x)}
            cut.charge_unless_all_float(nodes.values(), harm)
            for op, node in nodes.items():
                input_harms[node] += harm * (op.output is not x)
        for nodes_around, cost in self._conversions:
            cut.charge_unless_all_alike(nodes_around, float(cost @ prices))
        for node, costs in enumerate(self._costs[2:], 2):
            price = costs["float"] @ prices
            if "dynamic" in costs and self._members[node][0].output not in never_dynamic:
                dynamic_price = costs["dynamic"] @ prices + DYNAMIC_HARM * input_harms[node]
                dynamic |= {node} if dynamic_price < price else set()
                price = min(price, dynamic_price)
            is_kept = self._members[node][-1].output in kept
            cut.charge_if_float(node, -math.inf if is_kept else price - costs["int8"] @ prices)
        floats = cut.float_side()
        return Assignment(self._outputs_of(floats), self._outputs_of(floats & dynamic))

    def _add_nodes(self, integer_ops: set[Op]) -> Array:
        """One for each op, or for the ops of a gate together. Returns the cost of those that have none."""
        gates = {op: gate for gate in gates_in(self._graph) for op in gate.ops}
        fixed_cost = self._cost_of({})
        for op in self._graph.ops:
            if op not in integer_ops:
                fixed_cost += self._cost_of(work_of(op, "float"), _weight_bytes(op, "float"))
            elif _holds_pixels(self._graph, op.output):  # a frame, which int8 holds exactly
                self._node[op] = _INT8
                fixed_cost += self._cost_of(work_of(op, "int8"))
            elif (gate := gates.get(op)) and integer_ops.issuperset(gate.ops):
                if op is gate.layer:
                    self._add_node(
                        gate.ops, {one: gate_work(self._graph, gate, one) for one in ("int8", "float")}
                    )
            else:
                choices: list[Arithmetic] = ["int8", "float"]
                if self._devices.has_dynamic and is_pointwise(op) and op.groups == 1:
                    choices.append("dynamic")
                self._add_node((op,), {one: work_of(op, one) for one in choices})
        return fixed_cost

    def _add_node(self, ops: tuple[Op, ...], works: Mapping[Arithmetic, Work]) -> None:
        costs = {one: self._cost_of(work, _weight_bytes(ops[-1], one)) for one, work in works.items()}
        if not self._devices.only_xnnpack:
            costs["float"] = np.maximum(costs["float"], costs["int8"])
            costs["float"][:-1] *= _DEPTHWISE_ELSEWHERE if ops[-1].kind == "DEPTHWISE_CONV_2D" else _ELSEWHERE
        self._node |= dict.fromkeys(ops, len(self._members))
        self._members.append(ops)
        self._costs.append(costs)

    def _possible_conversions(self) -> Iterable[tuple[set[int], Array]]:
        """For each tensor: the nodes around it, and what it costs if they differ."""
        graph = self._graph
        # In float, a gate has no slopes. So beside int8, a product gives its channels their scales.
        scaled = {x for gate in gates_in(graph) for x in (gate.x, gate.product.output)}
        # And pixels are too large for float16's smallest weights.
        scaled |= {op.input for op in graph.ops if op.has_weights and _holds_pixels(graph, op.input)}
        for x in (*graph.inputs, *graph.producers):
            maker = self._node[graph.producers[x]] if x in graph.producers else _FLOAT
            nodes = {_INT8 if x in graph.images else maker, *(self._node[op] for op in graph.consumers[x])}
            nodes |= {_FLOAT} if x in graph.outputs else set()
            if x.dtype == FLOAT32 and len(nodes) > 1:
                scaling = scaling_work(x) if x in scaled else {}
                yield nodes, self._cost_of(conversion_work(x)) + self._cost_of(scaling)

    def _cost(self, assignment: Assignment) -> Array:
        cost, floats = self._fixed_cost.copy(), {_FLOAT}
        for node, (ops, costs) in enumerate(zip(self._members[2:], self._costs[2:], strict=True), 2):
            if (y := ops[-1].output) in assignment.floats:
                floats.add(node)
                cost += costs["dynamic" if y in assignment.dynamic else "float"]
            else:
                cost += costs["int8"]
        conversions = (one for nodes, one in self._conversions if nodes & floats and nodes - floats)
        return np.asarray(sum(conversions, cost))

    def _cost_of(self, work: Work, weight_bytes: int = 0) -> Array:
        times = (cycles(work, core) for core in (self._devices.main, *self._devices.others))
        return np.array([*times, weight_bytes + OP_BYTES * work.get("op", 0)], float)

    def _outputs_of(self, nodes: Iterable[int]) -> frozenset[Tensor]:
        return frozenset(op.output for node in nodes for op in self._members[node])


def _holds_pixels(graph: Graph, x: Tensor) -> bool:
    while x in graph.producers and graph.producers[x].kind in MOVES:
        x = graph.producers[x].input
    return x in graph.images


def _weight_bytes(op: Op, arithmetic: Arithmetic) -> int:
    width = FLOAT32.itemsize if arithmetic == "float" else 1
    return width * op.weights.size if op.has_weights else 0


class _Cut:
    """An edge is paid for where it leads from the float side to the int8 side."""

    def __init__(self, nodes: int) -> None:
        self._choices = self._nodes = nodes
        self._edges: list[tuple[int, int, float]] = [(_FLOAT, _INT8, 0)]

    def charge_if_float(self, node: int, price: float) -> None:
        """A price under zero is charged if it is in int8."""
        self._charge(*((node, _INT8) if price > 0 else (_FLOAT, node)), abs(price))

    def charge_unless_all_float(self, nodes: Iterable[int], price: float) -> None:
        all_float = self._new_node()
        self._charge(_FLOAT, all_float, price)
        self._edges += [(all_float, node, _UNCUTTABLE) for node in set(nodes)]

    def charge_unless_all_alike(self, nodes: Collection[int], price: float) -> None:
        """It is charged twice where they differ and once where they do not, which comes to the same."""
        self.charge_unless_all_float(nodes, price)
        any_float = self._new_node()
        self._charge(any_float, _INT8, price)
        self._edges += [(node, any_float, _UNCUTTABLE) for node in nodes]

    def float_side(self) -> set[int]:
        """The smallest, where several are as cheap: what the maximum flow leaves within reach."""
        starts, ends, capacities = np.array(self._edges, np.int32).T
        network = csr_array((capacities, (starts, ends)), shape=(self._nodes, self._nodes))
        unsaturated = network - maximum_flow(network, _FLOAT, _INT8).flow > 0
        reached = breadth_first_order(unsaturated, _FLOAT, return_predecessors=False)
        return set(reached[reached < self._choices].tolist())

    def _charge(self, start: int, end: int, price: float) -> None:
        self._edges.append((start, end, round(min(price * _CAPACITY_OF_ONE, _MOST_CAPACITY))))

    def _new_node(self) -> int:
        self._nodes += 1
        return self._nodes - 1
