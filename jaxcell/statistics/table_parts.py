"""Which rows of a cohort's table are animals, and which columns are regions."""

import re
from collections.abc import Collection
from itertools import groupby

import numpy as np

from jaxcell._core import listed, log
from jaxcell.io.sheets import IDENTIFIER, Sheet
from jaxcell.io.tables import SUMMARY, is_missing, is_number

STATISTIC = re.compile(
    r"((group|grand|overall) )?(totals?|sum|means?|average|avg|median|n|count|min|max|cv"
    r"|var(iance)?|s\.?d|s\.?e(\.?m)?|st(an)?d(ard)?\.? ?(dev(iation)?|err(or)?)?|stdev(\.s)?"
    r"|p([ -]?value)?|t[ -]?test)\.?:?",
    re.I,
)
ABOUT_THE_ANIMAL = re.compile(
    r"(age|(body[ _]?)?weight|sex|date|dob|dose|cage|litter|batch|cohort|genotype|strain"
    r"|notes?|comments?|remarks?|slide|(ear[ _]?)?tag|index)([\W_].*)?|#|no\.",
    re.I,
)
# These stand for a measurement, but do not say whether it is 0 or missing.
NOT_MEASURED = re.compile(r"n\.? ?d\.?|b\.?d\.?l\.?|[<>≤≥~].*\d|.*\d ?%", re.I)


def animal_rows(sheet: Sheet, group: int, animals: Collection[str] = ()) -> Sheet:
    """Without footnotes, and without the means and deviations that stand under the animals."""
    sheet = sheet.rows([i for i, r in enumerate(sheet.cells) if r[group] or sum(map(bool, r)) > 1])
    named = next((i for i, name in enumerate(sheet.header) if IDENTIFIER.fullmatch(name)), None)
    groups, is_summary = sheet.words(group), np.zeros(len(sheet.cells), bool)
    for column in {0, group, named} - {None}:
        words = sheet.words(column or 0)
        if column != group:
            # "Mean ctrl", in a row of the group ctrl
            words = [
                word.replace(own, "").strip(" ()_-") if own and " " in word else word
                for word, own in zip(words, groups, strict=True)
            ]
        for label in set(filter(STATISTIC.fullmatch, words)).difference(animals):
            own = np.array(words) == label
            if column != group:
                # Max may be a mouse, and SD a strain.
                is_name = label.lower() in ("min", "max") and all(np.array(groups)[own])
                is_summary |= own & (not is_name and not _is_level(label, words, groups))
            elif named not in (None, group):
                is_summary |= own & (np.array(sheet.words(named or 0)) == "")
            elif not _is_level(label, words, groups):
                is_summary |= own
    if is_summary.any():
        log.info("No animals: lines %s", listed(sheet.lines[is_summary, 0].tolist(), 20))
    return sheet.rows(np.flatnonzero(~is_summary))


def _is_level(label: str, words: list[str], groups: list[str]) -> bool:
    """A summary stands once for each group at most. A level is shared by animals."""
    rows = [i for i, word in enumerate(words) if word == label]
    if words != groups:
        return len({groups[i] for i in rows}) < sum(bool(groups[i]) for i in rows)
    others = [name for name, _ in groupby(w for w in words if w and not STATISTIC.fullmatch(w))]
    is_interleaved = len(others) > len(set(others))
    return len(rows) > 1 and (is_interleaved or 1 in np.diff(rows))


def group_names(sheet: Sheet, column: int) -> np.ndarray:
    """Empty where an animal has none. null is a genotype, and - the opposite of +."""
    words = [" ".join(word.split()) for word in sheet.words(column)]
    meant = ("null", "-") if "+" in words else ("null",)
    return np.array(["" if is_missing(w) and w.lower() not in meant else w for w in words], object)


def region_columns(sheet: Sheet, taken: Collection[int]) -> list[int]:
    """Any that holds a measurement, so that a slip is refused and does not drop its region."""
    kept, about, after_mean = list[int](), list[int](), False
    for i, name in enumerate(sheet.header):
        is_summary: bool = bool(
            SUMMARY.fullmatch(name) or (after_mean and STATISTIC.fullmatch(name))
        )
        after_mean, cells = is_summary, [c for c in sheet.cells[:, i] if not is_missing(c)]
        # R and pandas save their row numbers without a name.
        if i in taken or is_summary or not name or name.startswith("Unnamed: "):
            continue
        if cells and not any(is_number(cell) or NOT_MEASURED.fullmatch(cell) for cell in cells):
            continue
        is_id = IDENTIFIER.fullmatch(name) and not any(re.search(r"\d[.,]\d", c) for c in cells)
        (about if is_id or ABOUT_THE_ANIMAL.fullmatch(name) else kept).append(i)
    if about:
        log.info("No regions: %s", ", ".join(sheet.header[i] for i in about))
    return kept
