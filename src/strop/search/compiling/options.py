"""The options of `compile`."""

from typing import Any

from strop.engine.options import RunOptions


class CompileOptions(RunOptions, total=False):
    """What `compile` takes besides a program, an optimizer, training rows and a metric."""

    valset: Any
    """Rows that choose between candidates. By default they are split from `trainset`."""
    testset: Any
    """Rows that confirm the gain. By default a share is set aside, if there are enough."""
