"""Escape text that a spreadsheet would evaluate as a formula when it opens a CSV or TSV file."""

import pandas as pd

# Text with leading apostrophes before such a character gets one more, so that `unescape_formulas` is an exact inverse.
_FORMULA_START = r"'*[=+\-@\t\r]"


def escape_formulas(texts: pd.Series) -> pd.Series:
    return texts.mask(texts.str.match(_FORMULA_START, na=False), "'" + texts)


def unescape_formulas(texts: pd.Series) -> pd.Series:
    if not texts.str.startswith("'", na=False).any():  # Most columns have none, and this is much faster.
        return texts
    return texts.mask(texts.str.match("'" + _FORMULA_START, na=False), texts.str.slice(1))
