"""Properties of the transition table, and the state diagram in the manual."""

import re
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from thigmo.realtime.state_machine import (
    ABORT_MODES,
    MOTION_MODES,
    MOTION_STATES,
    STARTING_MODES,
    STATE_BY_MODE,
    TRANSITIONS,
    Event,
    Mode,
    State,
)

START_EVENTS = {Event.MOVE, Event.VELOCITY, Event.TAP, Event.TOUCH_OFF, Event.FOLLOW, Event.RETRACT}
TASK_MODES = MOTION_MODES - ABORT_MODES


def get_transitions_from(source):
    return {event: target for (mode, event), target in TRANSITIONS.items() if mode is source}


def test_stop_and_fault_end_motion_in_every_mode():
    for mode in Mode:
        assert TRANSITIONS[mode, Event.STOP] not in MOTION_MODES
        assert TRANSITIONS[mode, Event.FAULT] is Mode.FAULT


def test_only_reset_leaves_fault():
    exits = {event: target for event, target in get_transitions_from(Mode.FAULT).items() if target is not Mode.FAULT}
    assert exits == {Event.RESET: Mode.IDLE}


def test_only_commands_start_motion_and_each_waits_for_arm_to_rest():
    starts = {event: target for event, target in get_transitions_from(Mode.IDLE).items() if target in MOTION_MODES}
    assert starts.keys() == START_EVENTS
    assert set(starts.values()) <= STARTING_MODES


def test_only_arm_at_rest_opens_gate():
    for (mode, event), target in TRANSITIONS.items():
        if mode in STARTING_MODES and target in MOTION_MODES - STARTING_MODES:
            assert event is Event.ARM_AT_REST


def test_every_task_can_end_and_be_retracted_from():
    for mode in TASK_MODES:
        assert (mode, Event.RETRACT) in TRANSITIONS
        assert (mode, Event.ARM_AT_REST if mode in STARTING_MODES else Event.DONE) in TRANSITIONS


def test_abort_always_ends_in_fault():
    for mode in ABORT_MODES:
        assert set(get_transitions_from(mode).values()) <= {Mode.ABORTING, Mode.FAULT}


def test_state_labels_and_ids_match_protocol():
    labels = ["idle", "moving", "jogging", "descending", "following", "retracting", "fault"]
    assert [(state.value, state.label) for state in State] == list(enumerate(labels))


def test_clients_see_motion_in_exactly_the_motion_modes():
    assert {mode for mode in Mode if STATE_BY_MODE[mode] in MOTION_STATES} == MOTION_MODES


@given(st.lists(st.sampled_from(Event), max_size=40))
def test_no_event_sequence_moves_arm_between_fault_and_reset(events):
    mode, is_latched = Mode.IDLE, False
    for event in events:
        mode = TRANSITIONS.get((mode, event), mode)
        is_latched = event is Event.FAULT or (is_latched and event is not Event.RESET)
        assert mode is Mode.FAULT or not is_latched


def test_diagram_in_manual_matches_table():
    page = (Path(__file__).parents[2] / "docs/safety.md").read_text()
    diagram = re.search(r"```mermaid\n(.*?)```", page, re.DOTALL)[1]
    # An arrow from a composite state applies to every mode that is declared inside it.
    members, open_groups = {}, []
    for line in map(str.strip, diagram.splitlines()):
        if group := re.fullmatch(r'state ".*" as (\w+) \{', line):
            open_groups.append(group[1])
        elif line == "}":
            open_groups.pop()
        elif line.upper() in Mode.__members__:
            for name in open_groups:
                members.setdefault(name, []).append(line)
    documented = {
        (Mode[mode.upper()], Event[event.upper()]): Mode[target.upper()]
        for source, target, events in re.findall(r"(\w+) --> (\w+): (.+)", diagram)
        for mode in members.get(source, [source])
        for event in events.split(", ")
    }
    assert documented == TRANSITIONS
