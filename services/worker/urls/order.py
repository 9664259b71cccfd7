"""What a worker tells the process that moves a run's files to or from URLs, and what comes back."""

from typing import NamedTuple

from roost.services.runtime.transfer.schemes import Handler


class Transfer(NamedTuple):
    url: str
    """With its credentials."""
    path: str
    """For a download, the folder in which it arrives under its own name."""
    below: str = ""
    """For an upload, what is added to the URL's path."""


class Order(NamedTuple):
    handler: Handler
    is_upload: bool
    transfers: list[Transfer]
    account: tuple[int, int, list[int]] | None
    folder: str
    variables: dict[str, str]


class TransferError(Exception):
    def __init__(self, problem: str, index: int = 0, status: int = 0, may_pass: bool = False) -> None:
        super().__init__(problem)
        self.index, self.status, self.may_pass = index, status, may_pass
