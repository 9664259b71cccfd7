"""JetStream in memory: fenced and deduplicated appends, pull consumers, and the Object Store."""

import asyncio
import contextlib
import json
from datetime import UTC, datetime
from types import SimpleNamespace

from nats.js import api
from nats.js.errors import APIError, NotFoundError

from roost.events import log
from roost.events.commits import Message
from roost.events.jetstream import NO_MESSAGE_CODE
from roost.services.runtime import objects
from tests.simulator.kernel import START
from tests.simulator.network import Network, message

PULL_PREFIX = f"$JS.API.CONSUMER.MSG.NEXT.{log.STREAM}."
WRONG_LAST_SEQUENCE = 10071


class Broker:
    def __init__(self, kernel, fences):
        self.kernel, self.network, self._fences = kernel, Network(kernel), fences
        self.log, self.consumers, self.objects = [], {}, {}
        self.on_commit = lambda commit, process: None
        self.on_purge = lambda commit: None
        self._purged = set()
        self._last_by_subject, self._by_id, self._other_messages = {}, {}, 0
        # Versions of the broker differ in which check they make first.
        self._fences_first = kernel.random.random() < 0.5

    def streams_for(self, link, timeout_s):
        return Streams(self, link, timeout_s)

    def take(self, sent):
        if not sent.subject.startswith(PULL_PREFIX):
            self.network.route(sent)
        elif consumer := self.consumers.get(sent.subject.removeprefix(PULL_PREFIX)):
            pull = json.loads(sent.data)
            consumer.pulls.append(waiting := SimpleNamespace(inbox=sent.reply, left=pull["batch"]))
            waiting.expiry = self.kernel.after(pull["expires"] / 1e9, self._expire, consumer, waiting)
            self._feed(consumer)

    def append(self, subject, body, headers, process):
        last, earlier = self._last_by_subject.get(subject), self._by_id.get(headers.get(api.Header.MSG_ID))
        expected = headers.get(api.Header.EXPECTED_LAST_SUBJECT_SEQUENCE)
        is_fenced = expected is not None and int(expected) != (last.seq if last else 0)
        is_fenced &= self._fences or not subject.startswith(log.SUBJECT_PREFIX)
        if earlier and not (is_fenced and self._fences_first):
            return SimpleNamespace(seq=earlier.seq, duplicate=True)
        if is_fenced:
            raise APIError(code=400, err_code=WRONG_LAST_SEQUENCE, description="wrong last sequence")
        stored = self._last_by_subject[subject] = message(subject, body, headers=headers)
        if subject.startswith(log.SUBJECT_PREFIX):
            self.log.append(stored)
            stored.seq, stored.at = len(self.log), START + self.kernel.now
            stored.time = datetime.fromtimestamp(stored.at, UTC)
            self._by_id[headers[api.Header.MSG_ID]] = stored
            self.on_commit(
                Message(stored.seq, stored.at, subject.removeprefix(log.SUBJECT_PREFIX), body), process
            )
            for consumer in self.consumers.values():
                self._feed(consumer)
        else:
            stored.seq = self._other_messages = self._other_messages + 1
        return SimpleNamespace(seq=stored.seq, duplicate=False)

    def find_message(self, sequence, subject):
        if sequence and subject:
            if found := next((each for each in self.log[sequence - 1 :] if each.subject == subject), None):
                return found
        elif subject in self._last_by_subject:
            return self._last_by_subject[subject]
        elif sequence and sequence <= len(self.log) and sequence not in self._purged:
            return self.log[sequence - 1]
        raise NotFoundError(err_code=NO_MESSAGE_CODE)

    def last_message(self, subject):
        return self._last_by_subject.get(subject)

    def stream(self):
        return [each for each in self.log if each.seq not in self._purged]

    def purge(self, before, subject):
        for each in self.stream():
            if each.subject == subject and (each.seq < before or before <= 1):
                self.on_purge(each)
                self._purged.add(each.seq)
                if each is self._last_by_subject[subject]:
                    del self._last_by_subject[subject]

    def describe_log(self, subject):
        subjects = {subject: 1} if subject in self._last_by_subject else None
        return SimpleNamespace(
            state=SimpleNamespace(last_seq=len(self.log), subjects=subjects, messages=0, bytes=0),
            config=SimpleNamespace(num_replicas=1, deny_purge=False),
        )

    def tell_time(self):
        now = datetime.fromtimestamp(START + self.kernel.now, UTC)
        return message("", json.dumps({"ts": now.isoformat()}).encode())

    def add_consumer(self, first_sequence):
        name = str(next(self.kernel.order))
        self.consumers[name] = SimpleNamespace(name=name, sequence=first_sequence - 1, pulls=[])
        return self.consumers[name]

    def _feed(self, consumer):
        while consumer.pulls and consumer.sequence < len(self.log):
            pull, stored = consumer.pulls[0], self.log[consumer.sequence]
            consumer.sequence += 1
            if stored.seq in self._purged:
                continue
            pull.left -= 1
            if not pull.left:
                consumer.pulls.pop(0).expiry.cancel()
            metadata = SimpleNamespace(
                sequence=SimpleNamespace(stream=stored.seq),
                num_pending=len(self.log) - stored.seq,
                timestamp=SimpleNamespace(timestamp=stored.at.__float__),
            )
            self.network.route(
                message(stored.subject, stored.data, "ack", stored.headers, metadata), pull.inbox
            )

    def _expire(self, consumer, pull):
        consumer.pulls = [each for each in consumer.pulls if each is not pull]
        self.network.route(message(pull.inbox, headers={api.Header.STATUS: "408"}))


class Streams:
    """In place of nats-py's JetStream context."""

    _prefix = api.DEFAULT_PREFIX

    def __init__(self, broker, link, timeout_s):
        self.broker, self._link, self._timeout_s = broker, link, timeout_s

    def call(self, action, *args):
        return self._link.call(self._timeout_s, action, *args)

    def publish(self, subject, payload, headers=None, **_):
        return self.call(self.broker.append, subject, payload, headers or {}, self._link.process)

    async def get_msg(self, stream, seq=None, subject=None, **_):
        return await self.call(self.broker.find_message, seq, subject)

    def stream_info(self, stream, subjects=None):
        return self.call(self.broker.describe_log, subjects)

    def purge_stream(self, stream, seq, subject):
        return self.call(self.broker.purge, seq, subject)

    def add_consumer(self, stream, opt_start_seq, **_):
        return self.call(self.broker.add_consumer, opt_start_seq)


class ObjectStore(objects.Objects):
    """An object travels whole, once its host can reach the broker."""

    def __init__(self, broker, address):
        super().__init__(address)
        self._kernel, self._stored = broker.kernel, broker.objects

    async def put(self, name, source):
        source.seek(0)
        async with self._round_trip():
            self._stored[name] = source.read()

    async def get(self, name, target):
        async with self._round_trip():
            if name not in self._stored:
                raise objects.ObjectError("it is not in the Object Store")
            target.seek(0)
            target.truncate()
            target.write(self._stored[name])
            target.seek(0)

    async def has(self, name):
        async with self._round_trip():
            return name in self._stored

    async def names(self):
        async with self._round_trip():
            return list(self._stored)

    async def room(self):
        return objects.Room(2**30, 2**30)

    async def delete(self, *names):
        for name in names:
            async with self._round_trip():
                self._stored.pop(name, None)

    @contextlib.asynccontextmanager
    async def _round_trip(self):
        await self._travel()
        yield
        await self._travel()

    async def _travel(self):
        await asyncio.sleep(self._kernel.random.expovariate(200))
        await self._kernel.current.host.reachable()
