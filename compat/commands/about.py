"""`condor_version`, `condor_config_val` and `condor_reschedule`, which need no pool."""

from roost.compat import config
from roost.compat.commands.options import ANY_POOL, REFUSED, Options, command
from roost.compat.commands.terminal import complain, say
from roost.events.errors import RoostError

_CONFIG_OPTIONS = {
    **ANY_POOL,
    "du|mp": "every setting whose name holds one of the words",
    **dict.fromkeys(["se|t", "rs|et", "un|set", "ru|nset", "su|mmary", "co|nfig", "ver|bose"], REFUSED),
    **dict.fromkeys(["ma|ster", "sc|hedd", "st|artd", "col|lector", "neg|otiator", "ad|dress"], REFUSED),
}


@command("condor_version [options]", {"a|rch": "the architecture", "o|psys": "the operating system"})
def condor_version(options: Options) -> int:
    parts = dict(zip(("arch", "opsys"), config.platform().split()[1].split("-", 1), strict=True))
    say(*[text for name, text in parts.items() if options.has(name)] or [config.version(), config.platform()])
    return 0


@command("condor_config_val NAME... [options]", _CONFIG_OPTIONS)
def condor_config_val(options: Options) -> int:
    if options.has("dump"):
        words = [word.upper() for word in options.words] or [""]
        names = [name for name in sorted(config.param) if any(word in name for word in words)]
        say(*(f"{name} = {config.param[name]}" for name in names))
        return 0
    if not options.words:
        raise RoostError("name a setting, or give -dump")
    for name in options.words:
        if name in config.param:
            say(config.param[name])
        else:
            complain(f"Not defined: {name}")
    return 0 if all(name in config.param for name in options.words) else 1


@command("condor_reschedule [options]", {**ANY_POOL, "a|ll": "accepted; a pool has one queue"})
def condor_reschedule(options: Options) -> int:
    complain("Nothing to do: Roost matches each job as soon as a machine has room for it.")
    return 0
