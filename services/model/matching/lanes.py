"""Each account's lane of shapes, and the order in which the lanes are served.

The usage of all accounts that run nothing decays at one rate, so their order lasts, and they are kept in
trees. Only the accounts that have runs are compared anew.
"""

import heapq
from collections.abc import Callable, Hashable, Iterator
from operator import itemgetter

from roost.services.model.matching import fair_share
from roost.services.model.matching.candidates import Openings
from roost.services.model.matching.fair_share import Standing
from roost.services.model.matching.shapes import Shape
from roost.services.model.matching.tree import Node, Tree
from roost.services.model.run import Job
from roost.services.model.world import World

# Of accounts that stand alike, the one with the older job is served first.
Position = tuple[Standing, Job]


class Lane(Tree[Shape]):
    def __init__(self, account: str) -> None:
        super().__init__()
        self.account = account
        self.filed_in: Tree[Lane] | None = None

    @property
    def oldest(self) -> Job:
        """None of its jobs is older."""
        first = self.end(0)
        return first.job if first.demand.priority == self.end(-1).demand.priority else (0, 0)


class Lanes:
    def __init__(self, world: World) -> None:
        self._world = world
        self.by_account: dict[str, Lane] = {}
        self._busy: dict[str, Lane] = {}
        self._quiet: dict[Hashable, Tree[Lane]] = {}
        self._unfiled: dict[str, Lane] = {}

    def add(self, shape: Shape) -> None:
        account = shape.demand.account
        if account not in self.by_account:
            self.by_account[account] = Lane(account)
        self.by_account[account].add(shape)
        self.account_changed(account)

    def remove(self, shape: Shape) -> None:
        lane = self.by_account[shape.demand.account]
        lane.remove(shape)
        self.account_changed(lane.account)
        if lane.is_empty:
            del self.by_account[lane.account], self._unfiled[lane.account]

    def account_changed(self, account: str) -> None:
        """Call whenever its ledger or its factor changes."""
        if (lane := self.by_account.get(account)) is None:
            return
        if lane.filed_in:
            lane.filed_in.remove(lane)
        self._busy.pop(account, None)
        lane.filed_in, self._unfiled[account] = None, lane

    def in_order(
        self, now: float, skips: Callable[[Node], bool], openings: Openings | None = None
    ) -> Iterator[tuple[Position, Lane]]:
        """Each with the best position that a job of its can have. It takes what `Tree.walk` does."""
        if len(self.by_account) == 1:
            [lane] = self.by_account.values()
            return iter([] if skips(lane) else [(((0, 0.0), (0, 0)), lane)])

        def placed(lane: Lane) -> tuple[Position, Lane]:
            return (fair_share.standing(self._world, lane.account, now), lane.oldest), lane

        self._file()
        busy = sorted((placed(lane) for lane in self._busy.values() if not skips(lane)), key=itemgetter(0))
        quiet = (map(placed, tree.walk(skips, openings)) for tree in self._quiet.values() if not skips(tree))
        return heapq.merge(busy, *quiet, key=itemgetter(0))

    def _file(self) -> None:
        for account, lane in self._unfiled.items():
            if account in self._world.accounts.running:
                self._busy[account] = lane
                continue
            kind, order = fair_share.lasting_order(self._world, account)
            if kind not in self._quiet:
                self._quiet[kind] = Tree()
            lane.key, lane.filed_in = (order, lane.oldest), self._quiet[kind]
            lane.filed_in.add(lane)
        self._unfiled = {}
