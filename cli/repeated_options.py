"""An option that takes one value is refused when given twice, as the parser would keep only the last."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperOption

_ADVICE = {"constraint": " Join the expressions with && or ||."}


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            takes_one = isinstance(option, TyperOption) and not (option.multiple or option.is_flag)
            if times > 1 and takes_one and not ctx.resilient_parsing:
                advice = _ADVICE.get(option.name or "", "")
                ctx.fail(f"{option.opts[0]} is given {times} times, and takes one value.{advice}")
        return super().parse_args(ctx, args)
