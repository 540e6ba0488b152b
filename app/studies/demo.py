"""The demo study: cartpole pairs, labelled by a small VLM, simulated teachers and whoever opens its link."""

from app.studies.config import PEOPLE_GROUP, StudyConfig, parse_config
from teachers.registry import VLM
from teachers.spec import parse_teacher
from teachers.vlm.options import SMALL_MODEL

DEFAULT_NAME, TASK = "demo", "cartpole"
SOURCE_PAIR_COUNT = 500
CONSENT = (
    "This is PrefLab\N{RIGHT SINGLE QUOTATION MARK}s demo study. You will compare short clips of a pole on a cart. A "
    "small vision-language model and some simulated teachers have answered the same pairs, and the Studies page "
    "will put you beside them.\n\nYour answers and their timing are stored under a pseudonym on the computer that "
    "serves this page, and are sent nowhere else."
)


def make_demo_config(name: str | None, teacher: str | None) -> StudyConfig:
    """Return the demo's settings. `teacher` is the spec that replaces the small VLM, or None to keep it."""
    name, spec = name or DEFAULT_NAME, parse_teacher(teacher or f"{VLM}:{SMALL_MODEL},orders=one")
    targets = [PEOPLE_GROUP, spec.name] if spec.kind == VLM else [PEOPLE_GROUP]
    sampling = {"pairs": 45, "stratify": ["return_gap"], "practice": 2, "gold": 2, "repeats": 3}
    teachers = {
        "teachers": ["oracle", "magnitude:0.2", spec.name],
        "matched": [{"kind": "uniform", "to": target} for target in targets],
    }
    return parse_config({"name": name, "pair_set": f"{name} pairs", "consent": CONSENT, **sampling, **teachers})
