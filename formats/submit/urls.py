"""Jobs whose inputs or outputs are URLs: the schemes that they need, and hiding their credentials.

Credentials go among a job's inherited variables, which are stored apart from the log. `(hidden-N)` in a URL
stands for the variable that `secret_name(N)` names. The job's program does not get those.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from roost.formats import url_secrets
from roost.formats.classad import ClassAd, Stored
from roost.formats.errors import FormatError
from roost.formats.submit.columns import combinations, each
from roost.formats.submit.commands import LOCAL, SCHEDULER
from roost.formats.submit.draft import Draft
from roost.formats.submit.mirror import as_seen_from, remap_text
from roost.formats.submit.paths import (
    BUILT_IN_SCHEMES,
    HIDDEN_PREFIX,
    METHODS_ATTRIBUTE,
    SCHEMES_ATTRIBUTE,
    SECRETS_ATTRIBUTE,
    is_remote_url,
    scheme_of,
)
from roost.formats.submit.quoting import join_words, split_words, variables
from roost.formats.submit.submission import JobGroup, Params, make_group
from roost.formats.submit.values import composed, file_list, remaps, source
from roost.formats.text import read_text

ATTRIBUTES = ("TransferInput", "JarFiles", "TransferOutputRemaps", "OutputDestination")
# The attributes that name the files of an S3 key, and the variable for what is in each.
KEY_FILES = {"EC2AccessKeyId": f"{HIDDEN_PREFIX}KEY_ID", "EC2SecretAccessKey": f"{HIDDEN_PREFIX}SECRET_KEY"}
# So that the variables of jobs that each have a signed URL fit in a request.
MAX_JOBS_TOGETHER = 1000
MAX_KEY_BYTES = 4096

# Before the name of a variable that was taken out of `environment`.
_OF_ENVIRONMENT = f"{HIDDEN_PREFIX}ENV_"
_IS_SECRET = re.compile(r"(?i)secret|token|password|_key|connection_string")


def secret_name(number: int | str) -> str:
    return f"{HIDDEN_PREFIX}{number}"


def is_secret_variable(name: str) -> bool:
    return bool(_IS_SECRET.search(name)) and not name.upper().endswith(("_FILE", "_URL", "_URI"))


def add_schemes(draft: Draft) -> None:
    """Such a job runs in a scratch folder, on a machine that has its schemes."""
    if not any("://" in (text or "") for name in ATTRIBUTES for (text,) in combinations(draft[name])):
        return
    draft.derive(SCHEMES_ATTRIBUTE, _schemes, *ATTRIBUTES)
    draft.compute(_check_transfers, SCHEMES_ATTRIBUTE, "ShouldTransferFiles", "JobUniverse")
    draft.derive("Requirements", _with_clauses, "Requirements", SCHEMES_ATTRIBUTE)


def of_outputs(destination: str, remapped: str) -> list[str]:
    """The destination, or the remaps' targets, to which a machine sends outputs itself."""
    if destination:
        return [destination] if is_remote_url(destination) else []
    return [*filter(is_remote_url, remaps(remapped).values())] if "://" in remapped else []


def has_uploads(job: ClassAd) -> bool:
    return bool(of_outputs(str(job.get("OutputDestination", "")), str(job.get("TransferOutputRemaps", ""))))


def without_clauses(requirements: str, schemes: str) -> str:
    """For a job whose URLs are seen to by another machine than the one that runs it."""
    for scheme in file_list(schemes):
        requirements = requirements.replace(source(composed(_clause(scheme))), "true")
    return requirements


def concealed(group: JobGroup) -> Iterator[JobGroup]:
    """The same jobs, with no credential in an attribute or a parameter."""
    if SCHEMES_ATTRIBUTE not in group.shared and SCHEMES_ATTRIBUTE not in group.columns:
        yield group
        return
    whole = _conceal(group)
    varying = [name for name in (*KEY_FILES, "Environment") if name in group.columns and _uses_keys(group)]
    if not varying and len(whole.inherited) - len(group.inherited) <= MAX_JOBS_TOGETHER:
        yield whole
        return
    start, keys = 0, [_keys(group, row) for row in range(group.count)] if varying else [{}] * group.count
    for end in range(1, group.count + 1):
        if end in (group.count, start + MAX_JOBS_TOGETHER) or keys[end] != keys[start]:
            yield _conceal(_slice(group, start, end))
            start = end


def revealed(url: str, inherited: Mapping[str, str]) -> str:
    """Raises `KeyError` if its credentials are not among these."""
    return url_secrets.HIDDEN.sub(lambda found: inherited[secret_name(found[1])], url)


def for_program(inherited: Mapping[str, str], only_own: bool = False) -> dict[str, str]:
    """The stored variables that the job's program gets: those of its `environment`, and of `getenv`."""
    found = {
        name: value for name, value in inherited.items() if not (only_own or name.startswith(HIDDEN_PREFIX))
    }
    own = (name for name in inherited if name.startswith(_OF_ENVIRONMENT))
    return found | {name.removeprefix(_OF_ENVIRONMENT): inherited[name] for name in own}


