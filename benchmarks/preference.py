"""`prefer`, on the replayed verdicts of real judges.

    python benchmarks/preference.py llmbar-verdicts.csv [--prompt Vanilla]

The file has large models' verdicts on LLMBar's pairs in both orders, and the authors' labels (Zeng
et al., 2024). A scripted model gives them back, so this checks what `prefer` makes of a judge's
verdicts against a direct count, and not its prompt.
"""

import argparse
import re

import pandas as pd

import strop

QUIET = {"log": False, "progress": False}


def answers(ids, number):
    rows = [{"id": id, "pair": id, "output": f"output {number}"} for id in ids]
    return strop.score(rows, lambda prediction, expected: 0, name=str(number), **QUIET)


def replay(verdicts):
    ab, ba = verdicts.ab.to_dict(), verdicts.ba.to_dict()

    def judge(request):
        id, first = re.search(r"pair: (.*)\n</task>\n<first>\noutput (\d)", request.text).groups()
        chosen = (ab if first == "1" else ba)[id]
        return {"reasoning": "Replayed.", "verdict": "first" if chosen == int(first) else "second"}

    a, b = (answers(verdicts.index, number) for number in (1, 2))
    result = strop.prefer(a, b, "Which is better?", scorer_chat=strop.scripted(judge), **QUIET)
    winners = {row.id: 2 for row in result.fixed} | {row.id: 1 for row in result.broken}
    steady = verdicts[verdicts.ab == verdicts.ba]
    assert winners == steady.ab.to_dict() and result.n_flipped == len(verdicts) - len(steady)
    return {
        "pairs": result.n_judged,
        "flipped": result.flip_rate,
        "wrong in one order": (verdicts.ab != verdicts.label).mean(),
        "wrong by prefer": sum(winners[id] != verdicts.label[id] for id in winners) / len(verdicts),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("verdicts")
    parser.add_argument("--prompt", default="Vanilla", help="which of the file's prompts")
    arguments = parser.parse_args()
    table, lines = pd.read_csv(arguments.verdicts, index_col="id"), {}
    for column in table.filter(like=f"|{arguments.prompt}|ab"):
        names = {"label": "label", column: "ab", column.removesuffix("ab") + "ba": "ba"}
        lines[column.partition("|")[0]] = replay(table[list(names)].rename(columns=names).dropna())
    print(pd.DataFrame(lines).T.round(3))
