"""The `htcondor` command: a noun, a verb and their arguments."""

import argparse
from collections.abc import Callable

from roost.compat.commands.nouns import dag, eventlog, job
from roost.compat.commands.terminal import complain
from roost.events.errors import RoostError
from roost.formats.errors import FormatError

_NOUNS = {"job": job, "dag": dag, "eventlog": eventlog}
_OF_HTCONDORS_OWN = ("annex", "ap", "cm", "credential", "ep", "jobset", "ocu", "server", "snake")


def htcondor(arguments: list[str]) -> int:
    noun = next((word for word in arguments if not word.startswith("-")), None)
    if noun in _OF_HTCONDORS_OWN:
        raise RoostError(f"htcondor {noun} is a command that Roost does not have. It has {', '.join(_NOUNS)}")
    try:
        chosen = _parser().parse_args(arguments)
    except SystemExit as ending:
        return int(ending.code or 0)
    run: Callable[[argparse.Namespace], None] = chosen.run
    try:
        run(chosen)
    except (RoostError, FormatError) as error:
        complain(f"Error while trying to run {chosen.noun} {chosen.verb}:\n{error}")
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("htcondor", description="Submit and look at jobs, DAGs and user logs.")
    parser.add_argument("-v", "--verbose", action="count", help="accepted; there is no more to say")
    parser.add_argument("-q", "--quiet", action="count", help="print only tables, files and errors")
    nouns = parser.add_subparsers(dest="noun", required=True)
    for name, module in _NOUNS.items():
        verbs = nouns.add_parser(name, help=module.SUBJECT).add_subparsers(dest="verb", required=True)
        for verb, (run, arguments) in module.VERBS.items():
            one = verbs.add_parser(verb, help=run.__doc__, description=run.__doc__)
            one.set_defaults(run=run)
            for flags, details in arguments.items():
                one.add_argument(*flags.split(), **details)
    return parser
