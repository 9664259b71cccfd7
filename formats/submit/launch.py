"""Reads a job ad back into what is needed to start the job."""

import re
from collections.abc import Iterable

from roost.formats.classad import ERROR, UNDEFINED, ClassAd, ClassAdError, Value, parse_old, unparse
from roost.formats.errors import check_text, show
from roost.formats.submit.errors import Place
from roost.formats.submit.quoting import (
    join_words,
    literal,
    split_old_environment,
    split_old_words,
    split_words,
    variables,
)

_MATCH_MACRO = re.compile(r"\$\$\((?:\[((?:[^$]|\$(?!\$\())*?)\]|([\w.]+)(?::((?:[^$)]|\$(?!\$\())*))?)\)")


def argv(ad: ClassAd) -> list[str]:
    """The job's arguments, without its executable."""
    with Place("Arguments"):
        return split_words(_text(ad, "Arguments")) or split_old_words(_text(ad, "Args"))


def java_options(ad: ClassAd) -> list[str]:
    """The arguments for the Java virtual machine itself."""
    with Place("JavaVMArguments"):
        return split_words(_text(ad, "JavaVMArguments"))


def environment(ad: ClassAd) -> dict[str, str]:
    """The variables that the job sets. They win over those it inherits."""
    with Place("Environment"):
        return variables(split_words(_text(ad, "Environment")) or split_old_environment(_text(ad, "Env")))


def substitute_match(job: ClassAd, machine: ClassAd) -> ClassAd:
    """The job with $$(Name), $$(Name:default) and $$([expression]) filled in. `job` is not changed."""
    changed = {
        name: substitute(name, value, job, machine)
        for name, value in job.pairs()
        # A hold's reason may quote the very macro that failed.
        if isinstance(value, str) and "$$(" in value and not name.lower().endswith("reason")
    }
    return ClassAd(changed, parent=job) if changed else job


def quote_arguments(arguments: Iterable[str]) -> str:
    """A value for the `arguments` command that gives exactly these words, whatever is in them."""
    with Place("arguments"):
        text = check_text(join_words(arguments), "an argument")
    # Empty quotes between two dollars keep them from starting a $$() at match time.
    text = re.sub(r"\$(?=\$)", "$''", text).replace('"', '""')
    return f'"{literal(text)}"'


def _text(ad: ClassAd, name: str) -> str:
    value = ad.evaluate(name)
    return value if isinstance(value, str) else ""


def substitute(attribute: str, text: str, job: ClassAd, machine: ClassAd) -> str:
    def replacement(macro: re.Match[str]) -> str:
        expression, name, default = macro.groups()
        value: Value
        if expression is not None:
            try:
                value = parse_old(expression).evaluate(job, machine)
            except ClassAdError as fault:
                raise Place(attribute).error(f"{show(macro[0])} is not a valid expression: {fault}") from None
        elif name.upper() == "DOLLARDOLLAR":
            value = "$$"
        elif name in machine:
            value = machine.evaluate(name, job)
        else:
            value = job.evaluate(name, machine) if default is None else default
        if value is UNDEFINED or value is ERROR:
            raise Place(attribute).error(
                f"{show(macro[0])} has no value on this machine. Give it a default, as in $$(Name:default)"
            )
        return value if isinstance(value, str) else unparse(value)

    return _MATCH_MACRO.sub(replacement, text)
