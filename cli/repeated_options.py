"""An option that takes one value is refused when given twice, as the parser would keep only the last.

`--from` takes several, also as a shell's pattern gives them.
"""

import os
import re
from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperOption

_ADVICE = {"constraint": " Join the expressions with && or ||."}


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args = _with_every_file(args) if "--from" in args and self._takes_files() else args
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            takes_one = isinstance(option, TyperOption) and not (option.multiple or option.is_flag)
            if times > 1 and takes_one and not ctx.resilient_parsing:
                advice = _ADVICE.get(option.name or "", "")
                ctx.fail(f"{option.opts[0]} is given {times} times, and takes one value.{advice}")
        return super().parse_args(ctx, args)

    def _takes_files(self) -> bool:
        return any("--from" in option.opts and option.multiple for option in self.params)


def _with_every_file(args: list[str]) -> list[str]:
    """Files that follow the one after `--from` belong to it, unless their names could be jobs' ids."""
    words: list[str] = []
    for word in args:
        if words[-2:-1] == ["--from"] and not re.fullmatch(r"-.*|[\d.,-]*\d", word) and os.path.exists(word):
            words.append("--from")
        words.append(word)
    return words
