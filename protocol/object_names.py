"""The names under which a job's files are kept in the Object Store."""


def environment_name(cluster: int, number: int) -> str:
    return f"environment/{cluster}/{number}"


def checkpoint_name(cluster: int, proc: int, run: int, number: int) -> str:
    return f"checkpoint/{cluster}/{proc}/{run}/{number}"


def outputs_name(cluster: int, proc: int, run: int) -> str:
    return f"outputs/{cluster}/{proc}/{run}"


def sources_name(cluster: int, proc: int, run: int) -> str:
    return f"sources/{cluster}/{proc}/{run}"


def piece_name(owner: str, piece: str) -> str:
    """Of part of a value that an executor stores."""
    return f"piece/{owner.encode().hex()}/{piece}"


def parse_name(name: str) -> tuple[str, list[int]]:
    kind, *numbers = name.split("/")
    return kind, [int(number) for number in numbers if number.isdecimal()]
