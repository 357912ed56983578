"""What reading and checking a data set turned up."""

from collections import defaultdict
from dataclasses import dataclass, field

from priorseg.errors import UserError

_PROBLEMS_SHOWN = 20


@dataclass
class Findings:
    """`problems` stop a command. The others list, by what happened, the places where it did."""

    problems: list[str] = field(default_factory=list)
    repairs: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    warnings: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, other: "Findings") -> None:
        self.problems = list(dict.fromkeys([*self.problems, *other.problems]))
        for own, more in ((self.repairs, other.repairs), (self.warnings, other.warnings)):
            for what, places in more.items():
                own[what] = list(dict.fromkeys([*own[what], *places]))

    def notes(self) -> list[str]:
        """A line for each kind of repair and warning, with its first places."""
        return [
            f"{title}: {what} ({len(places)}): {'; '.join(places[:2])}{'; ...' * (len(places) > 2)}"
            for title, kinds in (("Repaired", self.repairs), ("Warning", self.warnings))
            for what, places in kinds.items()
        ]

    def refuse_problems(self, most: int | None = _PROBLEMS_SHOWN) -> None:
        lines = self.problems[:most]
        if len(lines) < len(self.problems):
            lines.append(f"...and {len(self.problems) - len(lines)} more: run `priorseg check`.")
        if len(lines) > 1:
            lines.insert(0, f"The data has {len(self.problems)} problems.")
        if lines:
            raise UserError("\n  ".join(lines))
