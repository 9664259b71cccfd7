"""A measure of work that the machine's load does not change."""

import sys


def steps_of(action):
    """The lines of Python that it runs."""
    steps, earlier = 0, sys.gettrace()

    def trace(frame, event, argument):
        nonlocal steps
        steps += 1
        return trace

    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(earlier)
    return steps
