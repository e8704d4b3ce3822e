"""The analyses of one set of animals, as named tables, graphs and figures."""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations

import numpy as np

from jaxcell._core import Findings, InputError, Json, one_of
from jaxcell._core.findings import summarise
from jaxcell.io.places import file_names
from jaxcell.statistics.animals import Animals
from jaxcell.statistics.comparisons import (
    MIN_COMPARED,
    TESTS,
    compare_all,
    compare_two,
    false_discovery,
)
from jaxcell.statistics.correlations import (
    METHODS,
    MIN_CORRELATED,
    correlate,
    correlation_matrix,
    standardised,
)
from jaxcell.statistics.count_model import Group
from jaxcell.statistics.designs import Design
from jaxcell.statistics.networks import Network, shuffled_networks
from jaxcell.statistics.pls import MIN_BOOTSTRAPPED, partial_least_squares

RESAMPLES = (20, 1_000_000)


@dataclass(frozen=True)
class Settings:
    test: str
    correlation: str
    edge_p: float | None
    edge_r: float | None
    resamples: int
    seed: int

    def __post_init__(self) -> None:
        for name, choices in ("test", TESTS), ("correlation", METHODS):
            one_of(getattr(self, name), choices, f"`{name}`")
        if not all(limit is None or 0 < limit <= 1 for limit in (self.edge_p, self.edge_r)):
            raise InputError("`edge_p` and `edge_r` lie above 0 and up to 1.")
        if not RESAMPLES[0] <= self.resamples <= RESAMPLES[1]:
            raise InputError("`resamples` is from {} to {:,}.".format(*RESAMPLES))


def levels_of(factor: Iterable[str]) -> list[str]:
    """In the table's order."""
    return list(dict.fromkeys(factor))


