"""Connections to the broker, with the part of nats-py's interface that Roost uses.

A connection keeps its messages in order, unless it stalls, breaks or is in a storm. As nats-py does, a
service's connection holds back what is sent while it knows that it is broken, and sends it on reconnecting.
"""

import json
from collections import Counter
from types import SimpleNamespace

import nats.errors

UP, DOWN = 0, 1


def message(subject, data=b"", reply="", headers=None, metadata=None):
    return SimpleNamespace(
        subject=subject, data=data, reply=reply, headers=headers, header=headers, metadata=metadata
    )


class Network:
    def __init__(self, kernel):
        self.kernel = kernel
        self.links = []
        self.subscriptions = {}
        self.storm_until = 0.0
        self.on_answer = lambda subject, headers, reply: None

    def cut(self, host, length_s, noticed_after_s):
        host.cut_until = max(host.cut_until, self.kernel.now + length_s)
        for link in self.links_of(host):
            link.sever(noticed_after_s)

    def links_of(self, host):
        self.links = [link for link in self.links if link.is_open]
        return [link for link in self.links if link.process.host is host]

    def route(self, sent, inbox=None):
        """False if nobody listens."""
        listeners = [
            each for each in self.subscriptions.get(inbox or sent.subject, ()) if each.link.is_attached
        ]
        for each in listeners:
            each.link.carry(DOWN, each.deliver, sent)
        return bool(listeners)


class Subscription:
    def __init__(self, link, subject, receive):
        self.link, self.subject, self._receive = link, subject, receive
        self._all = link.network.subscriptions.setdefault(subject, [])
        self._all.append(self)

    def deliver(self, sent):
        if self in self._all:
            self._receive(sent)

    def cancel(self):
        self._all.remove(self)

    async def unsubscribe(self):
        self.cancel()


class Link:
    # One broker stands for a whole cluster, and no link is slow.
    servers, stats, _transport = ("nats://one",), Counter(), None

    def __init__(self, broker, user, on_reconnect=None):
        self.broker, self.network, self.kernel = broker, broker.network, broker.kernel
        self.process = self.kernel.current
        self.is_open = self.is_connected = self.is_attached = True
        self._user, self._on_reconnect = user, on_reconnect
        self._clear_at = [0.0, 0.0]
        self._session = 0
        self._held_back = []
        self.network.links.append(self)
        self.process.on_death.append(self._died)

    def stall(self, direction, length_s):
        self._clear_at[direction] = max(self._clear_at[direction], self.kernel.now + length_s)

    def sever(self, noticed_after_s):
        if self.is_attached:
            self.is_attached = False
            self._session += 1
            self.process.call_later(noticed_after_s, self._try_again)

    def carry(self, direction, arrive, *args):
        kernel, random = self.kernel, self.kernel.random
        if not self.is_attached:
            self._held_back += [(arrive, args)] if direction == UP and not self.is_connected else []
            return
        due = max(self._clear_at[direction], kernel.now + 0.0002 + random.random() * 0.002) + 1e-7
        self._clear_at[direction], delays = due, [due - kernel.now]
        if kernel.now < self.network.storm_until and (luck := random.random()) < 0.15:
            late = delays[0] + random.expovariate(0.5)
            fate, delays = [("loses", []), ("delays", [late]), ("repeats", [*delays, late])][int(luck * 20)]
            what = getattr(args[0], "subject", "a message")
            kernel.tell(
                f"the network {fate} {what} {'from' if direction == UP else 'to'} {self.process.name}"
            )
        if direction == DOWN and kernel.now < self.process.host.echo_until:
            delays.append(self.process.host.echo_until - kernel.now + random.random() / 2)
        if direction == DOWN and kernel.now < self.process.host.deaf_until:
            delays = []
        receiver = kernel.nature if direction == UP else self.process
        for delay_s in delays:
            receiver.call_later(delay_s, self._arrive, self._session, due, arrive, args)

    def _arrive(self, session, due, arrive, args):
        # What had reached a paused process's socket is still there, whatever became of the connection.
        if session == self._session or (
            self.process.awake_since > due and self.kernel.current is self.process
        ):
            arrive(*args)

    def _try_again(self):
        self.is_connected = False
        if self._on_reconnect is None:
            self.is_open = False
        elif (left_s := self.process.host.cut_until - self.kernel.now) > 0:
            self.process.call_later(left_s + self.kernel.random.random() / 5, self._try_again)
        elif self.is_open:
            self.is_connected = self.is_attached = True
            self._clear_at = [0.0, 0.0]
            held_back, self._held_back = self._held_back, []
            for arrive, args in held_back:
                self.carry(UP, arrive, *args)
            self.process.create_task(self._on_reconnect())

    def _died(self):
        self.is_open = self.is_connected = self.is_attached = False
        # Its last messages may or may not have left it.
        self._session += self.kernel.random.random() < 0.5

    async def close(self):
        self.is_open = self.is_connected = self.is_attached = False

    drain = close

    async def flush(self, timeout):
        await self.call(timeout, bool)

    async def force_reconnect(self):
        self.sever(0)

    def new_inbox(self):
        return f"inbox.{next(self.kernel.order)}"

    def jetstream(self, timeout=5):
        return self.broker.streams_for(self, timeout)

    async def subscribe(self, subject, cb, **_):
        return Subscription(self, subject, lambda sent: self.process.create_task(cb(sent)))

    async def publish(self, subject, payload=b"", reply="", headers=None):
        self.carry(UP, self.broker.take, message(subject, payload, reply, headers))

    async def request(self, subject, payload, timeout, headers=None):
        if subject.startswith("$JS.API.STREAM.INFO."):
            return await self.call(timeout, self.broker.tell_time)
        answer = self.process.create_future()
        inbox = Subscription(self, self.new_inbox(), lambda reply: _settle(answer, reply))
        is_user = not self._user.startswith(("roost:", "machine:"))
        named = {"Nats-Request-Info": json.dumps({"user": self._user})} if is_user else {}

        def route(sent):
            if not self.network.route(sent):
                self.carry(DOWN, _settle, answer, nats.errors.NoRespondersError())

        self.carry(UP, route, message(subject, payload, inbox.subject, (headers or {}) | named))
        try:
            reply = await self._within(timeout, answer)
        finally:
            inbox.cancel()
        self.network.on_answer(subject, headers, reply)
        return reply

    async def call(self, timeout_s, action, *args):
        """A request that the broker itself answers."""
        answer = self.process.create_future()

        def act(_):
            try:
                outcome = action(*args)
            except nats.errors.Error as error:
                outcome = error
            self.carry(DOWN, _settle, answer, outcome)

        self.carry(UP, act, message(action.__name__))
        return await self._within(timeout_s, answer)

    async def _within(self, timeout_s, answer):
        timer = self.process.call_later(timeout_s, _settle, answer, nats.errors.TimeoutError())
        try:
            return await answer
        finally:
            timer.cancel()


def _settle(answer, outcome):
    if not answer.done():
        (answer.set_exception if isinstance(outcome, Exception) else answer.set_result)(outcome)
