"""Routes a support ticket to a team. It uses the OpenAI SDK, and knows nothing of strop.

python examples/support/app.py "I was charged twice."
"""

import os
import sys
from pathlib import Path

from jinja2 import Template
from openai import OpenAI

TEAMS = ["payment", "login", "delivery", "error", "suggestion"]
ONE_TEAM = {"type": "object", "properties": {"team": {"enum": TEAMS}}, "required": ["team"]}

MODEL = os.environ.get("SUPPORT_MODEL", "smollm2:1.7b")
client = OpenAI(
    base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:11434/v1"),
    api_key=os.environ.get("OPENAI_API_KEY", "ollama"),
)
prompt = Template(Path(__file__).with_name("route.jinja").read_text(encoding="utf-8"))


def ask(text: str, **options) -> str:
    reply = client.chat.completions.create(
        model=MODEL, messages=[{"role": "user", "content": text}], temperature=0, **options
    )
    return reply.choices[0].message.content or ""


def team_in(reply: str) -> str | None:
    named = [team for team in TEAMS if team in reply.lower()]
    return named[0] if len(named) == 1 else None


def route(ticket: str) -> str:
    """The team for a ticket. If the first reply does not name one, the second is made to."""
    text = prompt.render(ticket=ticket, teams=TEAMS)
    if team := team_in(ask(text, max_tokens=8)):
        return team
    schema = {"type": "json_schema", "json_schema": {"name": "team", "schema": ONE_TEAM}}
    return team_in(ask(text, max_tokens=20, response_format=schema)) or "unknown"


if __name__ == "__main__":
    print(route(" ".join(sys.argv[1:])))
