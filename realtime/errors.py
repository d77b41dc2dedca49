"""The exceptions that every layer shares."""


class CommandRejectedError(Exception):
    """A command was not executed. `code` is one of the protocol's error codes."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class ThigmoError(Exception):
    """An expected failure. Its message names the cause, and the command line prints it without a traceback."""
