"""A problem's text, such as "gemm f16 m=1 n=2 k=3"."""

import dataclasses


class Skipped(Exception):
    """The problem cannot be run here."""


@dataclasses.dataclass
class Problem:
    op: str
    dtype: str
    fields: dict[str, str]

    @staticmethod
    def parse(text: str) -> "Problem":
        """Of a field that is given twice, the last holds."""
        op, dtype, *fields = text.split()
        return Problem(op, dtype, dict(field.split("=", 1) for field in fields))

    def number(self, name: str, default: int | None = None) -> int:
        if name not in self.fields and default is not None:
            return default
        return self.numbers(name)[0]

    def numbers(self, name: str) -> list[int]:
        if name not in self.fields:
            raise Skipped(f"it has no {name}")
        return [int(number) for number in self.fields[name].split("x")]