@dataclass
class Analyses:
    """Graphs are made only when they are saved. Each of the `plots` is a kind and what it shows.

    `factors` names the first of the animals' own, whose effects are tested.
    """

    animals: Animals
    settings: Settings
    control: str | None
    factors: Sequence[str] = ()
    tables: dict[str, Findings] = field(default_factory=dict)
    plots: dict[str, tuple] = field(default_factory=dict)
    graphs: dict[str, Callable[[], bytes]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def run(self) -> None:
        factor, self.regions = self.animals.factors[0], np.array(self.animals.regions)
        self.groups = {name: self.animals.where(factor == name) for name in levels_of(factor)}
        parts = []
        for name, own in self.groups.items():
            n, mean, sd = summarise(own.values)
            counts = {"group": name, "region": self.regions, "n": n, "missing": len(own.names) - n}
            parts.append(counts | {"mean": mean, "sd": sd, "sem": sd / np.sqrt(n.clip(1))})
        self.tables["summary"] = Findings.stacked(parts)
        is_repeated = len(set(zip(self.animals.names, factor, strict=True))) < len(factor)
        if is_repeated and self.animals.names.all() and not self.animals.others:
            raise InputError("Some animals stand at several levels of a factor. Give `pair`.")
        self._compare()
        self._correlate_behaviour()
        self._project()
        self._connect()

    def _large(self, least: int, what: str) -> dict[str, Animals]:
        sizes = {name: len(own.names) for name, own in self.groups.items()}
        if small := ", ".join(f"{name} ({n})" for name, n in sizes.items() if n < least):
            self.notes.append(f"Too small for {what}, which need {least} animals: {small}")
        return {name: own for name, own in self.groups.items() if sizes[name] >= least}

    def _tested(self, name: str, parts: list[Json]) -> Findings:
        table = Findings.stacked(parts)
        self.tables[name] = table = Findings({**table.columns, "q": false_discovery(table["p"])})
        if untested := np.isnan(table["p"]).sum():
            self.notes.append(
                f"{untested} of {len(table)} rows of {name}.csv have too few values for a test, "
                "or values that do not vary"
            )
        return table

    def _compare(self) -> None:
        groups = {
            name: Group(own.values, own.sizes, own.quantity.is_share)
            for name, own in self._large(MIN_COMPARED, "comparisons").items()
        }
        pairs, test = list(combinations(groups, 2)), self.settings.test
        if self.control:
            pairs = [
                (self.control, b) for b in groups if b != self.control and self.control in groups
            ]
        if not pairs:
            self.notes.append("There are no two groups to compare")
            return
        parts = [
            {"group_a": a, "group_b": b, "region": self.regions}
            | compare_two(groups[a], groups[b], test)
            for a, b in pairs
        ]
        if self.animals.others or len(self.factors) > 1:
            for part, pair in zip(parts, pairs, strict=True):
                self._adjust(part, pair)
            self._effects()
        table = self._tested("comparisons", parts)
        values = {name: group.values for name, group in groups.items()}
        label = self.animals.quantity.label
        self.plots["comparisons"] = "comparisons", values, self.regions, table, label
        if len(groups) > 2 and "effects" not in self.tables:
            self._tested(
                "anova", [{"region": self.regions} | compare_all([*groups.values()], test)]
            )

    def _linear_model(self, animals: Animals, interacting: int) -> tuple[Design, Group]:
        named = list(zip(self.factors, animals.factors, strict=False))
        design = Design.of(dict(named[:interacting]), dict(named[interacting:]) | animals.others)
        return design, Group(animals.values, animals.sizes, animals.quantity.is_share)

    def _adjust(self, part: Json, pair: tuple[str, str]) -> None:
        """A comparison that allows for the pairs, the covariates and the other factors."""
        rows = np.concatenate([np.flatnonzero(self.animals.factors[0] == name) for name in pair])
        design, group = self._linear_model(self.animals.where(rows), 1)
        design.check()
        found = design.test(self.factors[0], group, self.settings.test == "counts")
        effect, f = found.pop("effect"), found.pop("f")
        part |= found | {"difference": effect, "t": np.sign(effect) * np.sqrt(f)}

    def _effects(self) -> None:
        design, group = self._linear_model(self.animals, len(self.factors))
        each = {t: design.test(t, group, self.settings.test == "counts") for t in design.tested}
        self._tested(
            "effects", [{"term": t, "region": self.regions} | own for t, own in each.items()]
        )

    def _correlate_behaviour(self) -> None:
        parts: list[Json] = []
        for score in self.animals.scores:
            is_each_once = (
                len(set(self.animals.names)) == len(self.animals.names) or not self.animals.others
            )
            pooled = {"all groups": self.animals} if len(self.groups) > 1 and is_each_once else {}
            for name, own in (self.groups | pooled).items():
                if (n := np.isfinite(own.scores[score]).sum()) < MIN_CORRELATED:
                    self.notes.append(f"{name} has {n} values of {score}, too few to correlate")
                    continue
                found = correlate(own.scores[score], own.values, self.settings.correlation)
                parts.append(
                    {"score": score, "group": name, "region": self.regions} | found._asdict()
                )
        if parts:
            table = self._tested("behaviour", parts)
            self.plots["behaviour"] = "behaviour", table, self.regions
            self.plots["behaviour_scatter"] = "scatter", table, self.animals

    def _project(self) -> None:
        groups = self._large(MIN_BOOTSTRAPPED, "partial least squares")
        if len(groups) < 2:
            return
        if self.animals.others:
            self.notes.append("Partial least squares is left out: it takes no pairs or covariates")
            return
        values = np.concatenate([own.values for own in groups.values()])
        names = np.concatenate([own.names for own in groups.values()])
        index = np.repeat(np.arange(len(groups)), [len(own.names) for own in groups.values()])
        rng = np.random.default_rng(self.settings.seed)
        found = partial_least_squares(values, index, self.settings.resamples, rng)
        numbers, power = np.arange(1, len(found.p) + 1), found.singular_values**2
        self.tables["pls_components"] = Findings(
            {"component": numbers, "singular_value": found.singular_values}
            | {"explained": power / (power.sum() or np.nan), "p": found.p}
        )
        words = np.array(list(groups))
        columns = {
            "regions": (
                {"region": self.regions},
                {"salience": found.saliences, "bootstrap_ratio": found.ratios},
            ),
            "groups": ({"group": words}, {"contrast": found.contrasts}),
            "scores": ({"animal": names, "group": words[index]}, {"score": found.scores}),
        }
        for name, (labels, matrices) in columns.items():
            self.tables[f"pls_{name}"] = Findings.stacked(
                {"component": k} | labels | {n: each[:, k - 1] for n, each in matrices.items()}
                for k in numbers
            )
        self.plots["pls"] = "pls", found, words, index, self.regions

    def _connect(self) -> None:
        settings, rows, nodes = self.settings, [], []
        divisions = np.array(
            [self.animals.quantity.divisions.get(r, "") for r in self.animals.regions]
        )
        groups = self._large(MIN_CORRELATED, "correlations and networks")
        for name, file in file_names(list(groups)).items():
            _, r, p = correlation_matrix(groups[name].values, settings.correlation)
            is_edge = (np.abs(r) >= (settings.edge_r or 0)) & (p < (settings.edge_p or np.inf))
            network = Network(np.where(is_edge & ~np.eye(len(r), dtype=bool), r, 0))
            measures = {"degree": network.degree, "betweenness": network.betweenness}
            measures |= {"hub": network.hubs}
            nodes.append({"group": name, "region": self.regions} | measures)
            sizes = {"group": name, "animals": len(groups[name].names), "nodes": len(r)}
            edges, rng = network.degree.sum() // 2, np.random.default_rng(settings.seed)
            scaled = standardised(groups[name].values, settings.correlation)
            rows.append(
                sizes
                | {"edges": edges, **network.densities()}
                | {"hubs": network.hubs.sum()}
                | network.small_world(shuffled_networks(scaled, edges, rng))
            )
            matrix = dict(zip(self.animals.regions, r, strict=True))
            corner = "" if "region" in matrix else "region"
            self.tables[f"correlation_{file}"] = Findings({corner: self.regions} | matrix)
            self.graphs[f"network_{file}"] = partial(_graphml, network, p, self.regions, measures)
            self.plots[f"correlation_{file}"] = "matrix", r, self.regions, name, divisions
            self.plots[f"network_{file}"] = "network", network, self.regions, name, divisions
        if rows:
            self.tables |= {"networks": Findings.of(rows), "nodes": Findings.stacked(nodes)}
            self.plots["networks"] = "networks", self.tables["networks"]


def _graphml(network: Network, p: np.ndarray, regions: np.ndarray, nodes: Json) -> bytes:
    import networkx

    graph, names = networkx.Graph(), regions.tolist()
    graph.add_nodes_from(zip(names, Findings({"name": regions} | nodes).rows, strict=True))
    for i, j in np.argwhere(np.triu(network.edges)).tolist():
        r = float(network.weights[i, j])
        graph.add_edge(names[i], names[j], weight=r, sign=int(np.sign(r)), p=float(p[i, j]))
    networkx.write_graphml(graph, buffer := io.BytesIO(), named_key_ids=True)
    return buffer.getvalue()
