"""The failures that a user can act on. Each message names the cause and the place."""


class SpanledgerError(Exception):
    """Shown as one line, never as a traceback."""


class BadInputError(SpanledgerError):
    """A request, file, option or setting is wrong. HTTP 400."""


class NotFoundError(BadInputError):
    """The thing asked for does not exist. HTTP 404."""


class ConflictError(BadInputError):
    """The request contradicts what is stored. HTTP 409."""


class TooLargeError(BadInputError):
    """The input is past a stated limit. HTTP 413."""


class UnavailableError(SpanledgerError):
    """Overload, or a store that cannot be reached or written. Worth trying again. HTTP 503."""
