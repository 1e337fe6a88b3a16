"""pass^1 to pass^4 of GPT-4o on tau-bench's airline tasks, from its authors' stored conversations.

python benchmarks/tau_airline.py SHARED_FOLDER
"""

import argparse
from collections import Counter
from pathlib import Path

import strop

PUBLISHED = [0.420, 0.273, 0.220, 0.200]
CHANGE_NOTHING = [
    *("get_user_details", "get_reservation_details", "list_all_airports"),
    *("search_direct_flight", "search_onestop_flight"),
    *("calculate", "think", "transfer_to_human_agents"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    run = strop.score(
        parser.parse_args().shared / "data/recorded/tau-airline.jsonl",
        # The reward compares databases after a conversation, so it is read and not worked out.
        {
            "reward": lambda prediction, expected: expected.reward,
            "calls": strop.metric_tool_calls(target="task.actions", ignore=CHANGE_NOTHING),
        },
        output="messages",
        columns={"task_id": "id", "trial": "epoch"},
        log=False,
    )
    table = run.pass_at_k()[["all_k", "all_low", "all_high"]].round(3).assign(published=PUBLISHED)
    print(run, table, sep="\n")
    print("(reward, calls):", dict(Counter(zip(run.scores, run["calls"].scores, strict=True))))
    if list(table.all_k) != PUBLISHED:
        raise SystemExit("These are not the published figures.")


if __name__ == "__main__":
    main()
