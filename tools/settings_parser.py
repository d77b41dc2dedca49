"""Parses the KEY=VALUE settings that commands take as arguments."""

import re
from collections.abc import Iterable
from typing import Any

from thigmo.realtime.errors import ThigmoError

# A lower-case word that is not part of a number or a TOML boolean.
_BARE_WORD_PATTERN = r"(?<![\w.])(?!(?:true|false)\b)[a-z][a-z-]*"


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """Return the values of `settings` by key. Each is KEY=VALUE in TOML syntax, but a word needs no quotes."""
    import tomllib

    settings = list(settings)
    try:
        return tomllib.loads("\n".join(map(_quote_bare_words, settings)))
    except tomllib.TOMLDecodeError as error:
        raise ThigmoError(
            f"cannot parse the settings {' '.join(settings)!r}; "
            "write each setting once, as KEY=VALUE with a number, a word or a [list]"
        ) from error


def _quote_bare_words(setting: str) -> str:
    key, _, value = setting.partition("=")
    if '"' not in value:
        value = re.sub(_BARE_WORD_PATTERN, r'"\g<0>"', value.lower())
    return f"{key.lower()}={value}"
