"""The scheduler's reasons for a wait, as a copied link carries them.

They are not in the log, so a page that is rewound to the link's event could not find them again.
"""

import base64
import zlib

from pydantic import BaseModel, Field

from roost.events.errors import RoostError
from roost.protocol import privacy
from roost.protocol.diagnosis import Explanation

# Unpacked. A page shows less than this of any explanation.
MAX_BYTES = 256 * 1024


class SharedReasons(BaseModel):
    position: int
    why: Explanation | None = None
    """Of a job's page."""
    short: dict[str, str] = Field(default_factory=dict)
    """Of a listing, by job."""

    def pack(self) -> str:
        """The link may go to anyone, so it has only what other users are shown."""
        censored = SharedReasons(**privacy.censor_reasons(self.model_dump()))
        data = censored.model_dump_json(exclude_defaults=True).encode()
        return base64.urlsafe_b64encode(zlib.compress(data)).decode() if len(data) <= MAX_BYTES else ""

    @classmethod
    def unpack(cls, text: str) -> "SharedReasons":
        try:
            data = base64.urlsafe_b64decode(f"{text}==")
            return cls.model_validate_json(zlib.decompressobj().decompress(data, MAX_BYTES))
        except (ValueError, zlib.error):
            raise RoostError("this link is damaged or cut short; take out its part from `saw=` on") from None
