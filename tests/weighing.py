"""A model whose log probabilities a test chooses."""

import json
import math

import strop


def weighing(name, probabilities):
    """It gives the likeliest label for `name`, by `probabilities(the row's one input)`."""

    def reply(request):
        shares = probabilities(request.text.partition(": ")[2])
        top = {json.dumps(label): math.log(share) for label, share in shares.items() if share}
        texts = f'{{"{name}": ', max(top, key=top.get), "}"
        tokens = tuple((text, top if text in top else {text: 0.0}) for text in texts)
        message = strop.Message("assistant", "".join(texts), logprobs=tokens)
        return strop.Reply(message, strop.Usage(1, 10, 3))

    return strop.scripted(reply)
