"""Pairs, factors and covariates, against SciPy and statsmodels' formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

import jaxcell
from jaxcell import InputError

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "animal": [f"m{i}" for i in range(18)],
        "group": np.repeat([*"abc"], 6),
        "sex": [*"FFFFMM", *"FMMMFM", *"FFFMMM"],
        "age": RNG.uniform(8, 20, 18),
        "batch": np.tile([1, 2, 3], 6),
        "CA1": RNG.normal(100, 10, 18) + np.arange(18),
    }
)
TWICE = TABLE[:12].assign(animal=np.tile(TABLE["animal"][:6], 2))[["animal", "group", "CA1"]]


@pytest.mark.parametrize(("test", "scale"), [("welch", np.asarray), ("counts", np.cbrt)])
def test_pairs_get_the_paired_test(test, scale):
    (row,) = jaxcell.cohort(TWICE, group="group", pair="animal", test=test)["comparisons"].rows
    a, b = np.split(TWICE["CA1"].to_numpy(), 2)
    assert (row["t"], row["p"]) == pytest.approx(tuple(stats.ttest_rel(scale(b), scale(a))))
    assert (row["ci_low"], row["ci_high"]) == pytest.approx(
        stats.ttest_rel(b, a).confidence_interval()
    )


def test_factors_and_covariates_get_tests_of_type_two():
    effects = jaxcell.cohort(TABLE, factors="group,sex", covariates="age,batch", test="welch")[
        "effects"
    ]
    wanted = anova_lm(ols("CA1 ~ group * sex + age + C(batch)", TABLE).fit(), typ=2)["PR(>F)"]
    assert effects["term"].tolist() == ["group", "sex", "group × sex"]
    assert effects["p"] == pytest.approx(wanted[["group", "sex", "group:sex"]].to_numpy())


def test_one_cell_in_each_animal_is_no_certainty():
    table = TWICE.assign(CA1=np.repeat([0, 1], 6) * RNG.normal(10, 0.1, 12))
    assert jaxcell.cohort(table, group="group", pair="animal")["comparisons"]["p"][0] > 1e-3


def test_designs_that_cannot_be_tested_are_refused():
    with pytest.raises(InputError, match="group cannot be told apart from batch"):
        jaxcell.cohort(TABLE.assign(batch=TABLE["group"]), group="group", covariates="batch")
    with pytest.raises(InputError, match="age is missing"):
        jaxcell.cohort(TABLE.assign(age=[None, *range(17)]), group="group", covariates="age")
    with pytest.raises(InputError, match="Give `pair`"):
        jaxcell.cohort(
            TWICE.rename(columns={"group": "side"}).assign(group="x"), factors="group,side"
        )
