"""Reports each change of state or fault to the fault file, the flight recorder, systemd and the log."""

from typing import NamedTuple

import structlog

from thigmo.daemon.protocol.messages import FaultFields
from thigmo.daemon.recording.fault_recorder import FaultRecorder
from thigmo.daemon.supervisor.fault_store import FaultStore
from thigmo.daemon.system.sd_notify import SystemdNotifier

log = structlog.get_logger()


class _ReportedState(NamedTuple):
    state: str
    fault: FaultFields | None
    pending_fault: FaultFields | None


class StateReporter:
    def __init__(self, fault_store: FaultStore, fault_recorder: FaultRecorder, notifier: SystemdNotifier) -> None:
        self._fault_store = fault_store
        self._fault_recorder = fault_recorder
        self._notifier = notifier
        self._reported: _ReportedState | None = None

    def update(
        self,
        state: str,
        fault: FaultFields | None,
        pending_fault: FaultFields | None = None,
        outcome: str | None = None,
    ) -> None:
        """Report the arguments, which are as in a tick, if the state or either fault differs from the last call's."""
        previous, self._reported = self._reported, _ReportedState(state, fault, pending_fault)
        if self._reported == previous:
            return
        self._fault_store.update(state, fault or pending_fault)
        self._notifier.send(f"STATUS={state}: {fault.code}" if fault else f"STATUS={state}")
        if fault:
            log.error("fault", code=fault.code, message=fault.message)
            # A fault that is already latched at start-up has no history to record.
            if previous and not previous.fault:
                self._fault_recorder.record_fault(fault.code)
        elif previous:
            log.info(state, outcome=outcome)
