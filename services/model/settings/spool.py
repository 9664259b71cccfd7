"""The `[spool]` table: the copies of the files of users who share none with the pool."""

from pydantic import Field

from roost.formats.units import Duration, Megabytes
from roost.services.model.settings.table import AbsolutePath, Table


class SpoolSettings(Table):
    limit: Megabytes = Field(
        default=10240, description="The most that one user may have [spooled](laptop.md)."
    )
    keep: Duration = Field(
        default=10 * 86400, description="How long a submission's files are kept after its last job has ended."
    )
    folder: AbsolutePath | None = Field(
        default=None,
        description="Where spools are. Default: `/var/lib/roost-spool`. Several heads need one that all see.",
    )
