"""The rows of the paper's tables: which cases each method asks for, and how it trains."""

from dataclasses import dataclass, replace
from functools import partial

from asfosda.errors import AsfosdaError
from asfosda.query.baselines import BASELINES
from asfosda.query.strategies import DEFAULT, UNIFORM
from asfosda.store.settings import count_of
from asfosda.study.options import StudyOptions
from asfosda.training import adaptation, refining
from asfosda.training.baselines import dpl, fsm, tt_sfuda
from asfosda.training.loss import SMOOTHING
from asfosda.training.optimisers import fast_adamw

SOURCE_ONLY, ALL_LABELS, PAPER, OURS = "source_only", "target_supervision", "asfosda_paper", "asfosda"
OWN_TRAINING = "recipe"
WITHOUT_A_PART: dict[str, adaptation.Method] = {
    "adamw": partial(refining.adapt, optimisers=fast_adamw),
    "undistorted": partial(refining.adapt, distort=False),
    "once": partial(refining.adapt, rounds=1, tidy=False),
    "unsmoothed": partial(refining.adapt, smoothing=SMOOTHING),
}
TRAINING: dict[str, adaptation.Method | None] = {
    OWN_TRAINING: None,
    "paper": adaptation.adapt,
    "supervised": adaptation.supervised,
    "default_supervised": refining.supervised,
    **WITHOUT_A_PART,
    "dpl": dpl.adapt,
    "fsm": fsm.adapt,
    "tt_sfuda": tt_sfuda.adapt,
}
DEFAULT_K = "20%"


@dataclass(frozen=True)
class Arm:
    """A method with its settings. With a seed and a network, it is one run."""

    method: str
    strategy: str | None = None
    """None for a method that picks no cases."""
    training: str | None = OWN_TRAINING
    recipe: str = "paper"
    labels: int = 1
    """With the seed case."""
    candidates: str = DEFAULT_K

    @property
    def name(self) -> str:
        k = "" if self.candidates == DEFAULT_K else f"-k{self.candidates.replace('%', 'pc')}"
        return f"{self.method}-{self.labels}{k}"


TABLE_1 = (
    Arm(SOURCE_ONLY, training=None, labels=0),
    Arm(ALL_LABELS, recipe="default"),
    *(Arm(name, training=name) for name in ("dpl", "fsm", "tt_sfuda")),
    *(Arm(name, name, "ugtst" if name == "ugtst" else OWN_TRAINING) for name in (UNIFORM, *BASELINES)),
    Arm(PAPER, DEFAULT),
    Arm(OURS, DEFAULT, recipe="default"),
)
TABLE_2 = (*(Arm(name, name, "supervised") for name in ("cau", "ceu", "cdu")), Arm("cdu_cpd", DEFAULT, "supervised"))
"""The last row of the table is `PAPER`."""
OTHER_MEASURES = tuple(Arm(f"{name}_supervised", name, "supervised") for name in ("pent", "lc", "pmar"))
OUR_PARTS = (
    Arm("our_selection", DEFAULT, "paper", recipe="default"),
    Arm("our_training", UNIFORM, recipe="default"),
    Arm("our_supervised", DEFAULT, "default_supervised", recipe="default"),
    *(Arm(f"our_{name}", DEFAULT, name, recipe="default") for name in WITHOUT_A_PART),
)
"""Recipe `default` with the paper's training, with random picks, and without each part of its own training."""
WARMUP_ONLY = Arm("warmup_only", training=None)
METHODS = {arm.method: arm for arm in (*TABLE_1, WARMUP_ONLY, *TABLE_2, *OTHER_MEASURES, *OUR_PARTS)}


def chosen_arms(options: StudyOptions, pool: int) -> list[Arm]:
    if unknown := [name for name in options.methods if name not in (*METHODS, "all")]:
        raise AsfosdaError(f"There is no method {unknown[0]!r}. The methods are {', '.join(METHODS)}, or all.")

    def sized(arm: Arm, budget: str = options.budget) -> Arm:
        if arm.method == ALL_LABELS:
            return replace(arm, labels=pool)
        if not arm.strategy:
            return arm
        return replace(arm, labels=labels) if (labels := count_of(budget, pool)) else METHODS[SOURCE_ONLY]

    arms = [arm for name in options.methods for arm in (TABLE_1 if name == "all" else [METHODS[name]])]
    picking = [arm for arm in arms if arm.strategy] or [METHODS[PAPER]]
    arms += [*TABLE_2, METHODS[PAPER]] if options.ablation else []
    arms += [*OTHER_MEASURES, *TABLE_2[:3]] if options.measures else []
    arms += [replace(METHODS[PAPER], candidates=k) for k in options.candidates]
    arms = [*map(sized, arms), *(sized(arm, budget) for arm in picking for budget in options.budgets)]
    if not arms:
        raise AsfosdaError("The setting 'methods' is empty. Name some, or all.")
    return list(dict.fromkeys(arms))
