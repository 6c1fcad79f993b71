"""From the steps that a user has chained to the jobs that run them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mr._code import Needs
from mr._selectors import Selector
from mr._shuffles import Mix, Shuffle, Sort
from mr._sinks import Sink
from mr._sources import Source
from mr._steps import Batches, Each, Numbered, Step, Unnumbered

RECORDS = Sink("records")


@dataclass(frozen=True)
class Read:
    label: str
    source: Source
    paths: tuple[str, ...] = ()
    # The engine's, for these paths alone.
    properties: Mapping[str, str] = field(default_factory=dict)
    # In place of paths.
    items: Sequence[Any] | None = None


@dataclass(frozen=True)
class Write:
    """With no path, it writes what only this run reads."""

    label: str
    path: str | None = None
    sink: Sink = RECORDS
    files: int | None = None
    overwrite: bool = False
    resume: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """With no operation, it is the union of its parents."""

    operation: Read | Step | Shuffle | Write | None
    parents: tuple["Node", ...] = ()
    needs: Needs = field(default_factory=Needs)


@dataclass(frozen=True)
class Branch:
    input: "Read | Stage"
    steps: tuple[Step, ...] = ()
    side: int = 0


@dataclass(frozen=True)
class Flow:
    """What one job does, so far."""

    branches: tuple[Branch, ...]
    shuffle: Shuffle | None = None
    after_shuffle: tuple[Step, ...] = ()

    def then(self, step: Step) -> "Flow":
        if self.shuffle:
            return replace(self, after_shuffle=(*self.after_shuffle, step))
        return Flow(tuple(replace(branch, steps=(*branch.steps, step)) for branch in self.branches))


@dataclass(frozen=True, eq=False)
class Stage:
    """One job. `node` is set if the user has named its output."""

    number: int
    flow: Flow
    write: Write
    node: Node | None = None

    def steps(self) -> str:
        def of(steps: Sequence[object]) -> list[str]:
            return [text for step in steps if step and (text := str(step))]

        starts = [
            " → ".join(
                [
                    one.input.label if isinstance(one.input, Read) else f"job {one.input.number}",
                    *of(one.steps),
                ]
            )
            for one in self.flow.branches
        ]
        start = starts[0] if len(starts) == 1 else f"({', '.join(starts)})"
        return " → ".join([start, *of([self.flow.shuffle, *self.flow.after_shuffle, self.write.label])])


def reading_of(write: Write) -> Read:
    return Read(write.label, Source("records"), (write.path,) if write.path else (), {"mr.input.raw": "true"})


def in_order(last: Node, is_leaf: Callable[[Node], bool] = lambda _: False) -> Iterator[Node]:
    """Each node once, after its parents. A loop can make a chain too long for recursion."""
    seen, ahead = set(), [(last, False)]
    while ahead:
        node, has_parents_done = ahead.pop()
        if has_parents_done:
            yield node
        elif node not in seen:
            seen.add(node)
            ahead.append((node, True))
            ahead += [] if is_leaf(node) else [(parent, False) for parent in reversed(node.parents)]


def plan(last: Node, is_done: Callable[[Node], bool]) -> list[Stage]:
    """`last` is a write. `is_done` is asked once about each write that is needed, and nothing runs for one
    that is."""
    done: set[Node] = set()

    def is_leaf(node: Node) -> bool:
        if isinstance(node.operation, Write) and is_done(node):
            done.add(node)
        return node in done

    nodes = list(in_order(last, is_leaf))
    uses = Counter(parent for node in nodes if node not in done for parent in node.parents)
    planner = _Planner()
    flows: dict[Node, Flow] = {}
    for node in nodes:
        operation, parents = node.operation, [flows[parent] for parent in node.parents if node not in done]
        if isinstance(operation, Read):
            flow = Flow((Branch(operation),))
        elif isinstance(operation, Write):
            if parents:
                planner.write(parents[0], operation, node)
            flow = Flow((Branch(reading_of(operation)),))
        elif isinstance(operation, Step):
            flow = parents[0].then(operation)
        else:
            flow = planner.bring_together(parents, operation)
        # What two steps read is made once.
        is_shared = uses[node] > 1 and (flow.shuffle or any(branch.steps for branch in flow.branches))
        flows[node] = planner.store(flow) if is_shared else flow
    return planner.stages


class _Planner:
    def __init__(self) -> None:
        self.stages: list[Stage] = []

    def store(self, flow: Flow) -> Flow:
        self.stages.append(Stage(len(self.stages) + 1, flow, Write("")))
        return Flow((Branch(self.stages[-1]),))

    def bring_together(self, parents: Sequence[Flow], shuffle: Shuffle | None) -> Flow:
        branches = []
        for side, flow in enumerate(parents):
            # A sort first runs its maps on a sample, for which no model is to be loaded.
            is_costly = (
                shuffle
                and shuffle.is_sorted
                and any(_is_costly(step) for one in flow.branches for step in one.steps)
            )
            flow = self.store(flow) if flow.shuffle or is_costly else flow
            branches += [replace(branch, side=side if shuffle else 0) for branch in flow.branches]
        return Flow(tuple(branches), shuffle)

    def write(self, flow: Flow, write: Write, node: Node) -> None:
        if write.files == 1 and not flow.shuffle:
            flow = Flow(flow.branches, Mix(None))
        elif write.files and not flow.shuffle:
            # A sample of the records' numbers tells where to cut, so the files are of a size and keep the
            # order.
            flow = Flow(
                self.store(flow.then(Numbered())).branches, Sort(Selector((0,)), False), (Unnumbered(),)
            )
        self.stages.append(Stage(len(self.stages) + 1, flow, write, node))


def _is_costly(step: Step) -> bool:
    return isinstance(step, Batches) or isinstance(step, Each) and step.code.is_class
