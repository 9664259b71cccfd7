"""`condor_version`, `condor_config_val` and `condor_reschedule`, which need no pool."""

from roost.compat import config
from roost.compat.commands.options import ANY_POOL, REFUSED, Options, command
from roost.compat.commands.terminal import complain, say
from roost.compat.settings import Setting
from roost.events.errors import RoostError
from roost.protocol.home import Home

_ONE_SET = "accepted; a pool has one set of settings"
_CONFIG_OPTIONS = {
    **ANY_POOL,
    "du|mp": "every setting whose name holds one of the words",
    "ver|bose": "with each name, and where its value comes from",
    "def|ault": "without the _CONDOR_* variables",
    "co|nfig": "name the pool's settings file",
    **dict.fromkeys(["ma|ster", "sc|hedd", "st|artd", "col|lector", "neg|otiator"], _ONE_SET),
    **dict.fromkeys(["raw", "exp|and"], "accepted; no value holds a macro"),
    **dict.fromkeys(["se|t", "rs|et", "un|set", "ru|nset", "su|mmary", "ad|dress", "ev|aluate"], REFUSED),
}


@command("condor_version [options]", {"a|rch": "the architecture", "o|psys": "the operating system"})
def condor_version(options: Options) -> int:
    parts = dict(zip(("arch", "opsys"), config.platform().split()[1].split("-", 1), strict=True))
    say(*[text for name, text in parts.items() if options.has(name)] or [config.version(), config.platform()])
    return 0


@command("condor_config_val NAME... [options]", _CONFIG_OPTIONS)
def condor_config_val(options: Options) -> int:
    values = config.param.defaults if options.has("default") else config.param
    if options.has("config"):
        say("Configuration source:", f"\t{Home().settings_file}")
    elif not options.words and not options.has("dump"):
        raise RoostError("name a setting, or give -dump")
    if options.has("dump"):
        words = [word.upper() for word in options.words] or [""]
        names = [name for name in sorted(values) if any(word in name for word in words)]
        say(*(f"{name} = {_text(values[name])}" for name in names))
        return 0
    for word in options.words:
        if (name := word.upper()) not in values:
            complain(f"Not defined: {word}")
        elif options.has("verbose"):
            source = "Default" if values[name] == config.param.defaults.get(name) else "Environment"
            say(f"{name} = {_text(values[name])}", f" # at: <{source}>", "")
        else:
            say(_text(values[name]))
    return 0 if all(word.upper() in values for word in options.words) else 1


def _text(value: Setting) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


@command("condor_reschedule [options]", {**ANY_POOL, "a|ll": "accepted; a pool has one queue"})
def condor_reschedule(options: Options) -> int:
    complain("Nothing to do: Roost matches each job as soon as a machine has room for it.")
    return 0
