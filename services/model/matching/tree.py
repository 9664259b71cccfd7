"""A sorted tree of waiting jobs, whose branches remember that nothing under them can start.

A search marks a branch once it has passed everything under it. Later searches skip the whole branch, unless a
machine has gained the room that one of its jobs lacked, or one of its holdups has ended. Any change under a
branch makes it forget. So a search costs the depth of the tree, and not the number of jobs that wait.
"""

import bisect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any, Generic, TypeVar

from roost.services.model.matching import holdups
from roost.services.model.matching.candidates import Openings
from roost.services.model.matching.holdups import Holdups
from roost.services.model.run import Amounts, Machine

MAX_CHILDREN = 8

_KEY = attrgetter("key")


class Node(ABC):
    key: Any = None
    parent: "Tree[Any] | None" = None
    # The last note of the openings at which nothing here could start, if that is known.
    passed_at: int | None = None
    holdups: Holdups = {}  # noqa: RUF012
    _passed_in_round = -1

    @abstractmethod
    def shortage(self, machine: Machine, now: float) -> Amounts | None:
        """Of a passed node: nothing can start on the machine until it has one of these amounts free.

        None if something may start there now.
        """

    @abstractmethod
    def waiting_since(self, machine: Machine, now: float) -> float:
        """Of a passed node: the earliest time since which a job has waited for this machine's room."""

    def is_still_passed(self, openings: Openings, round_number: int, now: float) -> bool:
        if self.passed_at is None:
            return False
        # Within a round, room is only taken.
        if self._passed_in_round == round_number or (
            all(lasts(now) for lasts in {holdup.lasts for holdup in self.holdups.values()})
            and all(self.shortage(machine, now) is not None for machine in openings.since(self.passed_at))
        ):
            self.passed_at, self._passed_in_round = openings.last_note, round_number
            return True
        self.forget()
        return False

    def forget(self) -> None:
        # A node is passed only while all its children are.
        node: Node | None = self
        while node and node.passed_at is not None:
            node.passed_at, node.holdups = None, Node.holdups
            node = node.parent


N = TypeVar("N", bound=Node)


class Tree(Node, Generic[N]):
    """Also each of its branches."""

    def __init__(self, children: list[Any] | None = None, height: int = 0) -> None:
        self._adopt(children or [], height)
        # By machine. They are worked out when first asked for.
        self._shortages: dict[str, Amounts] = {}
        self._waiting_since: dict[str, float] = {}

    @property
    def is_empty(self) -> bool:
        return not self._children

    def end(self, side: int) -> N:
        """The first entry for 0, and the last for -1."""
        branch = self
        while branch._height:
            branch = branch._children[side]
        entry: N = branch._children[side]
        return entry

    def add(self, entry: N) -> None:
        branch = self
        while branch._height:
            branch = branch._children[branch._place_for(entry) - 1]
        bisect.insort(branch._children, entry, key=_KEY)
        entry.parent = branch
        branch.forget()
        while len(branch._children) > MAX_CHILDREN:
            branch = branch._split(is_root=branch is self)

    def remove(self, entry: N) -> None:
        node: Node = entry
        while node is not self:
            branch = node.parent
            assert branch
            branch.forget()
            branch._children.remove(node)
            node.parent = None
            if branch._children:
                return
            node = branch
        self._height = 0

    def walk(
        self, skips: Callable[[Node], bool] = lambda _: False, openings: Openings | None = None
    ) -> Iterator[N]:
        """The entries in order. Given the openings, it marks each branch whose entries were all passed."""
        for child in self._children:
            if skips(child):
                continue
            if self._height:
                yield from child.walk(skips, openings)
            else:
                yield child
        if openings and all(child.passed_at is not None for child in self._children):
            self.passed_at, self._shortages, self._waiting_since = openings.last_note, {}, {}
            self.holdups, self._passed_in_round = holdups.least(each.holdups for each in self._children), -1

    def shortage(self, machine: Machine, now: float) -> Amounts | None:
        least = self._shortages.get(machine.name)
        if least is None or any(amount <= machine.free(name) for name, amount in least.items()):
            least = {}
            for child in self._children:
                if (own := child.shortage(machine, now)) is None:
                    return None
                for name, amount in own.items():
                    least[name] = min(amount, least.get(name, amount))
            self._shortages[machine.name] = least
        return least

    def waiting_since(self, machine: Machine, now: float) -> float:
        if machine.name not in self._waiting_since:
            times = (child.waiting_since(machine, now) for child in self._children)
            self._waiting_since[machine.name] = min(times, default=math.inf)
        return self._waiting_since[machine.name]

    def _adopt(self, children: list[Any], height: int) -> None:
        self._children, self._height = children, height
        for child in children:
            child.parent = self

    def _place_for(self, node: Node) -> int:
        # The first branch takes all that is below the second's key, whatever its own.
        return bisect.bisect_right(self._children, node.key, 1, key=_KEY)

    def _split(self, is_root: bool) -> "Tree[N]":
        """Returns the branch that has gained a child."""
        half = len(self._children) // 2
        upper = Tree[N](self._children[half:], self._height)
        upper.key = upper._children[0].key
        del self._children[half:]
        if is_root:
            self._adopt([Tree[N](self._children, self._height), upper], self._height + 1)
            return self
        upper.parent = parent = self.parent
        assert parent
        parent._children.insert(parent._children.index(self) + 1, upper)
        return parent
