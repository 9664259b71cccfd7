"""The built-in functions. Importing a module here enters its functions in `registry.FUNCTIONS`."""

from roost.formats.classad.functions import conversion, lists, numbers, patterns, strings, times

__all__ = ["conversion", "lists", "numbers", "patterns", "strings", "times"]
