"""`thigmo bench`: measure the speed of the control loop and of the interfaces."""

from typing import Annotated

from cyclopts import Parameter, validators

from thigmo.tools.commands.options import BundlePath, Flag, JsonFlag
from thigmo.tools.commands.output import print_result
from thigmo.tools.reporting.progress import open_progress_bars


def run_benchmarks(
    *,
    bundle: BundlePath = None,
    rounds: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=1000))] = 8,
    rate_hz: Annotated[float, Parameter(validator=validators.Number(gte=50, lte=1000))] = 250.0,
    include_interfaces: Annotated[Flag, Parameter(name="--all")] = False,
    loop_seconds: Annotated[float, Parameter(validator=validators.Number(gte=0, lte=3600))] = 5.0,
    json: JsonFlag = False,
) -> None:
    """Time each stage of a tick and the paper's networks on one core, and then time a running daemon.

    Parameters
    ----------
    rounds
        The number of rounds. Each is 700 ticks and three runs of the paper's networks.
    loop_seconds
        How long to run the daemon, with a new frame at every tick. 0 skips the daemon.
    rate_hz
        The daemon's loop rate.
    include_interfaces
        Also time each feature through each interface, at a typical input size and at ten times that size.
    """
    from thigmo.tools.benchmarks.control_loop import run_benchmark

    with open_progress_bars() as progress:
        result = run_benchmark(bundle, rounds, loop_seconds, rate_hz, progress)
        if include_interfaces:
            from thigmo.tools.benchmarks.interfaces import benchmark_interfaces

            result |= benchmark_interfaces(progress)
    print_result(result, json)
