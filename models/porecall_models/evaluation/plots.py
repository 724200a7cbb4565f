"""Draws line and bar plots as inline SVG. The page's style sheet colours series by number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

_WIDTH, _HEIGHT = 520, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 508, 12, 270
COLOURS = 8

Points = Sequence[tuple[float, float]]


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
        power = 10.0 ** math.floor(math.log10((high - low) / 7))
        step = next(power * by for by in (1, 2, 5, 10) if (high - low) / (power * by) <= 7.001)
        steps = range(math.floor(low / step), math.ceil(high / step) + 1)
        return cls([step * at for at in steps], first_px, last_px)

    def px(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.first_px + share * (self.last_px - self.first_px), 1)


def line_plot(
    series: Sequence[tuple[str, Points]], x_label: str, y_label: str, *, diagonal: bool = False
) -> str:
    """With `diagonal`, both axes are alike and a dashed line marks where y equals x."""
    xs, ys = zip(*(point for _, points in series for point in points), strict=True)
    x = _Axis.spanning(xs + ys if diagonal else xs, _LEFT, _RIGHT)
    y = _Axis.spanning(xs + ys if diagonal else (0, *ys), _BOTTOM, _TOP)
    marks = [_text(x.px(tick), _BOTTOM + 18, f"{tick:g}") for tick in x.ticks]
    if diagonal:
        marks.append(f'<path class="ideal" d="M{_LEFT} {_BOTTOM}L{_RIGHT} {_TOP}"/>')
    for number, (name, points) in enumerate(series):
        path = " ".join(f"{x.px(a)},{y.px(b)}" for a, b in points)
        dots = "".join(
            f'<circle cx="{x.px(a)}" cy="{y.px(b)}" r="3">'
            f"<title>{escape(name)}: {a:g}, {b:.2f}</title></circle>"
            for a, b in points
        )
        marks.append(f'<g class="s{number % COLOURS}"><polyline points="{path}"/>{dots}</g>')
    marks.append(_text((_LEFT + _RIGHT) / 2, _HEIGHT - 8, x_label))
    return _picture(y, y_label, marks)


def bar_plot(
    series: Sequence[tuple[str, Sequence[float]]], groups: Sequence[str], y_label: str
) -> str:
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
            left, top = centre + (number - len(series) / 2) * bar_px, y.px(values[at])
            marks.append(
                f'<rect class="s{number % COLOURS}" x="{left:.1f}" y="{top}" '
                f'width="{0.92 * bar_px:.1f}" height="{_BOTTOM - top:.1f}">'
                f"<title>{escape(name)}: {values[at]:.3g}</title></rect>"
            )
    return _picture(y, y_label, marks)


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _picture(y: _Axis, y_label: str, marks: list[str]) -> str:
    grid = "".join(
        f'<path class="grid" d="M{_LEFT} {y.px(tick)}H{_RIGHT}"/>'
        + _text(_LEFT - 8, y.px(tick) + 4, f"{tick:g}", "end")
        for tick in y.ticks
    )
    label = f'<g transform="rotate(-90)">{_text(-(_TOP + _BOTTOM) / 2, 14, y_label)}</g>'
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(y_label)}">'
        f"{grid}{label}{''.join(marks)}</svg>"
    )
