"""The corruptions' names, and the parsing of a user's choice among them. Imports no torch."""

import re
from collections.abc import Sequence

from metamix_zoo.errors import ZooError, unknown

FAMILIES: dict[str, tuple[str, ...]] = {
    "noise": ("gaussian_noise", "shot_noise", "impulse_noise"),
    "blur": ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    "weather": ("snow", "frost", "fog", "brightness"),
    "digital": ("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
}
TEST: tuple[str, ...] = tuple(name for family in FAMILIES.values() for name in family)
VALIDATION: tuple[str, ...] = ("speckle_noise", "gaussian_blur", "spatter", "saturate")
IDENTITY = "identity"
SEVERITIES: tuple[int, ...] = (1, 2, 3, 4, 5)

_SELECTIONS: dict[str, tuple[str, ...]] = {
    "all": TEST,
    "validation": VALIDATION,
    "none": (),
    **FAMILIES,
    **{name: (name,) for name in (*TEST, *VALIDATION, IDENTITY)},
}


def select(spec: str | Sequence[str]) -> tuple[str, ...]:
    """The corruptions that `spec` names, such as "noise,fog", each once and in the order given."""
    words = _words(spec)
    if isinstance(spec, str) and not words:
        raise unknown("corruption", spec, _SELECTIONS)
    chosen: list[str] = []
    for word in words:
        key = re.sub(r"[\s-]+", "_", word.lower())
        if key not in _SELECTIONS:
            raise unknown("corruption", word, _SELECTIONS)
        chosen += _SELECTIONS[key]
    return tuple(dict.fromkeys(chosen))


def select_severities(spec: str | int | Sequence[int]) -> tuple[int, ...]:
    """The severities that `spec` names ("all", "3", "1,3,5" or "1-3"), each once and ascending."""
    chosen: set[int] = set()
    for word in _words(spec) or [""]:
        span = re.fullmatch(r"([1-5])(?:\s*-\s*([1-5]))?", "1-5" if word.lower() == "all" else word)
        levels = range(int(span[1]), int(span[2] or span[1]) + 1) if span else ()
        if not levels:
            raise ZooError(
                f"bad severity {word!r}; give numbers from 1 to 5, as in 3, 1,3,5, 1-3 or all"
            )
        chosen.update(levels)
    return tuple(sorted(chosen))


def _words(spec: object) -> list[str]:
    items = spec if isinstance(spec, Sequence) and not isinstance(spec, str) else [spec]
    return [word.strip() for item in items for word in str(item).split(",") if word.strip()]
