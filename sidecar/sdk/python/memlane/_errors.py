"""The exceptions. Each message names the cause and the remedy."""


class Error(Exception):
    """The base of every error that memlane raises for a call."""


class Unavailable(Error):
    """No sidecar or replica could take the call. It did not run."""


class PeerLost(Error):
    """The peer went away, or was dropped, after it may have taken the call."""


class DeadlineExceeded(Error, TimeoutError):
    """A timeout passed."""


class QuotaExceeded(Error):
    """The payload cannot fit in the pod's quota or the node's pool."""


class PermissionDenied(Error):
    """This process may not call, or serve, the service."""


class InvalidPayload(Error):
    """The payload, a name or the metadata cannot be sent, or cannot be represented here."""


class UnknownOperation(Error):
    """The server has no handler for the operation."""


class HandlerError(Error):
    """The handler raised. The message has the exception's type, text and traceback."""


class VersionMismatch(Error):
    """The SDK and the sidecar share no protocol version."""


class Cancelled(Error):
    """The call was cancelled, or its client was closed."""


for _public in (Error, *Error.__subclasses__()):
    _public.__module__ = "memlane"


class Lie(Exception):
    """A payload holds what no correct peer would send. Decoding drops the peer for it."""
