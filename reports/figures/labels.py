"""Names that stand beside their lines and points, in place of a legend."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox
from scipy.optimize import isotonic_regression

from acmap.reports.figures.style import wrapped

_FONT_SIZE = 8
_LINE_POINTS = 10.0  # the height of a line of text
_AROUND_AXES_INCHES = 1.3
# From a point to its name, in points, the nearest first.
_OFFSETS = sorted(
    ((side * across, up) for across in (7, 20, 45, 75, 110) for side in (1, -1) for up in range(-60, 61, 5)),
    key=lambda place: place[0] ** 2 + 4 * place[1] ** 2,
)


class Label(NamedTuple):
    text: str
    x: float
    y: float
    colour: str
    is_stressed: bool


def name_line_ends(figure: Figure, axes: Axes, labels: Sequence[Label]) -> None:
    """To the right of the axes, in the lines' order, each as near to its line as the others allow."""
    labels = sorted((label._replace(text=wrapped(label.text, 34)) for label in labels), key=lambda label: label.y)
    heights = _LINE_POINTS * np.array([1 + label.text.count("\n") for label in labels])
    figure.set_figheight(max(figure.get_figheight(), heights.sum() / 72 + _AROUND_AXES_INCHES))
    figure.draw_without_rendering()
    box, points_a_pixel = axes.get_window_extent(), 72 / figure.dpi
    wanted = (axes.transData.transform([(label.x, label.y) for label in labels])[:, 1] - box.y0) * points_a_pixel
    stacked = heights.cumsum() - heights / 2
    # Less their places in a tight stack, labels that do not overlap are in rising order.
    lift = isotonic_regression(wanted - stacked).x.clip(0, max(box.height * points_a_pixel - heights.sum(), 0))
    for label, height in zip(labels, (stacked + lift) / (box.height * points_a_pixel), strict=True):
        _annotate(axes, label, (1.03, height), "axes fraction", "left", with_leader=True)


def name_points(figure: Figure, axes: Axes, labels: Sequence[Label]) -> None:
    """Each takes the nearest free place. Stressed ones choose first."""
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # The places would not survive another layout.
    centres = axes.transData.transform([(label.x, label.y) for label in labels])
    radius = 4.5 * figure.dpi / 72
    taken = [Bbox([centre - radius, centre + radius]) for centre in centres]
    for label in sorted(labels, key=lambda label: (not label.is_stressed, -label.y)):
        label = label._replace(text=wrapped(label.text, 34))
        for across, up in _OFFSETS:
            is_far = abs(across) + abs(up) > 7
            side = "left" if across > 0 else "right"
            name = _annotate(axes, label, (across, up), "offset points", side, with_leader=is_far)
            name.update_positions(figure._get_renderer())  # type: ignore[attr-defined]
            extent = Text.get_window_extent(name)
            is_inside = all(axes.get_window_extent().contains(*corner) for corner in extent.corners())
            if is_inside and not extent.count_overlaps(taken):
                break
            name.remove()
        else:
            name = _annotate(axes, label, (7, 0), "offset points", "left", with_leader=False)
        taken.append(extent.padded(1))


def _annotate(
    axes: Axes, label: Label, place: tuple[float, float], units: str, side: str, *, with_leader: bool
) -> Annotation:
    leader = {"arrowstyle": "-", "color": label.colour, "linewidth": 0.5, "alpha": 0.6, "shrinkA": 0, "shrinkB": 3}
    return axes.annotate(
        label.text,
        (label.x, label.y),
        place,
        textcoords=units,
        arrowprops=leader | {"relpos": (0 if side == "left" else 1, 0.5), "patchA": None} if with_leader else None,
        color=label.colour,
        fontsize=_FONT_SIZE,
        fontweight="bold" if label.is_stressed else "normal",
        horizontalalignment=side,
        verticalalignment="center",
    )
