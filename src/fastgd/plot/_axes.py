"""Helpers for Axes, their labels and their legends.

Labels come from users' column names, so they are shown as plain text and never parsed as TeX. An
artist whose gid is "background", such as a contour, is listed last and may lie under the legend.
"""

import itertools
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.legend import Legend
from matplotlib.patches import Rectangle

from fastgd._types import Array

# At most this many steps get markers, since more would merge into a smear.
MARKED_STEPS = 60
# The gap between a legend and the data, as a share of the Axes' size.
_GAP = 0.04
# The most of the Axes' height that is cleared for a legend.
_MAX_LEGEND_HEIGHT = 0.6
# A line of at most this many points may cross a legend between two of them, so it is interpolated.
_FEW_POINTS = 2000


def axes(ax: Axes | None) -> Axes:
    """Return the given Axes, or those of a new figure."""
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def name_axes(ax: Axes, across: str, up: str) -> None:
    """Label the x axis `across` and the y axis `up`."""
    ax.set_xlabel(across, parse_math=False)
    ax.set_ylabel(up, parse_math=False)


def unused_label(ax: Axes, label: str) -> str:
    """Return the label, numbered as in "steps (2)" if a line on the Axes already has it."""
    taken = {line.get_label() for line in ax.lines}
    numbered = (f"{label} ({n})" for n in itertools.count(2))
    return next(each for each in itertools.chain([label], numbered) if each not in taken)


def legend(ax: Axes, **placing: Any) -> Legend:
    """Add a legend that shows each label once. `placing` goes to `Axes.legend`."""
    artists = sorted(
        (*ax.collections, *ax.patches, *ax.lines),
        key=lambda each: (each.get_gid() == "background", each.get_zorder()),
    )
    shown = {}
    for artist in artists:
        label = str(artist.get_label() or "")
        if label and not label.startswith(("_child", "_nolegend_")):  # These mean "unlabelled".
            shown[label] = artist
    # The labels are set afterwards, since matplotlib drops any that begins with an underscore.
    box = ax.legend(list(shown.values()), ["?"] * len(shown), **placing)
    for text, label in zip(box.get_texts(), shown, strict=True):
        text.set(text=label, parse_math=False)
    return box


def _data_points(ax: Axes) -> Array:
    """Return the points (m, 2) that a legend must not cover, with the Axes spanning 0 to 1."""
    to_axes = ax.transData + ax.transAxes.inverted()
    found = [np.empty((0, 2))]
    for line in ax.lines:
        if line.get_transform() is ax.transData and line.get_gid() != "background":
            points = to_axes.transform(np.asarray(line.get_xydata()))
            found.append(points)
            if len(points) <= _FEW_POINTS and line.get_linestyle() != "None":
                found += list(np.linspace(points[:-1], points[1:], 30))
    scatters = (each for each in ax.collections if isinstance(each, PathCollection))
    found += [to_axes.transform(np.asarray(each.get_offsets())) for each in scatters]
    bars = (each for each in ax.patches if isinstance(each, Rectangle))
    found += [to_axes.transform(each.get_corners()) for each in bars]
    return np.concatenate(found)


def _highest(heights: Array) -> float:
    """Return the greatest height that is not NaN, kept between 0 and 1."""
    return float(np.fmax.reduce(heights, initial=0).clip(0, 1))


@np.errstate(all="ignore")
def clear_legend(ax: Axes) -> None:
    """Add a legend in a top corner that is clear of data, raising the y limit if neither is."""
    ax.autoscale_view()
    box = legend(ax, loc="upper right", fontsize="small")
    across, up = _data_points(ax).T
    extent = box.get_window_extent().transformed(ax.transAxes.inverted())

    # Find how high the data reaches under the legend, and under its mirror image on the left.
    right_height = _highest(up[across > extent.x0 - _GAP])
    left_height = _highest(up[1 - across > extent.x0 - _GAP])
    allowed_height = max(extent.y0 - _GAP, 1 - _MAX_LEGEND_HEIGHT)
    if right_height > max(allowed_height, left_height):
        box.set_loc("upper left")
    height = min(left_height, right_height)
    if height > allowed_height:
        to_data = ax.transAxes + ax.transData.inverted()
        ax.set_ylim(top=to_data.transform((0, height / allowed_height))[1], auto=None)
