"""Everything that Ricci raises. Each class also derives from the built-in that a caller would expect."""


class Error(Exception):
    """Base of every error that Ricci raises."""


class NotationError(Error, ValueError):
    """A program or an input declaration is malformed."""


class ArgumentError(Error, ValueError):
    """An argument has the wrong rank, size, layout or device."""


class ArgumentTypeError(Error, TypeError):
    """An argument is missing, unknown, or of the wrong type."""


class RangeError(Error, IndexError, ValueError):
    """An index falls outside its dimension."""


class DivisionError(Error, ZeroDivisionError):
    """An integer was divided by zero."""


class LimitError(Error, ValueError):
    """The job is past a limit of Ricci or of the device."""


class AllocationError(Error, MemoryError):
    """There is no memory for a result or an intermediate."""


class TargetError(Error, RuntimeError):
    """A compiler, driver or device is missing, or it failed."""


class MissingPackageError(TargetError, ImportError):
    """A library that one of Ricci's extras installs is not there."""


class StorageError(Error, OSError):
    """A file of the user's cannot be read or written."""


class MissingFileError(StorageError, FileNotFoundError):
    """A file of the user's is not there."""


class UnknownOpError(Error, AttributeError):
    """No saved or built-in op has this name."""


class PackageError(Error, ValueError):
    """A file is no package, or is damaged, or has a newer format."""


class UnsupportedError(Error, NotImplementedError):
    """The request makes sense, but Ricci cannot serve it."""


class InternalError(Error, AssertionError):
    """One of Ricci's own stages produced invalid IR."""


def first_line(cause: object) -> str:
    """Of another library's error, for quoting in a message."""
    return str(cause).strip().partition("\n")[0][:500] or type(cause).__name__
