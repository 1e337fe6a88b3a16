"""Checking that an app sends the prompts that a search is about to tune."""

from strop.programs.frozen import instructed
from strop.programs.prompts import SwappedPrompt
from strop.runtime.errors import ConfigError
from strop.search.search import Search

_BATCHES = (slice(0, 1), slice(1, 5), slice(5, 20))  # one row is mostly enough


async def check_prompts_are_sent(search: Search) -> None:
    """Raise unless each shows up in a request. The search makes use of these runs too."""
    parts = instructed(search.original.program)
    unseen = {path: part for path, part in parts.items() if isinstance(part, SwappedPrompt)}
    samples = []
    for batch in _BATCHES:
        if not unseen:
            return
        samples += await search.run(
            (search.original, row) for row in (search.train or search.val)[batch]
        )
        seen = {event.path for sample in samples for event in sample.events}
        unseen = {path: part for path, part in unseen.items() if path not in seen}
    if not unseen:
        return
    path, part = next(iter(unseen.items()))
    if sent := next((e for sample in samples for e in sample.events if e.kind == "model"), None):
        found = f"The first request begins {sent.messages[0].content!r:.100}"
    elif failure := samples[0].error:
        found = f"The first row failed with {failure.message:.200}"
    else:
        found = "strop saw no model call at all"
    raise ConfigError(
        f"The prompt at {path!r}, {part.original.text!r:.100}, was in no request on "
        f"{len(samples)} rows, so tuning it would change nothing. {found}. Give the text as the "
        f"app has it, a file as a Path, or the function a parameter {path.rpartition('.')[2]!r}."
    )
