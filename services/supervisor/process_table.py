"""What `roost services` lists: the broker and the services of each head, as their heartbeats tell."""

import time
from dataclasses import replace

from roost.protocol.commands import ServiceInfo
from roost.services.runtime.heads import Head
from roost.services.runtime.topics import Beat
from roost.services.supervisor.child import Child
from roost.services.supervisor.health.watchdog import Hearing


class ProcessTable:
    def __init__(self, head: Head, broker: Child, children: list[Child], hearing: Hearing) -> None:
        self._head = head
        self._broker = broker
        self._children = children
        self._hearing = hearing
        # What each other head last said of its processes, and when.
        self._other_heads: dict[int, tuple[float, list[ServiceInfo]]] = {}

    async def heard_service(self, beat: Beat) -> None:
        self._broker.heard("broker")
        for child in self._children:
            if beat.name in child.services and child.pid == beat.pid:
                child.heard(beat.name, beat.standby)
                self._hearing.heard("service", beat.name)

    async def heard_head(self, rows: list[ServiceInfo]) -> None:
        self._hearing.heard("head", str(rows[0].head))
        if rows[0].head != self._head.number:
            self._other_heads[rows[0].head] = time.monotonic(), rows

    def own_rows(self) -> list[ServiceInfo]:
        rows = []
        for child in (self._broker, *self._children):
            if child.retired.is_set():
                continue
            for name in child.services:
                heard_at, is_standby = child.heartbeats.get(name, (None, False))
                age_s = heard_at and round(time.monotonic() - heard_at, 3)
                rows.append(
                    ServiceInfo(name, child.pid, age_s, child.restarts, self._head.number, is_standby)
                )
        return rows

    def all_rows(self) -> list[ServiceInfo]:
        # Whoever asks has come through it.
        self._broker.heard("broker")
        now, rows = time.monotonic(), self.own_rows()
        for number in set(range(1, self._head.replicas + 1)) - {self._head.number}:
            unheard = now, [ServiceInfo("broker", None, None, 0, number)]
            heard_at, theirs = self._other_heads.get(number, unheard)
            for row in theirs:
                age_s = row.heartbeat_age_s
                rows.append(
                    replace(row, heartbeat_age_s=None if age_s is None else round(age_s + now - heard_at, 3))
                )
        return sorted(rows, key=lambda row: row.head)
