"""A command's console I/O: results go to standard output, as text or JSON, and prompts to standard error."""

import os
import select
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from thigmo.realtime.errors import ThigmoError

if TYPE_CHECKING:
    from rich.progress import Progress

_MAX_LISTED_ITEM_COUNT = 5
_MAX_INLINE_VALUE_COUNT = 6
_VALUE_WIDTH = 7
_SOURCE_WIDTH = 12
_STDOUT_DESCRIPTOR = 1


def print_result(
    result: Mapping[str, Any], as_json: bool, as_text: Callable[[Mapping[str, Any]], str] | None = None
) -> None:
    """Print `result` as JSON if `as_json` is set. Otherwise print `as_text(result)`, or by default an indented list."""
    if as_json:
        print(msgspec.json.encode(result).decode())
    elif as_text:
        print(as_text(result))
    else:
        print("\n".join(_format_lines(result, indent="")))


def format_columns(rows: Sequence[Sequence[str]]) -> str:
    """Return `rows` as a text table, with the first column left-aligned and the others right-aligned."""
    label_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([label.ljust(label_width), *map(str.rjust, cells, widths, strict=True)]) for label, *cells in rows
    )


def prompt_user(prompt: str, until: str = "you answered", progress: Progress | None = None) -> str:
    """Print `prompt`, and return the next line of standard input.

    At the end of the input, raise `ThigmoError` with "the input ended before `until`". `progress` is paused
    meanwhile, because it would draw over the prompt.
    """
    if progress:
        progress.stop()
    print(prompt, end="", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    if not line:
        raise ThigmoError(f"the input ended before {until}")
    if progress:
        progress.start()
    return line


def discard_closed_stdout() -> bool:
    """If the reader of standard output has exited, as `head` does, redirect it to the null device and return True."""
    poller = select.poll()
    poller.register(_STDOUT_DESCRIPTOR, select.POLLERR)
    if not any(events & select.POLLERR for _, events in poller.poll(0)):
        return False
    os.dup2(os.open(os.devnull, os.O_WRONLY), _STDOUT_DESCRIPTOR)
    return True


def _format_lines(result: Mapping[str, Any], indent: str) -> Iterator[str]:
    key_width = max(map(len, result), default=0)
    for key, value in result.items():
        if isinstance(value, Mapping) and not _can_format_inline(value):
            yield f"{indent}{key}"
            yield from _format_lines(value, indent + "  ")
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            numbered_items = {str(number): item for number, item in enumerate(value, 1)}
            yield from _format_lines({key: numbered_items}, indent)
        else:
            yield f"{indent}{key:<{key_width}}  {_format_value(value)}"


def _can_format_inline(values: Mapping[str, Any]) -> bool:
    """Return whether `values` is a few numbers, or two values with their `source`."""
    if "source" in values and len(values) == 3:
        return True
    return len(values) <= _MAX_INLINE_VALUE_COUNT and all(isinstance(value, int | float) for value in values.values())


def _format_value(value: object) -> str:
    if isinstance(value, Mapping):
        cells = (
            f"{key} {_format_value(item).ljust(_SOURCE_WIDTH if key == 'source' else _VALUE_WIDTH)}"
            for key, item in value.items()
        )
        return "  ".join(cells).rstrip()
    if isinstance(value, list | tuple):
        text = ", ".join(map(_format_value, value[:_MAX_LISTED_ITEM_COUNT])) or "none"
        omitted_count = len(value) - _MAX_LISTED_ITEM_COUNT
        return f"{text} and {omitted_count} more" if omitted_count > 0 else text
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3f}"
    return "-" if value is None else str(value)
