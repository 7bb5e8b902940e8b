"""The errors that cinnpy raises on purpose. The command line prints them without a traceback."""


class CinnpyError(Exception):
    """The base of every error that cinnpy raises on purpose."""


class InputError(CinnpyError, ValueError):
    """An argument, a definition or a file is not what it must be."""


class ScheduleError(InputError):
    """A schedule step is illegal where it stands."""


class SetupError(CinnpyError, RuntimeError):
    """The machine lacks something: a compiler, a package, a device, disk space, the network."""


class NoKernelError(CinnpyError):
    """Every candidate failed."""
