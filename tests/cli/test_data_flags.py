import gzip
import json
from pathlib import Path

import pytest
from stand_in import serve

NESTED = json.dumps({"inputs": {"q": "oak"}, "outputs": {"a": "oak"}})
TURNS = [{"role": "system", "content": "Repeat."}, {"role": "user", "content": "q: oak"}]


@pytest.mark.parametrize(
    ("name", "text", "inputs", "flags"),
    [
        ("a.csv.gz", "oak,oak\n", "q", "--header q,target"),
        ("a.csv.gz", "a,b\nq,target\noak,oak\n", "q", "--header 2"),
        ("a.jsonl.gz", NESTED, "q", "--column inputs.q=q --target outputs.a"),
        ("a.jsonl.gz", json.dumps({"q": TURNS, "target": "oak"}), "q: history", ""),
        ("a.csv.gz", f'q,target\n"{TURNS}",oak\n', "q: history", ""),
    ],
)
def test_published_layouts_need_no_python(command, name, text, inputs, flags):
    Path(name).write_bytes(gzip.compress(text.encode()))
    with serve() as server:
        model = ["--llm", "compatible/m", "--base-url", server.url]
        task = ["--signature", f"{inputs} -> answer", *flags.split()]
        code, out, _ = command("eval", name, *task, *model, "--json")
    assert (code, json.loads(out)["mean_score"], len(server.calls)) == (0, 1, 1)
    assert server.calls[0].body["messages"][-1]["content"].endswith("oak")
