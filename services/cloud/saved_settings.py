"""The settings under which each cloud's VMs were started.

A cloud that leaves the settings takes its credentials along, and they are not in the log. They are kept here
until its last VM is gone. For as long as the file exists, the pool runs a cloud service.
"""

from pydantic import TypeAdapter

from roost.protocol.home import Home, write_private
from roost.services.model.settings.clouds import CloudSettings

_TABLES = TypeAdapter(dict[str, CloudSettings])


def read(home: Home) -> dict[str, CloudSettings]:
    return _TABLES.validate_json(home.clouds_file.read_bytes()) if home.clouds_file.exists() else {}


def write(home: Home, clouds: dict[str, CloudSettings]) -> None:
    if clouds:
        write_private(home.clouds_file, _TABLES.dump_json(clouds))
    else:
        home.clouds_file.unlink(missing_ok=True)
