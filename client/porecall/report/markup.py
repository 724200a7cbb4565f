"""Builds a page that loads nothing and runs no script. All that is not `Html` is taken as text."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files


class Html(str):
    """Markup, in which any user's text has been escaped."""


def printable(text: str) -> str:
    """Spell out control characters, which would otherwise act on a terminal or break a line."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def join(*parts: str) -> Html:
    return Html("".join(p if isinstance(p, Html) else escape(printable(p)) for p in parts))


def tag(name: str, /, *children: str, **attributes: object) -> Html:
    """In an attribute's name, _ stands for -, and a last one is dropped."""
    given = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(printable(str(value)))}"'
        for key, value in attributes.items()
    )
    return Html(f"<{name}{given}>{join(*children)}</{name}>")


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> Html:
    """The first cell of each row is its label."""
    head = tag("tr", *(tag("th", h, scope="col") if h else tag("td") for h in heads))
    body = (
        tag("tr", tag("th", label, scope="row"), *(tag("td", cell) for cell in cells))
        for label, *cells in rows
    )
    return tag("div", tag("table", tag("thead", head), tag("tbody", *body)), class_="table")


def section(key: str, title: str, note: str, *parts: str) -> Html:
    """The parts lie two abreast where there is room."""
    content = tag("div", *parts, class_="pair")
    return tag("section", tag("h2", title), tag("p", note), content, id=key)


def document(title: str, *parts: str) -> str:
    style = files("porecall.report").joinpath("style.css").read_text("utf-8")
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        f"{tag('title', title)}\n<style>\n{style}</style>\n</head>\n"
        f"{tag('body', tag('h1', title), *parts)}\n</html>\n"
    )
