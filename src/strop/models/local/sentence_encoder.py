"""An embedding model in this process: the ONNX export of a sentence-transformers model."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from strop.models.local.weights import find_weights, first_absent
from strop.runtime.errors import AccessError
from strop.runtime.system.environment import environment_defaults
from strop.runtime.system.extras import needs_extra
from strop.runtime.usage import Usage

_MODEL = "onnx/model.onnx"
_FILES = [f"{_MODEL}*", "tokenizer.json", "*config.json"]
_MAX_TOKENS = 512


class SentenceEncoder:
    def __init__(self, name: str) -> None:
        # Telemetry is on by default, and the variable is read on import.
        no_telemetry = environment_defaults(ORT_DISABLE_TELEMETRY="1")
        with needs_extra("local", "A local embedding model"), no_telemetry:
            import onnxruntime  # type: ignore[import-untyped]
            from tokenizers import Tokenizer, Truncation

        folder = find_weights(
            name, _FILES, lambda f: first_absent(f, _MODEL, "tokenizer.json")
        ).folder
        pooling = _config(folder / "1_Pooling/config.json")
        self.first_token = bool(pooling.get("pooling_mode_cls_token"))
        self.last_token = bool(pooling.get("pooling_mode_lasttoken"))
        longest = _config(folder / "sentence_bert_config.json").get("max_seq_length", _MAX_TOKENS)
        onnxruntime.disable_telemetry_events()
        try:
            self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
            self.session = onnxruntime.InferenceSession(
                folder / _MODEL, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # both raise plain exceptions
            raise AccessError(f"Cannot load the model in {folder}: {error}") from None
        self.truncation = Truncation(longest)
        self.inputs = [each.name for each in self.session.get_inputs()]

    def encode(self, texts: list[str]) -> tuple[list[list[float]], Usage]:
        """Vectors of length 1. Texts go one by one, so none depends on its neighbours' padding."""
        tokens = [
            self.tokenizer.encode(text, padding=None, truncation=self.truncation).ids
            for text in texts
        ]
        return [self._vector(ids) for ids in tokens], Usage(1, sum(map(len, tokens)), 0)

    def _vector(self, tokens: list[int]) -> list[float]:
        ids = np.array([tokens], dtype=np.int64)
        known = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.arange(len(tokens), dtype=np.int64)[None],
        }
        states = self.session.run(None, {name: known[name] for name in self.inputs})[0][0]
        pooled = (
            states[0] if self.first_token else states[-1] if self.last_token else states.mean(0)
        )
        vector: list[float] = (pooled / np.linalg.norm(pooled)).tolist()
        return vector


def _config(path: Path) -> dict[str, Any]:
    return msgspec.json.decode(path.read_bytes(), type=dict) if path.is_file() else {}
