"""What other users are not shown of somebody's work: its environment, and text that may quote it.

The log holds everything as it was given, and each answer is censored for whoever asks. The rules are regular
expressions over compact JSON that mean the same to Python and to DuckDB, so that all views hide alike.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import is_dataclass
from typing import Any, NamedTuple

from roost.formats.classad import ClassAd

HIDDEN = "(hidden)"


class Rule(NamedTuple):
    pattern: str
    replacement: str


_CHAR = r'(?:[^"\\]|\\.)'
_STRING = f'"{_CHAR}*"'
_LIST = rf'\[(?:{_STRING}|[^\]"])*\]'
_ENVIRONMENT = '"(?i:env|environment)"'
_REASON = '"(?:reason|failure|problem)":"'
# What follows one of these in a reason is a variable's value, or what a program that had the variables said.
_LEAD_INS = (
    "[A-Za-z0-9_]=",
    r"\b(?i:env|environment|insert_env): ",
    "quotes? in ",
    "cannot understand ",
    "its stderr ends: ",
    "(?:script|command) (?:exited|was killed) [a-z0-9 ]{1,30}: ",
)

ATTRIBUTE_RULES = (
    Rule(rf'({_ENVIRONMENT}:)(?:"{_CHAR}+"|\{{"expr":{_STRING}\}})', rf'\1"{HIDDEN}"'),
    Rule(rf"({_ENVIRONMENT}:){_LIST}", r"\1[]"),
    # A workflow's options are its manager job's arguments.
    Rule(f"((?i:-insert_env) ){_CHAR}+", rf"\1{HIDDEN}"),
)
REASON_RULES = (
    Rule(
        rf"""({_REASON}(?:[^'"\\]|\\.)*)'{_CHAR}*( in the environment is not| is not of the form)""",
        rf"\1{HIDDEN}\2",
    ),
    Rule(f"({_REASON}{_CHAR}*?(?:{'|'.join(_LEAD_INS)})){_CHAR}+", rf"\1{HIDDEN}"),
)
RULES_BY_EVENT_TYPE = {
    "attribute_extended": (Rule(f'("name":{_ENVIRONMENT},"text":){_STRING}', rf'\1"{HIDDEN}"'),),
    # Any parameter may be what an environment was made of, and metrics are a job's output.
    "jobs_described": (Rule(rf'("params":)\{{(?:{_STRING}:{_LIST},?)+\}}', r"\1{}"),),
    "metrics_reported": (
        Rule(rf'("metrics":)\{{(?:{_STRING}|[^}}"])+\}}', r"\1{}"),
        Rule(f'("first_malformed":){_STRING}', rf'\1"{HIDDEN}"'),
    ),
    "graph_extended": (
        Rule(rf'("(?:append_)?vars":)\{{(?:{_STRING}|[^}}"])+\}}', rf'\1{{"{HIDDEN}":""}}'),
        Rule(rf'("inline":\{{"text":){_STRING}', rf'\1"{HIDDEN}"'),
    ),
    # A digest would let a guess at a file's VARS be tested.
    "workflow_loaded": (Rule(rf'("digests":)\{{(?:{_STRING}|[^}}"])+\}}', r"\1{}"),),
    # A digest would let a guess at a call's arguments or result be tested.
    **dict.fromkeys(
        ("calls_submitted", "calls_ended"),
        (Rule(f'("(?:keys|uses)":){_LIST}', r"\1[]"), Rule(f'("pack":){_STRING}', rf'\1"{HIDDEN}"')),
    ),
    "note_added": (Rule(f'("text":){_STRING}', rf'\1"{HIDDEN}"'),),
    "script_ended": (Rule(f'("message":){_STRING}', rf'\1"{HIDDEN}"'),),
    "workflow_warned": (Rule(f'("warning":){_STRING}', rf'\1"{HIDDEN}"'),),
    "command_answered": (Rule(rf'("warnings":)\[{_STRING}(?:,{_STRING})*\]', r"\1[]"),),
}

# The attributes of a job that the rules can change, in lower case.
_ARGUMENTS = ("arguments", "args")
_REASONS = ("holdreason", "lastholdreason", "releasereason", "removereason", "vacatereason")


def censor_event(kind: str, text: str) -> str:
    """An event of that type, as JSON."""
    return _apply((*ATTRIBUTE_RULES, *REASON_RULES, *RULES_BY_EVENT_TYPE.get(kind, ())), text)


def censor_reasons(answer: Any) -> Any:
    """An answer that is all words of explanation, with its dataclasses as dictionaries."""
    match answer:
        case str():
            return _censor_text(REASON_RULES, "reason", answer)
        case list() | tuple():
            return [*map(censor_reasons, answer)]
        case dict():
            return {key: censor_reasons(value) for key, value in answer.items()}
    return censor_reasons(vars(answer)) if is_dataclass(answer) else answer


def censor_ad(job: ClassAd) -> ClassAd:
    """The job as another user's constraint finds it."""
    changed = {name: HIDDEN for name in ("env", "environment") if job.lookup(name) not in (None, "")}
    for name in (*_ARGUMENTS, *_REASONS):
        if isinstance(text := job.lookup(name), str):
            is_reason = name in _REASONS
            changed[name] = censor_reasons(text) if is_reason else _censor_text(ATTRIBUTE_RULES, name, text)
    return ClassAd(changed, parent=job)


def _censor_text(rules: Iterable[Rule], key: str, text: str) -> str:
    censored: str = json.loads(_apply(rules, f'{{"{key}":{json.dumps(text)}}}'))[key]
    return censored


def _apply(rules: Iterable[Rule], text: str) -> str:
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text)
    return text
