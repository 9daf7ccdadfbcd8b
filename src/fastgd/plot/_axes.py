"""Axes, and legends that show every label as text and cover no data."""

import itertools
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.legend import Legend
from matplotlib.patches import Rectangle

from fastgd._types import Array

_GAP, _MOST_ROOM = 0.04, 0.6  # of the Axes' height: beneath a legend, and for it
_FEW_POINTS = 2000  # A line of no more may cross a legend between two of them.


def axes(ax: Axes | None) -> Axes:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def name_axes(ax: Axes, across: str, up: str) -> None:
    ax.set_xlabel(across, parse_math=False)
    ax.set_ylabel(up, parse_math=False)


def unused_label(ax: Axes, label: str) -> str:
    taken = {line.get_label() for line in ax.lines}
    numbered = (f"{label} ({n})" for n in itertools.count(2))
    return next(each for each in itertools.chain([label], numbered) if each not in taken)


def legend(ax: Axes, **placing: Any) -> Legend:
    """Each label once. matplotlib's own would drop any that begins with an underscore."""
    artists = sorted(
        (*ax.collections, *ax.patches, *ax.lines),
        key=lambda each: (each.get_gid() == "background", each.get_zorder()),
    )
    shown = {str(each.get_label()): each for each in artists if each.get_label()}
    shown = {k: v for k, v in shown.items() if not k.startswith(("_child", "_nolegend_"))}
    box = ax.legend(list(shown.values()), ["?"] * len(shown), **placing)
    for text, label in zip(box.get_texts(), shown, strict=True):
        text.set(text=label, parse_math=False)
    return box


def _data_points(ax: Axes) -> Array:
    """In the Axes' own coordinates, from 0 to 1."""
    to_axes, found = ax.transData + ax.transAxes.inverted(), [np.empty((0, 2))]
    for line in ax.lines:
        if line.get_transform() is ax.transData and line.get_gid() != "background":
            found.append(points := to_axes.transform(np.asarray(line.get_xydata())))
            if len(points) <= _FEW_POINTS and line.get_linestyle() != "None":
                found += list(np.linspace(points[:-1], points[1:], 30))
    scatters = (each for each in ax.collections if isinstance(each, PathCollection))
    found += [to_axes.transform(np.asarray(each.get_offsets())) for each in scatters]
    bars = (each for each in ax.patches if isinstance(each, Rectangle))
    found += [to_axes.transform(each.get_corners()) for each in bars]
    return np.concatenate(found)


@np.errstate(all="ignore")
def clear_legend(ax: Axes) -> None:
    """In the top corner that has most room, above which the Axes are stretched if need be."""
    ax.autoscale_view()
    box, points = legend(ax, loc="upper right", fontsize="small"), _data_points(ax)
    extent = box.get_window_extent().transformed(ax.transAxes.inverted())
    heights = [
        np.fmax.reduce(points[across > extent.x0 - _GAP, 1], initial=0).clip(0, 1)
        for across in (points[:, 0], 1 - points[:, 0])
    ]
    room = max(extent.y0 - _GAP, 1 - _MOST_ROOM)
    if heights[0] > max(room, heights[1]):
        box.set_loc("upper left")
    if (height := min(heights)) > room:
        to_data = ax.transAxes + ax.transData.inverted()
        ax.set_ylim(top=to_data.transform((0, height / room))[1], auto=None)
