"""Noticing state that a user's part keeps where a run does not save it."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from metamix_zoo.errors import ZooError

_REMEDY = (
    "which a resumed run would lose; make it in __init__, as a buffer (register_buffer) or a "
    "submodule, and fill it in place with copy_ or load_state_dict"
)


def shapes_of(step: nn.Module) -> dict[str, object]:
    return {name: tensor.shape for name, tensor in step.state_dict().items()}


def check_shapes(step: nn.Module, at_first: dict[str, object]) -> None:
    if name := _first_change(at_first, shapes_of(step)):
        raise ZooError(f"{name} appeared or changed its shape after __init__, {_REMEDY}")


@contextmanager
def only_saved_state_changes(learner: nn.Module) -> Iterator[None]:
    def plain_attributes() -> dict[str, object]:
        names = vars(learner).keys() - vars(nn.Module()).keys()
        return {name: _snapshot(vars(learner)[name]) for name in names}

    before = plain_attributes()
    yield
    if name := _first_change(before, plain_attributes()):
        raise ZooError(f"the learner keeps {name} in a plain attribute, {_REMEDY}")


def _snapshot(value: object) -> object:
    if isinstance(value, dict | list | tuple | set):
        return [_snapshot(item) for item in (value.items() if isinstance(value, dict) else value)]
    if isinstance(value, Tensor):
        return id(value), value.is_inference() or value._version
    return value if isinstance(value, int | float | str) else id(value)


def _first_change(before: dict[str, object], after: dict[str, object]) -> str | None:
    return next((name for name in after | before if before.get(name) != after.get(name)), None)
