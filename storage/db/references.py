"""SQL expressions that mask the environment's reward where it does not measure a pair set's goal.

Readers select `RETURN_FIRST` and `RETURN_SECOND` instead of the raw columns. The stored values never change.
"""

from sqlalchemy import case, select

from pbrl.data.sources import ReferenceSource
from storage.db.schema import pair_sets, pairs

_pair_sets = pair_sets.alias("unreferenced_pair_sets")

UNREFERENCED_PAIR_SET_IDS = select(_pair_sets.c.id).where(_pair_sets.c.reference == ReferenceSource.NONE)
HAS_REFERENCE = pairs.c.pair_set_id.not_in(UNREFERENCED_PAIR_SET_IDS)
"""The condition that the stored returns of a row of `pairs` measure its goal."""
RETURN_FIRST = case((HAS_REFERENCE, pairs.c.return_first)).label("return_first")
RETURN_SECOND = case((HAS_REFERENCE, pairs.c.return_second)).label("return_second")
ENVIRONMENT_RETURNS = [
    case((~HAS_REFERENCE, column)).label(f"environment_{column.name}")
    for column in pairs.c["return_first", "return_second"]
]
"""The masked values, for exports, under names that no reader mistakes for true returns."""
REWARD_METRICS = ("eval_return", "success_rate", "label_error_rate")
"""The metrics of a run that are computed from the environment's reward or success signal."""
