"""Doing things as a user: `await deputies.call(user, function, *args)`.

In a personal pool, or with `trust_users`, the function runs on a thread. Otherwise it runs on a thread of the
user's *deputy*: a process that has the user's account, no credentials, and no way back to root. So the kernel
decides what a path may reach, and a hung mount stalls one person. A function must work either way:

- It is defined in one of the modules named as `work`, or in one that they import, and counts on nothing that
  an earlier call left in memory.
- Its arguments are pickled, so a change to one is not seen by the caller. Two kinds are special:
  - An open binary file or pipe travels as its descriptor, and is the way to move much data. The two sides
    share its position, so open it with `buffering=0` or `seek` afterwards. The function leaves it open.
  - A `threading.Event` is set when the call is cancelled. Nothing else stops a function that has begun.
- Its result comes back as JSON, and is validated against its return annotation. Nothing is ever unpickled.
- `OSError`, `ValueError` and Roost's own errors are raised again in the caller, with their attributes. Any
  other becomes a `RuntimeError`. Its user can kill a deputy, which is a `DeputyLostError`, an `OSError`.
- The warnings that it logs go to the caller's log.
- A module that it imports late is in `process.LATE_IMPORTS`: the user may be unable to read Python's files.
"""

import asyncio
import contextvars
import errno
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any, TypeVar, TypeVarTuple

from roost.protocol.addresses import Address
from roost.services.model.settings import Settings
from roost.services.platform import accounts, processes, tags
from roost.services.platform.accounts import Account
from roost.services.runtime.deputies import wire

IDLE_S = 120
MAX_THREADS = 80
MAX_CALLS_AT_ONCE = 128
MAX_IDLE_CHANNELS = 16
MAX_REPLY_BYTES = 1 << 30

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class DeputyLostError(OSError):
    """The function may have done all, some or none of its work."""


class Deputies:
    def __init__(
        self, settings: Settings, address: Address, sees_files: bool = True, work: Sequence[ModuleType] = ()
    ) -> None:
        self.are_processes = accounts.keeps_users_apart(settings, bool(address.authority))
        self._policy = accounts.Policy(address.authority, settings.spare_uids, sees_files)
        self._accounts: dict[str, Account] = {}
        self._deputies: dict[str, _Deputy] = {}
        self._modules = [module.__name__ for module in work]
        # Its own, so that a user's hung mount starves nothing else in the process.
        self._threads = ThreadPoolExecutor(MAX_THREADS)

    async def account_of(self, user: str) -> Account | None:
        """Whom the user's work runs as here. None stands for this process's own account."""
        if not self.are_processes:
            return None
        if not self._policy.sees_files and user in self._accounts:
            return self._accounts[user]  # Here everyone has a spare uid, for good.
        # Each time, so that a group which the user has left or joined counts at once.
        found = await self._on_thread(self._policy.account_of, user)
        # A directory server that is away must not take running jobs' folders from them.
        if not found.is_spare or user not in self._accounts:
            self._accounts[user] = found
        return self._accounts[user]

    def explained(self, user: str, reason: str) -> str:
        """A reason, with why it is that the user's own files are out of reach, if it is."""
        account = self._accounts.get(user)
        if account and account.is_spare and os.strerror(errno.EACCES) in reason:
            return f"{reason}. {self._policy.why_spare(account)}"
        return reason

    def claim_tag(self, name: str) -> int:
        """A group to mark the processes of one run or script. The name keeps it until `release_tag`."""
        return self._policy.claim_group(name)

    def release_tag(self, tag: int) -> None:
        if tags.is_group(tag):
            accounts.release(tag)

    async def call(self, user: str, function: Callable[[*Arguments], T], *args: *Arguments) -> T:
        try:
            if (account := await self.account_of(user)) is None:
                return await self._on_thread(function, *args)
            deputy = self._deputies.get(user)
            if deputy is None or deputy.account != account or deputy.has_ended:
                if deputy:
                    deputy.dismiss()
                deputy = self._deputies[user] = _Deputy(account, [*self._modules, function.__module__])
            result: T = await deputy.call(function, args)
            return result
        except asyncio.CancelledError:
            for event in args:
                if isinstance(event, threading.Event):
                    event.set()
            raise

    def _on_thread(self, function: Callable[[*Arguments], T], *args: *Arguments) -> asyncio.Future[T]:
        context = contextvars.copy_context()
        return asyncio.get_running_loop().run_in_executor(self._threads, lambda: context.run(function, *args))


class _Deputy:
    """The process ends when the line is closed.

    A channel is a socket, handed over the line, with a thread at its far end. It carries one call at a time,
    and closing it cancels that call.
    """

    def __init__(self, account: Account, modules: list[str]) -> None:
        self.account = account
        self._line, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._idle_channels: list[socket.socket] = []
        self._room = asyncio.Semaphore(MAX_CALLS_AT_ONCE)
        self._calls, self._idle_s = 0, IDLE_S
        self._retirement: asyncio.TimerHandle | None = None
        loaded_lazily = [
            name for name in list(sys.modules) if name.startswith(("roost.formats.", "pydantic."))
        ]
        with far_end:
            # Not our log as its stderr, which a path such as /proc/self/fd/2 would reach.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__name__}.process"],
                stdin=far_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={name: value for name, value in os.environ.items() if name.startswith(wire.INHERITED)},
                cwd="/",
                start_new_session=True,
            )
        self._line.send(wire.greeting(account, [*loaded_lazily, *modules]))
        self._line.setblocking(False)
        self._reaping = asyncio.create_task(processes.wait(self._process))

    @property
    def has_ended(self) -> bool:
        return self._line.fileno() < 0 or self._process.poll() is not None

    def dismiss(self) -> None:
        """Once its calls are over, since it has groups that its user may have left."""
        self._idle_s = 0
        if not self._calls:
            self._retire()

    async def call(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        self._calls += 1
        if self._retirement:
            self._retirement.cancel()
        try:
            async with self._room:
                reply = await self._exchange(*wire.request(function, args))
        finally:
            self._calls -= 1
            if not self._calls:
                self._retirement = asyncio.get_running_loop().call_later(self._idle_s, self._retire)
        return wire.result(function, reply)

    async def _exchange(self, request: bytes, fds: list[int]) -> bytearray:
        loop, reply, channel = asyncio.get_running_loop(), bytearray(), None
        try:
            channel = self._idle_channels.pop() if self._idle_channels else self._new_channel()
            sent = socket.send_fds(channel, [request], fds)
            if sent < len(request):
                await loop.sock_sendall(channel, request[sent:])
            while not reply.endswith(b"\n"):
                if (
                    not (part := await loop.sock_recv(channel, wire.READ_BYTES))
                    or len(reply) > MAX_REPLY_BYTES
                ):
                    raise EOFError
                reply += part
        except (OSError, EOFError):
            # It may be dying still, and the next call must not go to it.
            self._retire()
            problem = f"the process that acts as {self.account.name} was killed, or cannot start"
            raise DeputyLostError(errno.ECONNABORTED, problem) from None
        else:
            if len(self._idle_channels) < MAX_IDLE_CHANNELS and self._line.fileno() >= 0:
                self._idle_channels.append(channel)
                channel = None
            return reply
        finally:
            if channel:
                channel.close()

    def _new_channel(self) -> socket.socket:
        near, far = socket.socketpair()
        with far:
            socket.send_fds(self._line, [b"."], [far.fileno()])
        near.setblocking(False)
        return near

    def _retire(self) -> None:
        self._line.close()
        while self._idle_channels:
            self._idle_channels.pop().close()
        self._process.kill()
