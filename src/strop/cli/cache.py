"""`strop cache`: see or clear the stored replies."""

import time
from contextlib import closing
from typing import Annotated, Literal

from typer import Argument, Option

from strop.cli import flags


def cache(
    action: Annotated[Literal["info", "clear"], Argument()] = "info",
    model: Annotated[str | None, Option(help="Clear only this provider/model.")] = None,
    older_than: Annotated[
        float | None, Option(metavar="DAYS", help="Clear only replies older than this.")
    ] = None,
    as_json: flags.JsonFlag = False,
) -> None:
    """Show what the cache holds, or clear it."""
    from strop.display.report import Report
    from strop.models.cache import Cache

    with closing(Cache()) as store:
        before = None if older_than is None else time.time() - older_than * 86_400
        cleared = store.clear(model, before) if action == "clear" else None
        counts = store.counts()
    size = store.path.stat().st_size if store.path.exists() else 0
    if as_json:
        flags.print_json(
            {"path": str(store.path), "bytes": size, "replies": counts, "cleared": cleared}
        )
        return
    lines = [] if cleared is None else [("cleared", f"{cleared:,} replies")]
    lines += [(name, f"{count:,} replies") for name, count in counts.items()]
    print(Report(f"{store.path} ({size / 1e6:,.1f} MB)", lines or [("empty", "")]).text())
