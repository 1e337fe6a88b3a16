"""Marking where a prompt's shared prefix ends, for the models that cache only up to a mark."""

import re

from strop.models.wire.schemas import Json

CACHE_CONTROL = {"cache_control": {"type": "ephemeral"}}
BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
ONLY_BREAKPOINTS = {"prompt_cache_options": {"mode": "explicit"}}
"""Otherwise OpenAI also writes the row's own turn to its cache, at a higher price."""

INPUT_ROLES = ("system", "user")
"""OpenAI takes no mark on an assistant's turn."""


def has_breakpoints(model: str) -> bool:
    """Whether the name is that of GPT-5.6 or later. Azure writes GPT-3.5 as `gpt-35`."""
    found = re.search(r"gpt-(\d)(?!\d)(?:\.(\d+))?", model.lower())
    return found is not None and (int(found[1]), int(found[2] or 0)) >= (5, 6)


def mark_last(turns: list[Json], roles: tuple[str, ...], text_type: str, mark: Json) -> None:
    """Mark the end of the last turn that has one of the roles."""
    for turn in reversed(turns):
        if turn.get("role") in roles and (content := turn.get("content")):
            parts = [{"type": text_type, "text": content}] if isinstance(content, str) else content
            turn["content"] = [*parts[:-1], parts[-1] | mark]
            return
