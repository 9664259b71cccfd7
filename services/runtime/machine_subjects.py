"""All that a joined machine may send and hear, and where the broker passes it.

Its worker uses the same subjects as a head's own. The broker puts the machine's name in those that must be
checked, and so brings them to the gate in access.
"""

from roost.events import log
from roost.protocol import commands, diagnosis, executors, job_requests, kept, orders, queries, transfers
from roost.protocol.calls import Request
from roost.protocol.history import DropJobs
from roost.protocol.operations import Examine
from roost.protocol.sharing import ListReservations
from roost.services.runtime import diagnostics, objects, problems, run_store, tracing

GATE_PREFIX = "gate."
# The scheduler checks these itself, so that no lease depends on access.
HEARTBEAT_PREFIX = f"{orders.HEARTBEAT_SUBJECT}."

DESCRIBE_LOG = log.INFO_SUBJECT
GET_COMMIT = f"$JS.API.STREAM.MSG.GET.{log.STREAM}"
GET_SAMPLES = f"$JS.API.STREAM.MSG.GET.{run_store.SAMPLES.stream}"
DESCRIBE_OBJECTS = f"$JS.API.STREAM.INFO.{objects.STREAM}"
GET_OBJECT_PART = f"$JS.API.STREAM.MSG.GET.{objects.STREAM}"
PURGE_CHUNKS = f"$JS.API.STREAM.PURGE.{objects.STREAM}"
BEGIN_DOWNLOAD = f"$JS.API.CONSUMER.CREATE.{objects.STREAM}"
OBJECT_PREFIX = f"$O.{objects.BUCKET}."
# These two pass no gate. They end in the random name that it gave out for one download.
PULL_CHUNKS = f"$JS.API.CONSUMER.MSG.NEXT.{objects.STREAM}.*"
END_DOWNLOAD = f"$JS.API.CONSUMER.DELETE.{objects.STREAM}.*"

# A job's own requests, which the gate passes on in the name of the job's owner.
JOB_CALLS: tuple[type[Request], ...] = (
    *executors.RELAYED.values(),
    commands.Edit,
    job_requests.AddNote,
    queries.ListAds,
)
# Access answers these, and the broker tells it which machine asks.
TRANSFER_CALLS: tuple[type[Request], ...] = (
    transfers.StoreInputs,
    transfers.WriteStream,
    transfers.MakeRoom,
    job_requests.UseFile,
)
BROADCASTS = (orders.ROLL_CALL_SUBJECT, diagnostics.VITALS_SUBJECT, tracing.SUBJECT)

_STREAM_REQUESTS = (DESCRIBE_LOG, GET_COMMIT, GET_SAMPLES, DESCRIBE_OBJECTS, GET_OBJECT_PART, PURGE_CHUNKS)
_STORED = (
    f"{OBJECT_PREFIX}>",
    f"{run_store.TAILS.prefix}.>",
    f"{run_store.SAMPLES.prefix}.>",
    problems.SUBJECT,
    f"{diagnostics.ANSWER_PREFIX}>",
)


def log_subject(machine: str) -> str:
    return f"{log.SUBJECT_PREFIX}worker.{machine}"


def sent_by(machine: str) -> list[str]:
    calls = ListReservations.subject, Examine.subject, *(kind.subject for kind in JOB_CALLS + TRANSFER_CALLS)
    downloads = BEGIN_DOWNLOAD, PULL_CHUNKS, END_DOWNLOAD
    return [log_subject(machine), orders.HEARTBEAT_SUBJECT, *_STREAM_REQUESTS, *_STORED, *downloads, *calls]


def led_to_gate(machine: str) -> list[str]:
    """Wider than what it may send, since each costs the broker time whenever it reads its configuration."""
    # With no import of `$JS.API.INFO`, the broker would add one of its own for all of `$JS.API`.
    streams = "$JS.API.STREAM.>", "$JS.API.INFO", BEGIN_DOWNLOAD
    return [log_subject(machine), *streams, *_STORED, "roost.scheduler.>", queries.ListAds.subject]


def answered_by(machine: str) -> list[str]:
    """Users' calls. No wildcard comes earlier, as a machine named `read.b` would then hear b's sessions."""
    kinds = commands.Tail, diagnosis.ReadLiveSamples, kept.ListKept, kept.ReadKept, DropJobs
    return [*(f"{kind.subject}.{machine}" for kind in kinds), f"roost.worker.session.*.{machine}"]


def token_of(machine: str) -> str:
    """In hexadecimal, since a name may have dots."""
    return machine.encode().hex()


def machine_of(token: str) -> str:
    return bytes.fromhex(token).decode()
