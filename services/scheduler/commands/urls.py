"""Refusing jobs whose URLs no machine can serve, and credentials that are about to enter the log."""

from collections.abc import Iterable, Mapping

from roost.events.errors import RefusedError
from roost.formats import url_secrets
from roost.formats.submit.commands import GRID
from roost.formats.submit.paths import BUILT_IN_SCHEMES, METHODS_ATTRIBUTE, SCHEMES_ATTRIBUTE
from roost.protocol import commands
from roost.services.model.world import World

_WITH_URLS = ("transferinput", "jarfiles", "transferoutputremaps", "outputdestination")


def check_schemes(world: World, part: commands.Describe) -> None:
    """Machines that are away count, and so do those that a cloud could start."""
    named = part.columns.get(SCHEMES_ATTRIBUTE) or [part.shared.get(SCHEMES_ATTRIBUTE)]
    wanted = _words(each for each in named if isinstance(each, str)) - set(BUILT_IN_SCHEMES)
    if not wanted:
        return
    offers = [machine.offer for machine in world.pool.machines.values()]
    offers += [kind.offer for _, kind in world.fleet.types()]
    # The head makes a grid job's transfers, even if it has no slots, and its link may not have started yet.
    if part.shared.get("JobUniverse") != GRID:
        offers = [each for each in offers if each.cpus]
    had = _words(str(each.attributes.get(METHODS_ATTRIBUTE, "")) for each in offers)
    if missing := sorted(wanted - had):
        raise RefusedError(
            f"no machine can transfer {missing[0][:40]}:// URLs; the pool has "
            f"{', '.join(sorted(had | set(BUILT_IN_SCHEMES)))}. A machine gets more from `pip install "
            "'roost[urls]'`, or from the plug-ins in its setting `transfer_plugins`"
        )


def check_edit(attributes: Mapping[str, commands.Stored]) -> None:
    for name, value in attributes.items():
        if name.lower() in _WITH_URLS and url_secrets.secrets_in(str(value)):
            raise RefusedError(
                f"a URL in {name} holds credentials, and an edit is public. Submit the job again instead"
            )


def _words(texts: Iterable[str]) -> set[str]:
    return {word.strip().lower() for text in set(texts) for word in text.split(",")} - {""}
