"""The query strategies that the paper compares itself with, one to a file. docs/study.md lists our adaptations."""

from asfosda.query.baselines import cent, coreset, lc, maxrep, pent, pmar, ugtst
from asfosda.query.baselines.measured import ONE_PASS, Baseline

BASELINES = {
    "pent": Baseline(ONE_PASS, pent.pick),
    "lc": Baseline(ONE_PASS, lc.pick),
    "pmar": Baseline(ONE_PASS, pmar.pick),
    "coreset": Baseline(ONE_PASS, coreset.pick),
    "maxrep": Baseline(ONE_PASS, maxrep.pick),
    "cent": Baseline(ONE_PASS, cent.pick),
    "ugtst": Baseline("ugtst", ugtst.pick),
}
