"""A problem such as "gemm f16 m=1 n=2 k=3", as the core's parser reads it."""

from typing import Any

from ._core import Core


class Skipped(Exception):
    """The problem cannot be run here."""


class Problem(dict[str, Any]):
    """Its fields, with the defaults filled in."""

    def __init__(self, text: str) -> None:
        parsed = Core.shared().parse(text)
        if "fault" in parsed:
            raise Skipped(parsed["fault"])
        super().__init__(parsed["fields"])
        self.op: str = parsed["op"]
        self.kind: str = parsed["kind"]
        self.dtype: str = parsed["dtype"]
