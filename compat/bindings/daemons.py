"""`DAGMan`, `Negotiator`, `Startd`, and asking whether a daemon is there."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from roost.compat import config, halting
from roost.compat.bindings.collector import connect, refuse_other_hosts, running_home
from roost.compat.bindings.enums import CompletionType, DrainType
from roost.compat.bindings.errors import HTCondorValueError, translated
from roost.compat.classad import ClassAd
from roost.events.errors import RoostError

if TYPE_CHECKING:
    from roost.compat.bindings.pool import Pool

Location = Mapping[str, Any] | str | None

_THROTTLES = {
    "max_nodes": "max_jobs",
    "max_idle": "max_idle",
    "max_pre": "max_pre",
    "max_post": "max_post",
    "max_hold": "max_hold",
}


def _pool_at(location: Location) -> "Pool":
    if location is not None:
        refuse_other_hosts([location if isinstance(location, str) else location["MyAddress"]])
    return connect(running_home())


def ping(location: Location, authz: str | None = None, security: object = None) -> ClassAd:
    """Raises unless the pool answers, and takes the caller's credentials."""
    pool = _pool_at(location)
    with translated():
        pool.position()
    user = f"{pool.user}@{os.uname().nodename}"
    return ClassAd(
        {"AuthorizationSucceeded": True, "MyRemoteUserName": user, "RemoteVersion": config.version()}
    )


class SecMan:
    """A pool has its own credentials, so there are no sessions to manage."""

    def ping(self, ad: Location, command: str = "DC_NOP") -> ClassAd:
        return ping(ad)

    def invalidateAllSessions(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


class RemoteParam(config.Param):
    """A daemon's settings, which are those of `param`."""

    def __init__(self, location: Location) -> None:
        _pool_at(location)

    def refresh(self) -> None:
        vars(self).clear()


class DAGMan:
    """A running workflow, by the cluster of its manager job. Each method gives success and a message."""

    def __init__(self, dag_id: int) -> None:
        self.dag_id = int(dag_id)

    def halt(self, reason: str | None = None, pause: object = None) -> tuple[bool, str]:
        """Start no more nodes. Without `pause`, it fails if nothing is under way before it is resumed."""
        try:
            pool = _pool_at(None)
            if pause:
                pool.dag.pause(self.dag_id)
            else:
                halting.halt(pool.workflow(self.dag_id), reason)
        except (RoostError, OSError) as error:
            return False, str(error)
        return True, f"Halted DAG {self.dag_id}"

    def resume(self) -> tuple[bool, str]:
        try:
            pool = _pool_at(None)
            halting.resume(pool, pool.workflow(self.dag_id))
        except (RoostError, OSError) as error:
            return False, str(error)
        return True, f"Resumed DAG {self.dag_id}"

    def throttle(self, **limits: int) -> tuple[bool, str]:
        if unknown := limits.keys() - _THROTTLES.keys():
            raise HTCondorValueError(f"{min(unknown)} is not a throttle. Use {', '.join(_THROTTLES)}")
        chosen: dict[str, Any] = {_THROTTLES[name]: most for name, most in limits.items()}
        try:
            _pool_at(None).dag.throttle(self.dag_id, **chosen)
        except RoostError as error:
            return False, str(error)
        return True, f"Set the throttles of DAG {self.dag_id}"


class Negotiator:
    """The accounts of `condor_userprio`."""

    _ad_type: ClassVar[type[ClassAd]] = ClassAd

    def __init__(self, location: Location = None) -> None:
        self._location = location
        _pool_at(location)

    def getPriorities(self, rollup: bool = False) -> list[ClassAd]:
        from roost.compat.accounts import account_ad

        with translated():
            return [self._ad_type.wrap(account_ad(each)) for each in _pool_at(self._location).accounts()]

    def setFactor(self, user: str, factor: float) -> None:
        from roost.compat.accounts import account_name

        with translated():
            _pool_at(self._location).set_factor(account_name(user), factor)

    def resetUsage(self, user: str) -> None:
        from roost.compat.accounts import account_name

        with translated():
            _pool_at(self._location).reset_usage(account_name(user))

    def resetAllUsage(self) -> None:
        for ad in self.getPriorities():
            if ad["WeightedAccumulatedUsage"]:
                self.resetUsage(ad["Name"])


class Startd:
    """One machine, by default this host."""

    def __init__(self, location: Mapping[str, Any] | None = None) -> None:
        self._location = location
        self._machine = os.uname().nodename if location is None else str(location["Machine"])
        _pool_at(location)

    def drainJobs(
        self,
        drain_type: int = DrainType.Graceful,
        on_completion: int = CompletionType.Nothing,
        check_expr: object = None,
        start_expr: object = None,
        reason: str | None = None,
    ) -> str:
        """A graceful drain lets runs finish, and any other evicts them. Returns an id to cancel it by."""
        if check_expr or start_expr or on_completion not in (CompletionType.Nothing, CompletionType.Exit):
            raise HTCondorValueError("a drain takes no expressions, and ends in Nothing or Exit")
        pool = _pool_at(self._location)
        drain = pool.stop_machine if on_completion == CompletionType.Exit else pool.drain
        with translated():
            drain(self._machine, evict=drain_type != DrainType.Graceful, reason=reason)
        return self._machine

    def cancelDrainJobs(self, request_id: str | None = None) -> None:
        with translated():
            _pool_at(self._location).undrain(self._machine)
