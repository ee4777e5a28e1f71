"""Hides our Python from torch.compile.

Dynamo leaves some frames eager, but still compiles every frame that starts below them, even through the dispatcher.
`torch.compiler.disable` prevents that too, but it imports Dynamo, which takes a slow CPU seconds.
"""

from collections.abc import Callable
from typing import Any

import torch

eval_frame = torch._C._dynamo.eval_frame
set_eval_frame = eval_frame.set_eval_frame


def skip_own_frame(function: Callable[..., Any]) -> None:
    """Dynamo then never compiles it by itself. It may still inline it into a caller's graph."""
    if hasattr(eval_frame, "set_code_exec_strategy"):
        actions = eval_frame._FrameAction
        eval_frame.set_code_exec_strategy(
            function.__code__, eval_frame._FrameExecStrategy(actions.SKIP, actions.DEFAULT)
        )
    else:
        eval_frame.skip_code(function.__code__)


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """For everything of ours that PyTorch's dispatcher calls."""

    def call(*args: Any, **kwargs: Any) -> Any:
        prior = set_eval_frame(None)
        try:
            return function(*args, **kwargs)
        finally:
            set_eval_frame(prior)

    skip_own_frame(call)
    return call
