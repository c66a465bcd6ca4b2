"""`publish`, `add`, `verify` and `export`."""

from collections.abc import Callable

COMMANDS: tuple[Callable[..., None], ...] = ()
