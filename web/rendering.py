"""Templates, and the filters that put values into words. Whatever they print is escaped."""

import json
import re
from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from roost.client import event_words, failures, sql_words, words
from roost.web.look import Look, as_job, as_run

# A job can write megabytes where a few words are expected.
MAX_CHARS = 2000


def render(template: str, look: Look, **values: object) -> bytes:
    given = {"look": look, "problem": None, "is_shell": False, "is_unreachable": False, "shared": ""} | values
    return _TEMPLATES.get_template(f"{template}.html").render(given).encode(errors="backslashreplace")


def as_time(value: datetime | str) -> datetime:
    return datetime.fromisoformat(value) if isinstance(value, str) else value


def sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."


def _with_code(text: str) -> Markup:
    """The terminal's words have commands between backticks."""
    pieces = re.split("`([^`\n]+)`", text)
    return Markup().join(Markup("<code>{}</code>").format(p) if n % 2 else p for n, p in enumerate(pieces))


def _when(value: datetime | str | None, form: str = "short") -> Markup:
    """In UTC, which the browser turns into its own zone."""
    if value is None:
        return Markup()
    moment = as_time(value).astimezone(UTC)
    return Markup('<time datetime="{}" data-form="{}">{} UTC</time>').format(
        moment.isoformat(timespec="milliseconds"), form, f"{moment:%Y-%m-%d %H:%M:%S}"
    )


def _until(begin: datetime | str | None, end: datetime | str) -> str:
    return "" if begin is None else words.duration(max(0, (as_time(end) - as_time(begin)).total_seconds()))


def _step(seconds: float) -> str:
    units = (("day(s)", 86400), ("h", 3600), ("min", 60))
    return next((f"{seconds / each:g} {unit}" for unit, each in units if seconds >= each), f"{seconds:g} s")


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 or value == round(value) else f"{value:.3g}"


def _clip(value: object, most: int = MAX_CHARS) -> str:
    text = "" if value is None else str(value)
    return text if len(text) <= most else text[: most - 1] + "…"


def _shorten(text: str, most: int) -> str:
    """Names that are alike differ at one end or the other."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[most // 2 + 1 - most :]}"


def _attribute(stored: object) -> str:
    """A value of an ad, as ClassAds spell it."""
    if isinstance(stored, dict):
        return str(stored["expr"])
    return "undefined" if stored is None else json.dumps(stored, ensure_ascii=False)


def _share(part: float | None, whole: float | None) -> float:
    """In per cent."""
    return round(100 * min(1, (part or 0) / whole), 3) if whole else 0


_TEMPLATES = Environment(
    loader=PackageLoader("roost.web"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: "" if value is None else value,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "when": _when,
    "until": _until,
    "number": _number,
    "money": lambda amount: f"{amount or 0:,.{2 if not amount or amount >= 1 else 4}f}",
    "step": _step,
    "clip": _clip,
    "attribute": _attribute,
    "share": _share,
    "duration": words.duration,
    "size": words.size,
    "shorten": _shorten,
    "with_code": _with_code,
    "as_job": as_job,
    "verdict": words.verdict,
    "state": words.state,
    "command": words.command,
    "program": words.program,
    "reason": words.reason,
    "explained": words.explained,
    "outcome": lambda row: words.outcome(as_run(row)),
    "run_reason": lambda row: words.run_reason(as_run(row)),
    "run_time_s": words.run_time_s,
    "exit_status": words.exit_status,
    "drain_state": words.drain_state,
    "cause": failures.cause,
    "cell": sql_words.cell,
    "scope": words.scope,
    "subject": event_words.subject,
    "details": event_words.details,
}
# Advice sets the commands to type in from its words.
_TEMPLATES.tests["command_line"] = lambda line: line.startswith("  ")
