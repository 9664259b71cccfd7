"""An executor's line to the pool: its caller's own connection or, inside a job, the machine's relay."""

import os
import time
from typing import Any

from roost.client.executor.runner import relay
from roost.events.errors import CredentialsError, NoPoolError, NotNowError, RefusedError
from roost.formats.submit.submission import JobGroup, Submission
from roost.protocol import executors, waiting
from roost.protocol.connection import Connection
from roost.protocol.home import Home

# Futures outlast a pool that is stopped and started within this time.
AWAY_PATIENCE_S = 300
RETRY_PAUSE_S = 0.2


class Link:
    """Threads may share one."""

    def __init__(self, home: str | os.PathLike[str] | None) -> None:
        self.home = Home(home)
        self.is_relayed = home is None and executors.RUN_KEY_VARIABLE in os.environ
        self.executor, self._client = 0, os.urandom(12).hex()
        self._connection, self._in_place = Connection(self.home), waiting.InPlace()

    def ask(self, word: str, **fields: Any) -> bytes:
        """A request, by the last word of its subject."""
        try:
            return self.ask_as_runner(word, **fields)
        except relay.RefusalError as error:
            raise RefusedError(str(error)) from None

    def ask_as_runner(self, word: str, patient: bool = True, **fields: Any) -> bytes:
        """With refusals as the runner's code expects them."""
        fields |= {"executor": self.executor, "client": self._client}
        if self.is_relayed:
            return relay.ask(word, **fields)
        deadline = time.monotonic() + (AWAY_PATIENCE_S if self.executor and patient else 0)
        while True:
            try:
                return self._in_place.run(self._connection.ask(executors.RELAYED[word](**fields)))
            except RefusedError as error:
                raise relay.RefusalError(str(error), isinstance(error, NotNowError)) from None
            except NoPoolError as error:
                if isinstance(error, CredentialsError) or time.monotonic() > deadline:
                    raise
            time.sleep(RETRY_PAUSE_S)

    def spooled(self, job: JobGroup) -> JobGroup:
        """The workers' job, with its files sent to the pool if the pool does not see them."""
        if self.is_relayed or not self.home.is_logged_in():
            return job
        from roost.client.laptop.submitting import Spooler

        submission = Submission(0, [job], [], None, None)
        return self._in_place.run(Spooler(self._connection, None).take(submission)).groups[0]

    def close(self) -> None:
        self._in_place.is_stopped = True
        self._in_place.run(self._connection.close())
