"""The live view of `thigmo ctl watch`."""

import math
import select
import sys
import time
from contextlib import closing

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from thigmo.daemon.protocol.codec import Message
from thigmo.realtime.errors import ThigmoError
from thigmo.tools.monitor.telemetry_subscriber import TelemetrySubscriber

_BARS = " ▁▂▃▄▅▆▇█"
_TERMINAL_PERIOD_S = 0.2
_PIPE_PERIOD_S = 1.0
_COMPONENT_COUNT = 4
_WARNING_STYLE = "bold black on yellow"


def run_terminal_monitor(commands: str | None, seconds: float) -> None:
    """Show the daemon at the endpoint `commands` for `seconds`. Enter stops the arm. A pipe gets one view a second."""
    console = Console()
    deadline_s = time.monotonic() + seconds
    keyboard = [sys.stdin] if sys.stdin.isatty() else []
    period_s = _TERMINAL_PERIOD_S if console.is_terminal else _PIPE_PERIOD_S
    stop_failed = False
    with (
        closing(TelemetrySubscriber(commands, include_images=False)) as subscriber,
        Live(console=console, auto_refresh=False) as live,
    ):
        while time.monotonic() < deadline_s:
            readable, _, _ = select.select(keyboard, [], [], period_s)
            if readable and sys.stdin.readline():
                try:
                    subscriber.stop_arm()
                    stop_failed = False
                except ThigmoError:
                    stop_failed = True
            state = subscriber.get_state()
            stop_failed = stop_failed and not state["at_rest"]
            # The banners come first, because a short terminal crops the end of the view.
            view = Group(*_list_banners(state, stop_failed, bool(keyboard)), _build_table(state))
            if console.is_terminal:
                live.update(view, refresh=True)
            else:
                console.print(view)


def _list_banners(state: Message, stop_failed: bool, has_keyboard: bool) -> list[Text]:
    banners = []
    if stop_failed:
        banners.append(Text("THE STOP DID NOT REACH THE DAEMON. Use the emergency stop.", "bold white on red"))
    elif state["stopped_at"]:
        banners.append(Text(f"Stopped at {state['stopped_at']}."))
    elif has_keyboard:
        banners.append(Text("Enter stops the arm. Ctrl-C only ends this view."))
    if state["stale"]:
        duration = "" if state["age_s"] is None else f" for {state['age_s']:.0f} s"
        banners.append(Text(f"NO DATA{duration}: {state['connection_error'] or 'the loop is silent'}", _WARNING_STYLE))
    elif state["frames_stale"]:
        banners.append(Text("The camera gives no new frames.", _WARNING_STYLE))
    return banners


def _build_table(state: Message) -> Table:
    diagnosis = state["diagnosis"]
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    style = "red" if diagnosis["fault_code"] else ""
    table.add_row("state", Text(diagnosis["state"], f"bold {style}"))
    if diagnosis["cause"]:
        table.add_row("", Text(diagnosis["cause"], style))
    if diagnosis["next_step"]:
        table.add_row("next step", Text(diagnosis["next_step"]))
    for problem in state["problems"]:
        table.add_row("problem", Text(problem, "yellow"))
    if state["tick"]:
        for name, line in _format_measurements(state["tick"], state["latency"]).items():
            is_stale = state["stale"] or (name in ("touch", "components") and state["frames_stale"])
            table.add_row(name, Text(line), style="dim" if is_stale else None)
    return table


def _format_measurements(tick: Message, latency: Message) -> dict[str, str]:
    counts = latency["counts"]
    max_count = max(*counts, 1)
    bars = "".join(_BARS[math.ceil((len(_BARS) - 1) * count / max_count)] for count in counts)
    components = (tick["pins"] or {}).get("components") or []
    scores = {f"pc{number}_px": value for number, value in enumerate(components[:_COMPONENT_COUNT], 1)}
    return {
        "robot": _format_values(tick["robot"]),
        "touch": _format_values({key: tick[key] for key in ("y_mm", "rz_deg", "confidence", "pressed_mm")}),
        "followed": f"{tick['travelled_mm']:.0f} mm",
        "offset PID": _format_values({f"{term}_mm_s": value for term, value in tick["pid"]["offset"].items()}),
        "components": _format_values(scores),
        "force": _format_values(tick["force"] and {key: tick["force"][key] for key in ("x_n", "y_n", "z_n")}),
        "latency": f"0 {bars} {latency['bins_ms'][-1]} ms, with {tick['missed']} ticks missed",
    }


def _format_values(values: Message | None) -> str:
    """Return `values` as one line. Each key ends in its unit."""
    cells = (f"{key} {'-' if value is None else format(value, '.2f'):>7}" for key, value in (values or {}).items())
    return "  ".join(cells) or "-"
