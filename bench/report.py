"""The benchmark's tables, in Markdown, and its chart."""

import statistics
from typing import NamedTuple

READ = "plain read"  # a limit, not a rival
DRAWN = ", drawn at random"  # Such a table's cases are "kind: shape", and are summed up by kind.
MAP = f"fit{DRAWN}"


class Result(NamedTuple):
    table: str
    case: str
    name: str
    seconds: float
    error: float | None
    right: bool


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size or unit == "µs":
            return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def _grid(results, table):
    cases = {}
    for result in results:
        if result.table == table:
            row = cases.setdefault(result.case, {})
            row[result.name] = min(row.get(result.name, result), result, key=lambda r: r.seconds)
    return cases


def _lead(row):
    """fastgd's speed over the fastest right peer's."""
    peers = [r.seconds for name, r in row.items() if r.right and name not in ("fastgd", READ)]
    return min(peers) / row["fastgd"].seconds if peers and "fastgd" in row else None


def _markdown(rows):
    lines = ["| " + " | ".join(row) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def _cell(result):
    if result is None:
        return "–"
    return duration(result.seconds) + ("" if result.right else f" **wrong** ({result.error:.0e})")


def _table(title, cases):
    names = list(dict.fromkeys(name for row in cases.values() for name in row))
    is_checked = any(result.error is not None for row in cases.values() for result in row.values())
    rows = [[title, *names, "lead", *["share of read"] * (READ in names)]]
    rows[0] += ["fastgd's error"] * is_checked
    for case, row in cases.items():
        ours, lead = row.get("fastgd"), _lead(row)
        rows.append([case, *(_cell(row.get(n)) for n in names), f"{lead:.2f}×" if lead else "–"])
        if READ in names:
            rows[-1].append(
                f"{row[READ].seconds / ours.seconds:.0%}" if ours and READ in row else "–"
            )
        if is_checked:
            rows[-1].append("–" if not ours or ours.error is None else f"{ours.error:.0e}")
    leads = [lead for row in cases.values() if (lead := _lead(row))]
    mean = (
        f"\n\nGeometric mean of the leads: {statistics.geometric_mean(leads):.2f}×"
        if leads[1:]
        else ""
    )
    return _markdown(rows) + mean


def _leads_by_kind(cases):
    """Cases that no peer gets right have no lead."""
    kinds = {}
    for case, row in cases.items():
        kind, shape = case.split(": ")
        if lead := _lead(row):
            kinds.setdefault(kind, []).append((lead, shape, row["fastgd"].seconds))
    return kinds


def _summary(title, cases):
    kinds = _leads_by_kind(cases)
    every = [draw for draws in kinds.values() for draw in draws]
    rows = [[title, "draws", "lead", "worst", "losses"]]
    for kind, draws in (kinds | {"all": every} if len(kinds) > 1 else kinds).items():
        leads = [lead for lead, *_ in draws]
        losses = [f"{shape} ({lead:.2f}×)" for lead, shape, _ in sorted(draws) if lead < 0.995]
        figures = (f"{lead:.2f}×" for lead in (statistics.geometric_mean(leads), min(leads)))
        listed = str(len(losses)) if kind == "all" else "; ".join(losses) or "–"
        rows.append([kind, str(len(draws)), *figures, listed])
    return _markdown(rows)


def text(results, notes):
    import threadpoolctl

    libraries = [
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture')}), "
        f"{pool['num_threads']} threads"
        for pool in threadpoolctl.threadpool_info()
    ]
    titles = dict.fromkeys(result.table for result in results)
    tables = [(_summary if DRAWN in t else _table)(t, _grid(results, t)) for t in titles]
    return "\n\n".join(["; ".join(libraries), *tables, _markdown([("measure", "figure"), *notes])])


def draw_map(results, path):
    from matplotlib.figure import Figure

    kinds = _leads_by_kind(_grid(results, MAP))
    ax = Figure(figsize=(9, 4.2), layout="constrained").subplots()
    for place, draws in enumerate(kinds.values()):
        leads = [lead for lead, *_ in draws]
        colours = ["C0" if lead >= 1 else "C3" for lead in leads]
        ax.scatter(leads, [place] * len(leads), c=colours, alpha=0.6, linewidths=0)
        ax.plot(statistics.geometric_mean(leads), place, "k|", markersize=18, markeredgewidth=2)
    ax.axvline(1, color="0.5", linewidth=1)
    ax.set_xscale("log")
    ticks = [0.25, 0.5, 1, 2, 5, 10, 20, 50]
    ax.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    ax.set_yticks(range(len(kinds)), list(kinds))
    ax.set_ylim(len(kinds) - 0.4, -0.6)
    ax.set_xlabel("fastgd's speed over the fastest right peer's: each draw, and the geometric mean")
    ax.spines[["top", "right"]].set_visible(False)
    ax.minorticks_off()
    ax.figure.savefig(path, dpi=100)


def draw_dense_fits(results, path):
    from matplotlib.figure import Figure

    cases = _grid(results, "dense fit")
    figure = Figure(figsize=(11, 5.6), layout="constrained")
    for ax, (case, row) in zip(
        figure.subplots(2, 3, sharey=True).flat, cases.items(), strict=False
    ):
        ratios = [result.seconds / row["fastgd"].seconds for result in row.values()]
        colours = [
            "C0" if r.name == "fastgd" else "0.6" if r.right else "#e8b4b4" for r in row.values()
        ]
        bars = ax.barh(list(row), ratios, color=colours)
        labels = [duration(r.seconds) + ("" if r.right else ", wrong") for r in row.values()]
        ax.bar_label(bars, labels, padding=3, fontsize=8)
        ax.set(title=case, xscale="log", xlim=(0.5, 3000), ylim=(len(row) - 0.4, -0.6))
        ax.set_xticks([1, 10, 100], ["1×", "10×", "100×"])
        ax.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("time to fit, relative to fastgd (shorter is faster)")
    figure.savefig(path, dpi=100)
