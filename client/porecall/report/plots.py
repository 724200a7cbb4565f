"""Draws plots as inline SVG. The page's style sheet colours series by number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from porecall.report.markup import Html, join, tag

_WIDTH, _HEIGHT = 520, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 500, 12, 270
COLOURS = 8
#: A line with more points than this has no dots.
_MAX_DOTS = 101

Points = Sequence[tuple[float, float]]


def short(number: float, unit: str = "") -> str:
    """Such as 1.25k, or with a unit 1.25 kb."""
    prefix, *larger = "", *"kMGTP"
    while abs(number) >= 999.5 and larger:
        number, prefix = number / 1000, larger.pop(0)
    return f"{number:.3g} {prefix}{unit}" if unit else f"{number:.4g}{prefix}"


def keyed(number: int, name: str) -> Html:
    """A series' name, after a patch of its colour."""
    return join(tag("i", class_=_colour(number)), name)


@dataclass(frozen=True)
class _Axis:
    """Round ticks that span some values, and where each value falls in the picture."""

    ticks: list[float]
    first_px: int
    last_px: int

    @classmethod
    def spanning(cls, values: Sequence[float], first_px: int, last_px: int) -> "_Axis":
        low, high = min(values), max(values)
        high = high if high > low else low + 1
        step = round_step((high - low) / 7)
        steps = range(math.floor(low / step), math.ceil(high / step - 1e-9) + 1)
        return cls([step * at for at in steps], first_px, last_px)

    def px(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.first_px + share * (self.last_px - self.first_px), 1)

    def below(self, label: str) -> list[Html]:
        ticks = [_text(self.px(tick), _BOTTOM + 18, short(tick)) for tick in self.ticks]
        return [*ticks, _text((_LEFT + _RIGHT) / 2, _HEIGHT - 8, label)]


def round_step(at_least: float) -> float:
    """1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(at_least))
    return next(power * by for by in (1, 2, 5, 10) if power * by >= 0.9999 * at_least)


def line_plot(
    series: Sequence[tuple[str, Points]], x_label: str, y_label: str, *, diagonal: bool = False
) -> Html:
    """With `diagonal`, both axes are alike and a dashed line marks where y equals x."""
    xs, ys = zip(*(point for _, points in series for point in points), strict=True)
    x = _Axis.spanning(xs + ys if diagonal else xs, _LEFT, _RIGHT)
    y = _Axis.spanning(xs + ys if diagonal else (0, *ys), _BOTTOM, _TOP)
    marks = x.below(x_label)
    if diagonal:
        marks.append(tag("path", class_="ideal", d=f"M{_LEFT} {_BOTTOM}L{_RIGHT} {_TOP}"))
    for number, (name, points) in enumerate(series):
        line = tag("polyline", points=" ".join(f"{x.px(a)},{y.px(b)}" for a, b in points))
        dots = (
            tag("circle", tag("title", f"{name}: {a:g}, {short(b)}"), cx=x.px(a), cy=y.px(b), r=3)
            for a, b in (points if len(points) <= _MAX_DOTS else ())
        )
        marks.append(tag("g", tag("title", name), line, *dots, class_=_colour(number)))
    return _picture(y, y_label, marks)


def bar_plot(
    series: Sequence[tuple[str, Sequence[float]]], groups: Sequence[str], y_label: str
) -> Html:
    y = _Axis.spanning([0, *(value for _, values in series for value in values)], _BOTTOM, _TOP)
    group_px = (_RIGHT - _LEFT) / len(groups)
    bar_px = min(0.8 * group_px / len(series), 48)
    marks = []
    for at, group in enumerate(groups):
        centre = _LEFT + (at + 0.5) * group_px
        marks += [
            _text(centre, _BOTTOM + 18 + 14 * line, word) for line, word in enumerate(group.split())
        ]
        for number, (name, values) in enumerate(series):
            left, hint = centre + (number - len(series) / 2) * bar_px, f"{name}: {values[at]:.3g}"
            marks.append(_bar(number, left, bar_px, y.px(values[at]), _BOTTOM, hint))
    return _picture(y, y_label, marks)


def histogram(
    series: Sequence[Sequence[float]],
    edges: Sequence[float],
    x_label: str,
    y_label: str,
    marker: tuple[str, float],
) -> Html:
    """The series are stacked. `marker` names a value of x, which gets a dashed line."""
    stacks = list(zip(*series, strict=True))
    x = _Axis.spanning(edges, _LEFT, _RIGHT)
    y = _Axis.spanning([0, 4, 1.08 * max(map(sum, stacks))], _BOTTOM, _TOP)  # In whole steps.
    marks = x.below(x_label)
    for start, end, stack in zip(edges[:-1], edges[1:], stacks, strict=True):
        for number, value in enumerate(stack):
            top, bottom = y.px(sum(stack[: number + 1])), y.px(sum(stack[:number]))
            hint = f"{start:g} to {end:g}: {value:,.0f}"
            if value:
                marks.append(_bar(number, x.px(start), x.px(end) - x.px(start), top, bottom, hint))
    name, at = marker[0], x.px(marker[1])
    marks.append(tag("path", class_="ideal", d=f"M{at} {_BOTTOM}V{_TOP}"))
    side = (at + 5, "start") if at < _WIDTH / 2 else (at - 5, "end")
    marks.append(_text(side[0], _TOP + 15, name, side[1]))
    return _picture(y, y_label, marks)


def _colour(number: int) -> str:
    return f"s{number % COLOURS}"


def _bar(number: int, left: float, room: float, top: float, bottom: float, hint: str) -> Html:
    size = {"width": f"{0.92 * room:.1f}", "height": f"{bottom - top:.1f}"}
    return tag("rect", tag("title", hint), class_=_colour(number), x=f"{left:.1f}", y=top, **size)


def _text(x: float, y: float, text: str, anchor: str = "middle") -> Html:
    return tag("text", text, x=f"{x:.1f}", y=f"{y:.1f}", text_anchor=anchor)


def _picture(y: _Axis, y_label: str, marks: list[Html]) -> Html:
    grid = []
    for tick in y.ticks:
        grid.append(tag("path", class_="grid", d=f"M{_LEFT} {y.px(tick)}H{_RIGHT}"))
        grid.append(_text(_LEFT - 8, y.px(tick) + 4, short(tick), "end"))
    label = tag("g", _text(-(_TOP + _BOTTOM) / 2, 13, y_label), transform="rotate(-90)")
    box = f"0 0 {_WIDTH} {_HEIGHT}"
    return tag("svg", *grid, label, *marks, viewBox=box, role="img", aria_label=y_label)
