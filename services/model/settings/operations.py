"""The `[alerts]`, `[logs]` and `[metrics]` tables, which the supervisor itself follows."""

import re

from pydantic import Field, field_validator

from roost.formats.units import Duration, Megabytes
from roost.services.model.settings.machine import Port, Text
from roost.services.model.settings.table import Table


class AlertSettings(Table):
    command: list[Text] = Field(
        default=[], description="A command that reads each alert, as JSON, on its standard input."
    )
    webhook: str | None = Field(default=None, repr=False, description="A URL to which each alert is posted.")
    after: Duration = Field(
        default=30, ge=5, description="How long a machine or service is silent before it is missing."
    )

    @field_validator("webhook")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        # The URL is a secret, so the message does not repeat it.
        if url is not None and not re.fullmatch(r"(?=[!-~]+$)https?://[^/@?#]+([/?#].*)?", url):
            raise ValueError("it is not a URL like https://example.org/path, with no space or user name")
        return url


class LogSettings(Table):
    max_size: Megabytes = Field(default=10, description="A file in `logs/` is rotated at this size.")
    keep: int = Field(default=3, ge=1, le=100, description="How many rotated files of each log are kept.")


class MetricsSettings(Table):
    port: Port | None = Field(default=None, description="Where Prometheus can scrape. Default: nowhere.")
    host: Text = Field(default="127.0.0.1", description="The address on which that port listens.")
