"""The first release's workers ignore what they have never heard of, so they get no job that needs it."""

from functools import lru_cache

from roost.formats.classad import ClassAd, Stored, parse, to_stored, unparse
from roost.formats.submit.paths import SECRETS_ATTRIBUTE, SPOOL_ID_ATTRIBUTE
from roost.protocol.orders import Heartbeat
from roost.protocol.sessions import ATTACHED_ATTRIBUTE

_UNKNOWN_TO_IT = (
    *(ATTACHED_ATTRIBUTE, SPOOL_ID_ATTRIBUTE, "InteractiveJob", "RoostExecutor"),
    *("MaxStallTime", "SkipIfDataflow", "WantIOProxy", "WantProcessCheckpoints", SECRETS_ATTRIBUTE),
)
_HAS_NO_UPLOADS = (
    '!regexp("https?://", strcat(TARGET.OutputDestination ?: "", TARGET.TransferOutputRemaps ?: ""), "i")'
)


def with_limits(heartbeat: Heartbeat) -> Heartbeat:
    """They become part of its machine's requirements, where `roost why` finds them."""
    attributes = heartbeat.offer.attributes
    if "HasIOProxy" in attributes or "HasSelfCheckpointTransfers" not in attributes:
        return heartbeat
    own = unparse(ClassAd.from_stored({"Start": attributes.get("Requirements", True)})["Start"])
    offer = heartbeat.offer.model_copy(update={"attributes": attributes | {"Requirements": _narrowed(own)}})
    return heartbeat.model_copy(update={"offer": offer})


@lru_cache(maxsize=256)
def _narrowed(requirements: str) -> Stored:
    clauses = (f"(TARGET.{name} ?: false) =?= false" for name in _UNKNOWN_TO_IT)
    return to_stored(parse(" && ".join((f"({requirements})", *clauses, _HAS_NO_UPLOADS))))
