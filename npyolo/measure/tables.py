"""Rows of figures as CSV and as a data frame."""

from abc import ABC, abstractmethod
from typing import Any

from npyolo.text import csv_text


class Tabular(ABC):
    @abstractmethod
    def _rows(self, normalize: bool, decimals: int) -> list[dict[str, Any]]:
        """Under Ultralytics' headings."""

    def to_df(self, normalize: bool = False, decimals: int = 5) -> Any:
        """A Polars DataFrame."""
        try:
            import polars
        except ImportError:
            raise ImportError("to_df needs Polars: pip install polars, or use to_csv()") from None
        return polars.DataFrame(self._rows(normalize, decimals))

    def to_csv(self, normalize: bool = False, decimals: int = 5) -> str:
        """The same table as text. A name that a spreadsheet would take for a formula gets an apostrophe."""
        return csv_text(self._rows(normalize, decimals))
