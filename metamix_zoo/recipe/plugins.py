"""Importing users' own code, which registers their parts."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from traceback import extract_tb

from metamix_zoo.errors import ZooError

ENTRY_POINT_GROUP = "metamix_zoo.plugins"


def load_plugins(sources: Iterable[str]) -> list[str]:
    """Import modules and Python files. Returns them as another process would find them."""
    return [_load_plugin(source) for source in sources]


def _load_plugin(source: str) -> str:
    path = Path(source).expanduser()
    if path.suffix != ".py":
        with _explained(source):
            # The installed command, unlike `python`, does not look in the working directory.
            if "" not in sys.path:
                sys.path.append("")
            importlib.import_module(source)
        return source
    if not path.is_file():
        raise ZooError(f"there is no plug-in file {path}")
    path = path.resolve()
    loaded = [getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]]
    if str(path) not in loaded:
        name = f"plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.path.append(str(path.parent))  # for its neighbours, as when it is run as a script
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            with _explained(source):
                spec.loader.exec_module(module)
        except ZooError:
            del sys.modules[name]
            raise
    return str(path)


@cache
def load_installed_plugins() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        with _explained(entry.value):
            entry.load()


@contextmanager
def _explained(plugin: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # it is anyone's code
        frames = [f for f in extract_tb(error.__traceback__) if f.name == "<module>"]
        line = f" ({Path(frames[0].filename).name}, line {frames[0].lineno})" if frames else ""
        kind = "" if isinstance(error, ZooError) else f"{type(error).__name__}: "
        raise ZooError(f"cannot load the plug-in {plugin}{line}: {kind}{error}") from error
