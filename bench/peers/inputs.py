"""The files that every engine reads."""

from dataclasses import dataclass
from pathlib import Path

CORES = 2
PARTITIONS = 16
GREP_PATTERN = "xyz"


@dataclass(frozen=True)
class Inputs:
    folder: Path

    @property
    def scans(self) -> str:
        return str(self.folder / "scans.csv")

    @property
    def manifest(self) -> str:
        return str(self.folder / "manifest.csv")

    @property
    def prose(self) -> str:
        return str(self.folder / "prose.txt")

    @property
    def records(self) -> str:
        return str(self.folder / "records.txt")

    def types(self, csv_path: str) -> dict[str, str]:
        """Each field's kind, so that no engine has to infer it."""
        lines = Path(csv_path).with_suffix(".types").read_text().splitlines()
        return dict(line.split() for line in lines)
