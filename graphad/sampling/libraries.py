"""The libraries of the extra `sample`."""

import importlib
import warnings
from typing import Any

from graphad.errors import GraphadError


def library(name: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of ArviZ's plans
            return importlib.import_module(name)
    except ImportError as error:
        raise GraphadError(
            f"sampling needs the packages nutpie and arviz: {error}",
            'Install them with `pip install "nutpie<0.17" "arviz<1"`, '
            'or `pip install ".[sample]"` in a clone of graphad.',
        ) from None
