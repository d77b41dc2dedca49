"""Real-time scheduling, CPU affinity and memory locking. The daemon runs without any of them, and reports why."""

import os
import resource
from enum import StrEnum

import msgspec

from thigmo.daemon.system import libc


class FeatureCode(StrEnum):
    """The values are part of the wire protocol."""

    ON = "on"
    DISABLED = "disabled"
    NOT_PERMITTED = "not_permitted"
    CPU_NOT_ALLOWED = "cpu_not_allowed"
    NEEDS_FIFO = "needs_fifo"


class FeatureStatus(msgspec.Struct, frozen=True):
    """Whether a real-time feature is on. If it is not, `reason` explains why to the user."""

    code: FeatureCode
    reason: str | None = None

    @property
    def is_on(self) -> bool:
        return self.code is FeatureCode.ON

    def describe(self) -> str:
        """Return `on`, or `off: ` followed by the reason."""
        return "on" if self.is_on else f"off: {self.reason}"


_ON = FeatureStatus(FeatureCode.ON)


def enable_realtime_features(priority: int, cpu: int | None) -> dict[str, FeatureStatus]:
    """Enable all three features for the calling thread and its later threads, and return each one's status by name.

    `priority` and `cpu` are those of the config's [loop] table.
    """
    fifo = enable_fifo_scheduling(priority)
    if fifo.is_on or cpu is not None:
        pinned = set_cpu_affinity(cpu)
    else:
        reason = "without real-time priority, the loop misses fewer ticks if it may run on any core"
        pinned = FeatureStatus(FeatureCode.NEEDS_FIFO, reason)
    return {"fifo": fifo, "pinned": pinned, "locked_memory": lock_memory()}


def enable_fifo_scheduling(priority: int, inherited: bool = True) -> FeatureStatus:
    """Give the calling thread the `SCHED_FIFO` `priority`, if it is positive. If `inherited`, its children get it."""
    if priority <= 0:
        return FeatureStatus(FeatureCode.DISABLED, "loop.priority is 0")
    policy = os.SCHED_FIFO if inherited else os.SCHED_FIFO | os.SCHED_RESET_ON_FORK
    try:
        os.sched_setscheduler(0, policy, os.sched_param(priority))
    except PermissionError:
        libc.minimize_timer_slack()
        reason = f"not permitted; raise the rtprio limit (ulimit -r) to {priority}"
        return FeatureStatus(FeatureCode.NOT_PERMITTED, reason)
    return _ON


def set_cpu_affinity(cpu: int | None) -> FeatureStatus:
    """Pin the calling thread and its later threads to the core `cpu`, or to the last allowed core if it is None."""
    allowed_cpus = os.sched_getaffinity(0)
    if cpu is not None and cpu not in allowed_cpus:
        reason = f"CPU {cpu} is not among those allowed, {sorted(allowed_cpus)}"
        return FeatureStatus(FeatureCode.CPU_NOT_ALLOWED, reason)
    try:
        os.sched_setaffinity(0, {max(allowed_cpus) if cpu is None else cpu})
    except PermissionError:
        return FeatureStatus(FeatureCode.NOT_PERMITTED, "not permitted")
    return _ON


def lock_memory() -> FeatureStatus:
    """Lock this process's memory, if there is no limit on locked memory."""
    # Under a finite limit, locking may succeed now and make a later allocation fail.
    is_unlimited = os.geteuid() == 0 or resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] == resource.RLIM_INFINITY
    if is_unlimited and libc.lock_all_pages():
        return _ON
    return FeatureStatus(FeatureCode.NOT_PERMITTED, "not permitted; make the memlock limit (ulimit -l) unlimited")
