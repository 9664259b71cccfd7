"""What the health checks of an app's instance come to. Only changes are reported.

What counts is in the run's reports, so a restarted worker goes on where the last one was.
"""

from roost.events import models as ev
from roost.services.worker.runs.run import Run

# A run that is starting is checked sooner and more often, so that it is put to use at once.
FIRST_PAUSE_S, PAUSE_GROWTH, MAX_STAGING_PAUSE_S = 0.05, 1.5, 0.5
ADDRESS_ATTRIBUTE = "AppAddress"


def begin(run: Run) -> None:
    _check_after(run, FIRST_PAUSE_S)


def withdraw(run: Run) -> None:
    """A run that is told to stop is checked no more, and is taken out of use."""
    if run.order.health and run.stopping:
        run.cancel("health_timer", "health_check")
        if run.is_executing and isinstance(_last_report(run), ev.RunHealthy):
            run.report(ev.RunUnhealthy, reason=f"it is being stopped: {run.stopping.reason}")


def check_if_running(run: Run, _: None) -> None:
    if run.is_executing and run.record.count(ev.RunStarted) and not run.is_frozen:
        run.do("health_check", run.order.health)
    else:
        pause_s = run.health_pause_s
        _check_after(run, pause_s * PAUSE_GROWTH if pause_s < MAX_STAGING_PAUSE_S else pause_s)


def checked(run: Run, outcome: tuple[str, str | None]) -> None:
    """The outcome is the machine's address, and the problem if there is one."""
    (host, problem), check = outcome, run.order.health
    assert check
    if not run.is_frozen:
        run.health_failures = run.health_failures + 1 if problem else 0
        if run.is_executing:
            _report_change(run, check, host, problem)
    if check.port is not None or check.command is not None:
        _check_after(
            run, check.interval_s if run.record.count(ev.RunHealthy) else run.health_pause_s * PAUSE_GROWTH
        )


def _check_after(run: Run, pause_s: float) -> None:
    if (check := run.order.health) and not getattr(_last_report(run), "given_up", False):
        run.health_pause_s = min(pause_s, check.interval_s)
        run.do("health_timer", run.health_pause_s)


def _report_change(run: Run, check: ev.HealthCheck, host: str, problem: str | None) -> None:
    last = _last_report(run)
    if problem is None:
        if not isinstance(last, ev.RunHealthy):
            told = run.worker.machine.ad.evaluate(ADDRESS_ATTRIBUTE)
            run.report(ev.RunHealthy, host=told[:255] if isinstance(told, str) else host)
    elif run.record.count(ev.RunHealthy):
        if run.health_failures >= check.failures:
            reason = f"it failed its health check {run.health_failures} time(s) in a row: {problem}"
            run.report(ev.RunUnhealthy, reason=reason, given_up=True)
        elif not isinstance(last, ev.RunUnhealthy):
            run.report(ev.RunUnhealthy, reason=problem)
    elif (running_s := run.times().running_s) >= check.grace_s:
        reason = f"it passed no health check within its grace of {check.grace_s:g} s: {problem}"
        run.report(ev.RunUnhealthy, reason=reason, given_up=True)
    elif last is None and running_s >= check.interval_s:
        run.report(ev.RunUnhealthy, reason=problem)


def _last_report(run: Run) -> ev.Report | None:
    return run.record.last(ev.RunHealthy, ev.RunUnhealthy)
