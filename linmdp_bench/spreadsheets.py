"""CSV files in which text stays text."""

import pandas as pd

from linmdp_envs.storage.tables.csv_files import defused


def as_csv(frame: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    return defused(frame).to_csv(index=False, lineterminator="\n").encode()
