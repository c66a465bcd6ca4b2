"""Building HTML so that text is escaped unless it is already markup."""

import base64
import html
from collections.abc import Iterable

from metamix_zoo.text import printable

_VOID = ("img", "meta", "link", "wbr")


class Html(str):
    """Markup. Any other string is text."""


def tag(element: str, /, *children: str | Iterable[str], **attributes: object) -> Html:
    """`class_` stands for `class`."""
    pairs = "".join(f' {key.rstrip("_")}="{_escape(str(v))}"' for key, v in attributes.items())
    if element in _VOID:
        return Html(f"<{element}{pairs}>")
    parts = (part for child in children for part in ([child] if isinstance(child, str) else child))
    return Html(f"<{element}{pairs}>{''.join(map(_escape, parts))}</{element}>")


def image(content: bytes, kind: str, alt: str) -> Html:
    return tag("img", src=f"data:image/{kind};base64,{base64.b64encode(content).decode()}", alt=alt)


def _escape(text: str) -> str:
    return text if isinstance(text, Html) else html.escape(printable(text))
