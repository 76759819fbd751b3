"""The SQL that the command and this module share."""

from __future__ import annotations

from collections.abc import Collection
from importlib import resources


def statements(name: str) -> list[str]:
    text = resources.files(__name__.rpartition(".")[0]).joinpath(name).read_text(encoding="utf-8")
    return [statement for statement in text.split(";\n") if statement.strip()]


def selection(columns: Collection[str]) -> list[str]:
    """What a table's view selects."""
    has_end = "start_ns" in columns and "duration_ns" in columns
    return ["*", "start_ns + duration_ns AS end_ns"] if has_end else ["*"]
