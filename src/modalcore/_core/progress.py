"""The callbacks through which long calls report progress."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from modalcore._core.threads import Progress

StageReporter = Callable[[str], AbstractContextManager[Progress | None]]
"""Called with the description of each stage of a workflow. Its context yields that stage's `Progress`."""


def report_stage(stages: StageReporter | None, description: str) -> AbstractContextManager[Progress | None]:
    """Return the context of one stage, which yields None if the caller passed no reporter."""
    return nullcontext() if stages is None else stages(description)
