"""Log probabilities: reading a reply's tokens, and what they say of a closed choice."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from strop.runtime.encoding import to_json
from strop.runtime.messages import Tokens

_WHOLE_VALUE = re.compile(r'^(".*?(?<!\\)"|[^"]+?(?=[\s,}])).*', re.DOTALL)


def read_tokens(steps: Iterable[Any] | None, key: str = "logprob") -> Tokens:
    """From the shape that OpenAI's APIs and Ollama share. Gemini leaves out what is empty or 0."""
    tokens = []
    for step in steps or ():
        options = [*reversed(step.get("top_logprobs") or ()), step]  # of twins, the last counts
        top = {each.get("token") or "": each.get(key, 0.0) for each in options}
        tokens.append((step.get("token") or "", {t: p for t, p in top.items() if p is not None}))
    return tuple(tokens)


def choice_probabilities(tokens: Tokens, name: str, choices: list[Any], answer: Any) -> list[float]:
    """Each choice's probability, or none if the tokens do not show `answer` given for `name`.

    It follows the answer token by token, so choices that begin alike are told apart where they
    part. A token that was not taken is shared evenly by the choices that it could have begun.
    """
    spelled = [to_json(choice).decode() + "\0" for choice in choices]  # so that 1 is not 10 begun
    key, text = rf'"{re.escape(name)}"\s*:\s*', "".join(token for token, _ in tokens)
    found = list(re.finditer(key + re.escape(to_json(answer).decode()), text))
    at, mass, shares, possible = 0, 1.0, [0.0] * len(choices), tuple(range(len(choices)))

    def begun_by(written: str) -> tuple[int, ...]:
        value = written[head.end() :] if (head := re.match(key, written)) else ""
        return tuple(n for n in possible if spelled[n].startswith(_WHOLE_VALUE.sub("\\1\0", value)))

    for token, top in tokens if found else ():
        start, at = at, at + len(token)
        if at > found[-1].start() and len(possible) > 1:
            before, ways = text[found[-1].start() : start], defaultdict[Any, float](float)
            taken = begun_by(before + token)
            for option, logprob in top.items():
                # Some servers list tokens that the schema forbids. Other tokens settle nothing.
                if (fits := begun_by(before + option)) == taken or 0 < len(fits) < len(possible):
                    ways[fits] += math.exp(logprob)
            scale = mass / (sum(ways.values()) or 1)
            mass, possible = scale * ways.pop(taken, 0), taken
            for fits, share in ways.items():
                for n in fits:
                    shares[n] += scale * share / len(fits)
    shares[choices.index(answer)] += mass
    return shares if found and mass else []
