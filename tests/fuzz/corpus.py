"""Where the fuzzer starts: the files in the conformance cases, and the strings in each parser's tests."""

import ast
import re
from pathlib import Path

from tests.fuzz.targets import NEXT_FILE

ROOT = Path(__file__).parents[2]
MAX_BYTES = 2048
_HERE_DOCUMENT = re.compile(r"^ *(?:cat >|script )(\S+) <<-?'?(\w+)'?\n(.*?)^\2$", re.M | re.S)
_SUFFIXES = {"submit": ".sub", "dag": ".dag"}


def seeds(parser):
    found = [*_from_cases(parser), *_strings(ROOT / "tests" / parser)]
    if parser == "submit":
        found = [text if "queue" in text else f"executable = program\n{text}\nqueue\n" for text in found]
    if parser == "userlog":
        found += [f"{code:03} (1.0.0) 2025-01-02 03:04:05 Job\n\t(1) a: 1\n...\n" for code in range(47)]
        found += [record + "...\n" for text in found for record in text.split("...\n")[:-1]]
    # The system's programs are out of the fuzzer's reach.
    texts = {re.sub(r"(/usr)?/bin/\w+", "program", text).encode(errors="replace") for text in found}
    return sorted(text for text in texts if len(text) <= MAX_BYTES)


def words(parser):
    """The names and keywords in the parser's source, which coverage alone would take long to guess."""
    strings = _strings(ROOT / "formats" / parser)
    return sorted({text for text in strings if re.fullmatch(r"[\w$(][\w $():=.-]{1,40}", text, re.ASCII)})


def _from_cases(parser):
    for case in sorted((ROOT / "tests/conformance/cases").glob("*.sh")):
        files = {name: text for name, _, text in _HERE_DOCUMENT.findall(case.read_text())}
        if parser == "classad":
            yield from re.findall(r"^[+\w.]+ *= *(.*[(<>=&|?].*)$", "".join(files.values()), re.M)
        for main in (name for name in files if name.endswith(_SUFFIXES.get(parser, "/"))):
            others = (f"{name}\n{text}" for name, text in files.items() if name != main)
            yield NEXT_FILE.decode().join([files[main], *others])


def _strings(folder):
    for source in sorted(folder.rglob("*.py")):
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value
                # Some tests keep a table of cases in one string.
                yield from node.value.splitlines() if folder.name == "classad" else ()
