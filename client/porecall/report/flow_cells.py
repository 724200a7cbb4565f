"""Where each channel lies on a flow cell, and a picture of them. NanoPlot lays them out alike."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from porecall.report.markup import Html, tag
from porecall.report.plots import short


def _flongle(index: int) -> tuple[int, int]:
    """Ten rows of 13, of which the first two and the last two lack their last place."""
    return divmod(index + sum(index >= end for end in (12, 24, 114)), 13)


def _minion(index: int) -> tuple[int, int]:
    """Blocks of 64 lie leftwards from the first. Each has four columns, filled from both ends."""
    block, is_upper, column, step = index // 64, index & 32, index // 8 % 4, index % 8
    return step if is_upper else 15 - step, 4 * (-block % 8) + column


def _promethion(index: int) -> tuple[int, int]:
    """Twelve blocks side by side, each of 25 rows of 10."""
    return index % 250 // 10, index // 250 * 10 + index % 10


@dataclass(frozen=True)
class FlowCell:
    name: str
    channels: int
    #: The row and column of a channel's number less one.
    place: Callable[[int], tuple[int, int]]

    def picture(self, bases: Mapping[int, int], full: int) -> Html:
        """Each channel is shaded by its bases, up to `full`, and one with none is an outline."""
        places = [self.place(index) for index in range(self.channels)]
        rows, columns = (max(numbers) + 1 for numbers in zip(*places, strict=True))
        squares = []
        for channel, (row, column) in enumerate(places, 1):
            count = bases.get(channel, 0)
            shade = f"{0.15 + 0.85 * min(count / full, 1):.2f}"
            look = {"opacity": shade} if count else {"class_": "idle"}
            hint = tag("title", f"{channel}: {short(count, 'b')}")
            squares.append(
                tag("rect", hint, x=10 * column, y=10 * row, width=8.5, height=8.5, **look)
            )
        box, label = f"-1 -1 {10 * columns + 1} {10 * rows + 1}", "Bases from each channel"
        return tag("svg", *squares, viewBox=box, class_="map s0", role="img", aria_label=label)


FLOW_CELLS = (
    FlowCell("Flongle", 126, _flongle),
    FlowCell("MinION", 512, _minion),
    FlowCell("PromethION", 3000, _promethion),
)


def likeliest(channels: Collection[int]) -> FlowCell:
    """The smallest that has them all. A few low channels are more often a MinION's."""
    return next(c for c in FLOW_CELLS[len(channels) < 8 :] if c.channels >= max(channels))
