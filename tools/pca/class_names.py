"""Labels for named classes in figures. Each begins with the class's number, so that no two are alike."""

import textwrap

_LINE_LENGTH = 40
_MAX_LINE_COUNT = 4
# The limit over all labels, which bounds a figure's height.
_MAX_TOTAL_LINE_COUNT = 1000
# At the figures' font size.
_LINE_HEIGHT_IN = 0.16
_CHARACTER_WIDTH_IN = 0.075


def format_class_labels(names: list[str]) -> list[str]:
    """Return `NUMBER. NAME` for each of `names`, wrapped. A name that needs too many lines loses its middle."""
    line_count = max(min(_MAX_LINE_COUNT, _MAX_TOTAL_LINE_COUNT // max(len(names), 1)), 1)
    labels = []
    for number, name in enumerate(names, 1):
        lines = textwrap.wrap(f"{number}. {name}", _LINE_LENGTH * (2 if line_count == 1 else 1))
        if len(lines) > line_count:
            lines = [*lines[: line_count - 1], f"{lines[line_count - 1][:20]}\N{HORIZONTAL ELLIPSIS}{name[-20:]}"]
        labels.append("\n".join(lines))
    return labels


def measure_class_labels(names: list[str]) -> tuple[float, float]:
    """Return the width and height in inches of a column of evenly spaced labels for `names`."""
    labels = [label.split("\n") for label in format_class_labels(names)]
    longest_line = max((len(line) for lines in labels for line in lines), default=0)
    return _CHARACTER_WIDTH_IN * longest_line, _LINE_HEIGHT_IN * len(labels) * max(map(len, labels), default=0)
