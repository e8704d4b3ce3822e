"""The figures of a cohort."""

from collections.abc import Callable, Mapping

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from jaxcell._core import Findings
from jaxcell._core.findings import summarise
from jaxcell.reporting.style import for_paper
from jaxcell.statistics.animals import Animals
from jaxcell.statistics.comparisons import SIGNIFICANT
from jaxcell.statistics.networks import HUB_PERCENTILE, Network
from jaxcell.statistics.pls import Components

PAGE = 7.2
# More regions than this cannot be read along a page; a matrix or a ring takes more.
MOST_SHOWN, MOST_NAMED = 40, 100
MOST_HUBS_NAMED, MOST_EDGES, SCATTERED = 12, 400, (2, 3)
MAX_NAME = 28
RATIO_LIMITS = {1.64: ":", 1.96: "--", 2.58: "-"}
POSITIVE, NEGATIVE = "#B2182B", "#2166AC"
DIVISION_COLOURS = [
    matplotlib.colors.to_hex(matplotlib.colormaps["tab20"](i % 10 * 2 + i // 10)) for i in range(20)
]
SIGNED = matplotlib.colormaps["RdBu_r"].with_extremes(bad="0.75")


def _short(names: np.ndarray) -> list[str]:
    return [name if len(name) <= MAX_NAME else name[: MAX_NAME - 1] + "…" for name in names]


def _strongest(strength: np.ndarray) -> tuple[np.ndarray, str]:
    """The regions to show, in the table's order, and the words for it if they are not all."""
    kept = np.sort(np.argsort(-np.nan_to_num(strength, nan=-np.inf))[:MOST_SHOWN])
    words = f" (the strongest {len(kept)} of {len(strength)})"
    return kept, words if len(kept) < len(strength) else ""


def _by_division(divisions: np.ndarray) -> tuple[np.ndarray, dict[str, range]]:
    """The order that keeps each together, and where each then lies. A few regions need none."""
    names = list(dict.fromkeys(divisions.tolist()))
    if not 1 < len(names) <= min(len(divisions) / 2, len(DIVISION_COLOURS)):
        return np.arange(len(divisions)), {}
    ranks = np.array(list(map(names.index, divisions)))
    ends = np.r_[0, np.bincount(ranks).cumsum()]
    spans = {name: range(*ends[i : i + 2]) for i, name in enumerate(names)}
    return np.argsort(ranks, kind="stable"), spans


def _regions_along(axes: Axes, regions: np.ndarray) -> None:
    axes.set_xticks(range(len(regions)), _short(regions), rotation=90)
    axes.set_xlim(-0.6, len(regions) - 0.4)


def _legend(figure: Figure, handles: list, names: list[str]) -> None:
    # Padded, because Matplotlib hides a label that starts with an underscore.
    labels = [f" {name}" for name in _short(np.array(names))]
    figure.legend(handles, labels, loc="outside lower center", ncols=min(len(names), 7))


@for_paper
def comparisons_picture(
    groups: Mapping[str, np.ndarray], regions: np.ndarray, tests: Findings, label: str
) -> Figure:
    p, q = (np.fmin.reduce(tests[name].reshape(-1, len(regions))) for name in "pq")
    shown, words = _strongest(-p)
    figure = Figure((np.clip(1.5 + 0.12 * len(shown) * (len(groups) + 1), 3.4, 1.5 * PAGE), 3.4))
    axes, width, bars = figure.subplots(), 0.8 / len(groups), []
    for k, values in enumerate(groups.values()):
        n, mean, sd = summarise(values[:, shown])
        places, colour = np.arange(len(shown)) - 0.4 + (k + 0.5) * width, f"C{k}"
        style = {"color": colour, "alpha": 0.4, "error_kw": {"linewidth": 0.7}}
        bars.append(axes.bar(places, mean, width, yerr=sd / np.sqrt(n.clip(1)), **style))  # type: ignore[arg-type]
        spread = places + np.linspace(-0.25, 0.25, len(values))[:, None] * width
        axes.plot(spread.ravel(), values[:, shown].ravel(), ".", color=colour, markersize=2)
    for place in np.flatnonzero(q[shown] < SIGNIFICANT).tolist():
        axes.text(place, 0.96, "*", transform=axes.get_xaxis_transform(), ha="center", size=11)
    _regions_along(axes, regions[shown])
    axes.set_ymargin(0.1)
    axes.set(ylabel=label, title=f"Mean ± SEM, and each animal; * q < {SIGNIFICANT}")
    axes.set_xlabel(f"Regions{words}")
    _legend(figure, bars, list(groups))
    return figure


@for_paper
def behaviour_picture(table: Findings, regions: np.ndarray) -> Figure:
    r, p, q = (table[name].reshape(-1, len(regions)) for name in "rpq")
    shown, words = _strongest(-np.fmin.reduce(p))
    figure = Figure((np.clip(3 + 0.2 * len(shown), 4, PAGE + 2), 1.6 + 0.22 * len(r)))
    axes = figure.subplots()
    image = axes.imshow(r[:, shown], SIGNED, vmin=-1, vmax=1, aspect="auto")
    for mark, marked in ("*", q < SIGNIFICANT), (".", (p < SIGNIFICANT) & (q >= SIGNIFICANT)):
        axes.plot(*np.nonzero(marked[:, shown])[::-1], mark, color="white", mec="black", mew=0.4)
    rows = zip(*(_short(table[name][:: len(regions)]) for name in ("score", "group")), strict=True)
    axes.set_yticks(range(len(r)), [f"{score}, {group}" for score, group in rows])
    _regions_along(axes, regions[shown])
    axes.set_title(f"Regions{words}; star: q < {SIGNIFICANT}, dot: p < {SIGNIFICANT}")
    figure.colorbar(image, label="Correlation, r")
    return figure


@for_paper
def scatter_picture(table: Findings, animals: Animals) -> Figure:
    """The pairs of a region and a score that have the least p."""
    rows = table.where(np.argsort(table["p"])[:500]).rows
    best = list({(row["score"], row["region"]): row for row in rows[::-1]}.values())
    best = sorted(best, key=lambda row: 2 if row["p"] is None else row["p"])[: np.prod(SCATTERED)]
    figure, groups = Figure((PAGE, 2.3 * SCATTERED[0])), animals.factors[0]
    for number, row in enumerate(best, 1):
        axes, score = figure.add_subplot(*SCATTERED, number), animals.scores[row["score"]]
        values = animals.values[:, animals.regions.index(row["region"])]
        dots = {
            g: axes.plot(values[groups == g], score[groups == g], "o", ms=3)[0]
            for g in dict.fromkeys(groups)
        }
        facts = (
            "" if row["r"] is None else f"\n{row['group']}: r = {row['r']:.2f}, q = {row['q']:.2g}"
        )
        axes.set(xlabel=animals.quantity.label, ylabel=row["score"], title=row["region"] + facts)
    _legend(figure, list(dots.values()), list(dots))
    return figure


@for_paper
def pls_picture(
    found: Components, groups: np.ndarray, index: np.ndarray, regions: np.ndarray
) -> Figure:
    """A row for each of the first two components."""
    count = min(2, len(found.p))
    figure = Figure((PAGE + 1.5, 2.7 * count))
    rows = figure.subplots(count, 2, squeeze=False, width_ratios=[1, 3.5])
    for k, (left, right) in enumerate(rows):
        for group in range(len(groups)):
            scores = found.scores[index == group, k]
            left.plot(group + np.linspace(-0.2, 0.2, len(scores)), scores, ".")
            left.hlines(scores.mean(), group - 0.35, group + 0.35, "black", linewidth=1)
        left.set_xticks(range(len(groups)), _short(groups), rotation=45, ha="right")
        left.set(
            ylabel="Score (standard deviations)", title=f"Component {k + 1}, p = {found.p[k]:.2g}"
        )
        shown, words = _strongest(np.abs(found.ratios[:, k]))
        ratios = found.ratios[shown, k]
        colours = np.where(np.abs(ratios) < 1.96, "0.7", np.where(ratios > 0, POSITIVE, NEGATIVE))
        right.bar(range(len(shown)), ratios, color=colours)
        for limit, style in RATIO_LIMITS.items():
            for level in limit, -limit:
                right.axhline(level, color="0.3", linestyle=style, linewidth=0.5)
        _regions_along(right, regions[shown])
        right.set(ylabel="Bootstrap ratio", title=f"Regions{words}; lines at 1.64, 1.96 and 2.58")
    return figure


@for_paper
def matrix_picture(r: np.ndarray, regions: np.ndarray, group: str, divisions: np.ndarray) -> Figure:
    order, spans = _by_division(divisions)
    r, regions = r[np.ix_(order, order)], regions[order]
    side = float(np.clip(2 + 0.1 * len(r), 3.4, PAGE))
    figure = Figure((side + 0.8, side))
    axes = figure.subplots()
    image = axes.imshow(r, SIGNED, vmin=-1, vmax=1, interpolation="nearest")
    named = range(len(r) if len(r) <= MOST_NAMED else 0)
    size = min(8, 380 / len(r))
    axes.set_xticks(named, _short(regions[named]), rotation=90, size=size)
    axes.set_yticks(named, _short(regions[named]), size=size)
    axes.tick_params(length=0)
    axes.set(title=group, xlabel=None if named else f"{len(r)} regions")
    if spans and not named:
        middles = {n: (s.start + s.stop - 1) / 2 for n, s in spans.items() if len(s) > len(r) / 100}
        axes.set_xticks(list(middles.values()), list(middles), rotation=90)
        axes.set_yticks(list(middles.values()), list(middles))
    for colour, span in zip(DIVISION_COLOURS, spans.values(), strict=False):
        corner, width = (span.start - 0.5,) * 2, len(span)
        axes.add_patch(Rectangle(corner, width, width, fill=False, color=colour, linewidth=1.5))
    figure.colorbar(image, label="Correlation, r (grey: undefined)", shrink=0.6)
    return figure


@for_paper
def network_picture(
    network: Network, regions: np.ndarray, group: str, divisions: np.ndarray
) -> Figure:
    figure = Figure((PAGE + 1.5, 5))
    ring, axes = figure.subplots(1, 2, width_ratios=[1.7, 1])
    degree, between, hubs = network.degree, network.betweenness, network.hubs
    order, spans = _by_division(divisions)
    angles = np.pi / 2 - 2 * np.pi * np.argsort(order) / len(regions)
    places, pairs = np.c_[np.cos(angles), np.sin(angles)], np.argwhere(np.triu(network.edges))
    title = f"{group}: {len(pairs):,} edges"
    if len(pairs) > MOST_EDGES:
        title += f", of which the strongest {MOST_EDGES} are drawn"
    pairs = pairs[np.argsort(-np.abs(network.weights[tuple(pairs.T)]))[:MOST_EDGES]]
    colours = np.where(network.weights[tuple(pairs.T)] > 0, POSITIVE, NEGATIVE).tolist()
    width = float(np.clip(10 / np.sqrt(len(pairs) + 1), 0.05, 1))
    style = {"colors": colours, "linewidths": width, "alpha": 0.6}
    ring.add_collection(LineCollection(list(places[pairs]), **style))
    tints = dict(zip(spans, DIVISION_COLOURS, strict=False))
    fills = [tints.get(division, "0.5") for division in divisions]
    areas = min(60, 5000 / len(regions)) * (0.3 + degree / max(degree.max(), 1))
    ring.scatter(*places.T, areas, fills, zorder=3, edgecolors="black", linewidths=0.8 * hubs)
    is_named, last = hubs | (len(regions) <= 1.5 * MOST_NAMED), np.inf
    for i in order[is_named[order]]:
        if last - angles[i] < 2 * np.pi / (1.5 * MOST_NAMED + 1):  # it would cover the one before
            continue
        last = angles[i]
        is_left = places[i, 0] < -1e-9
        turned = {"rotation": np.degrees(angles[i]) + 180 * is_left, "rotation_mode": "anchor"}
        ring.text(
            *(1.06 * places[i]),
            _short(regions[[i]])[0],
            size=max(5, min(8, 650 / len(regions))),
            ha="right" if is_left else "left",
            va="center",
            **turned,
        )
    ring.set(xlim=(-1.3, 1.3), ylim=(-1.3, 1.3), aspect=1, title=title)
    ring.set_axis_off()

    axes.scatter(degree, between, 12, fills, edgecolors="black", linewidths=0.6 * hubs)
    axes.axvline(np.percentile(degree, HUB_PERCENTILE), color="0.5", linestyle=":")
    axes.axhline(np.percentile(between, HUB_PERCENTILE), color="0.5", linestyle=":")
    for i in np.argsort(-between * hubs)[: min(hubs.sum(), MOST_HUBS_NAMED)]:
        name = _short(regions[[i]])[0]
        axes.annotate(name, (degree[i], between[i]), (3, 2), textcoords="offset points", size=6)
    axes.set(xlabel="Degree (edges)", ylabel="Betweenness (share of shortest paths)", box_aspect=1)
    axes.set_title(f"Hubs lie above both {HUB_PERCENTILE}th percentiles")
    keys = [Line2D([], [], color=colour) for colour in (POSITIVE, NEGATIVE)]
    keys.append(Line2D([], [], color="black", mfc="white", marker="o", linestyle=""))
    keys += [Line2D([], [], color=tint, marker="o", linestyle="") for tint in tints.values()]
    _legend(figure, keys, ["Positive", "Negative", "Hub", *tints])
    return figure


@for_paper
def networks_picture(table: Findings) -> Figure:
    figure = Figure((np.clip(2.5 + 0.7 * len(table), 4.5, 1.5 * PAGE), 2.8))
    (left, right), places = figure.subplots(1, 2), range(len(table))
    positive = table["positive_density"]
    bars = [left.bar(places, positive, color=POSITIVE)]
    bars.append(left.bar(places, table["negative_density"], bottom=positive, color=NEGATIVE))
    right.bar(places, table["sigma"], color="0.6")
    right.axhline(1, color="black", linestyle=":", linewidth=0.8)
    for axes, label in (left, "Edges (share of all pairs)"), (right, "Small-world coefficient σ"):
        axes.set_xticks(places, _short(table["group"]), rotation=45, ha="right")
        axes.set(ylabel=label, xlim=(-0.6, len(table) - 0.4))
    _legend(figure, bars, ["Positive", "Negative"])
    return figure


PLOTS: dict[str, Callable[..., Figure]] = {
    "comparisons": comparisons_picture,
    "behaviour": behaviour_picture,
    "scatter": scatter_picture,
    "pls": pls_picture,
    "matrix": matrix_picture,
    "network": network_picture,
    "networks": networks_picture,
}