def pieces_of(secret: str) -> set[str]:
    """Itself, and its password or the values of its query."""
    return {secret, secret.partition(":")[2], *(pair.partition("=")[2] for pair in secret.split("&"))} - {""}


def _schemes(
    inputs: str | None, jars: str | None, remapped: str | None, destination: str | None
) -> str | None:
    named = [*file_list(inputs or ""), *file_list(jars or "")]
    named += [destination] if destination else remaps(remapped or "").values()
    return ",".join(sorted({scheme_of(name) for name in named if is_remote_url(name)})) or None


def _check_transfers(schemes: str | None, should: str, universe: int) -> None:
    if schemes and (should == "NO" or universe in (LOCAL, SCHEDULER)):
        raise FormatError(
            "this job transfers no files, so it cannot use a URL. Let it run with file transfer"
        )


def _with_clauses(own: Stored, schemes: str | None) -> Stored:
    clauses = _clauses(schemes or "")
    return composed(f"({source(own)}) && {clauses}") if clauses else own


@lru_cache(maxsize=16)
def _clauses(schemes: str) -> str:
    wanted = (scheme for scheme in file_list(schemes) if scheme not in BUILT_IN_SCHEMES)
    return " && ".join(map(_clause, wanted))


def _clause(scheme: str) -> str:
    return f'stringListIMember("{scheme}", TARGET.{METHODS_ATTRIBUTE})'


def _conceal(group: JobGroup) -> JobGroup:
    numbers: dict[str, int] = {}

    def hide(url: str) -> str:
        if not is_remote_url(url):
            return url
        return url_secrets.replace_in_url(
            url, lambda part: f"(hidden-{numbers.setdefault(part, len(numbers))})"
        )

    attributes: dict[str, Any] = {**group.shared, **group.columns}
    for name in ATTRIBUTES:
        attributes[name] = each(_rewriter(name, hide), attributes.get(name))
    hidden = {secret_name(number): part for part, number in numbers.items()} | _keys(group, 0)
    if _uses_keys(group):
        attributes["Environment"] = each(_without_secrets, attributes.get("Environment"))
    # What is in a file can be read again, for a rerun.
    if hidden.keys() - KEY_FILES.values():
        attributes[SECRETS_ATTRIBUTE] = True
    params = _redacted(group.params, set(hidden.values()))
    return make_group(group.first_proc, group.count, attributes, group.held, group.inherited | hidden, params)


def _rewriter(attribute: str, hide: Callable[[str], str]) -> Callable[[Any], Any]:
    def rewrite(text: Any) -> Any:
        if not isinstance(text, str) or not ("@" in text or "?" in text):
            return text
        if attribute == "TransferOutputRemaps":
            targets = remaps(text)
            changed = {name: hide(target) for name, target in targets.items()}
            return text if changed == targets else remap_text(changed)
        return hide(text) if attribute == "OutputDestination" else ",".join(map(hide, file_list(text)))

    return rewrite


def _redacted(params: Params, hidden: set[str]) -> Params:
    """A queue variable may be a whole URL, or only the token in one."""
    pieces = {piece for part in hidden for piece in pieces_of(part)}

    def redact(text: str | None) -> str | None:
        return text and ("(hidden)" if text in pieces else url_secrets.redacted(text))

    return {name: list(map(redact, values)) for name, values in params.items()}


def _uses_keys(group: JobGroup) -> bool:
    named = group.columns.get(SCHEMES_ATTRIBUTE) or [group.shared.get(SCHEMES_ATTRIBUTE)]
    return any(scheme not in BUILT_IN_SCHEMES for text in set(named) for scheme in file_list(str(text or "")))


def _keys(group: JobGroup, row: int) -> dict[str, str]:
    """One job's secret variables, and what is in its key files."""

    def text(name: str) -> str:
        value = group.columns[name][row] if name in group.columns else group.shared.get(name)
        return value if isinstance(value, str) else ""

    if not _uses_keys(_slice(group, row, row + 1)):
        return {}
    given = variables(split_words(text("Environment")))
    found = {_OF_ENVIRONMENT + name: value for name, value in given.items() if is_secret_variable(name)}
    for attribute, name in KEY_FILES.items():
        if path := text(attribute):
            whole = os.path.join(text("Iwd"), as_seen_from(text("Iwd"), path))
            found[name] = read_text(whole, MAX_KEY_BYTES).strip()
    return found


def _without_secrets(environment: Any) -> Any:
    if not isinstance(environment, str):
        return environment
    words = split_words(environment)
    kept = [word for word in words if not is_secret_variable(word.partition("=")[0])]
    return environment if kept == words else join_words(kept)


def _slice(group: JobGroup, start: int, end: int) -> JobGroup:
    columns = {name: values[start:end] for name, values in group.columns.items()}
    params = {name: values[start:end] for name, values in group.params.items()}
    attributes: dict[str, Any] = {**group.shared, **columns}
    return make_group(group.first_proc + start, end - start, attributes, group.held, group.inherited, params)
