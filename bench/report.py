"""The benchmark's tables, in Markdown, and its chart."""

import statistics
from typing import NamedTuple

READ = "plain read"  # a limit, not a rival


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
    rows = [[title, *names, "lead", *["share of read"] * (READ in names), "fastgd's error"]]
    for case, row in cases.items():
        ours, lead = row.get("fastgd"), _lead(row)
        rows.append([case, *(_cell(row.get(n)) for n in names), f"{lead:.2f}×" if lead else "–"])
        if READ in names:
            rows[-1].append(
                f"{row[READ].seconds / ours.seconds:.0%}" if ours and READ in row else "–"
            )
        rows[-1].append("–" if not ours or ours.error is None else f"{ours.error:.0e}")
    leads = [lead for row in cases.values() if (lead := _lead(row))]
    mean = (
        f"\n\nGeometric mean of the leads: {statistics.geometric_mean(leads):.2f}×"
        if leads[1:]
        else ""
    )
    return _markdown(rows) + mean


def text(results, notes):
    import threadpoolctl

    libraries = [
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture')}), "
        f"{pool['num_threads']} threads"
        for pool in threadpoolctl.threadpool_info()
    ]
    titles = dict.fromkeys(result.table for result in results)
    tables = [_table(title, _grid(results, title)) for title in titles]
    return "\n\n".join(["; ".join(libraries), *tables, _markdown([("measure", "figure"), *notes])])


def draw(results, path):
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
