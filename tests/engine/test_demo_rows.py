from pathlib import Path

import pydantic

import strop

PNG = b"\x89PNG\r\n\x1a\n"


def rows_among_demos(signature, demo, rows):
    program = strop.module(signature).update({"demos": [demo | {"answer": "a"}]})
    rows = [row | {"target": "a"} for row in rows]
    run = strop.evaluate(program, rows, strop.detect_match(), llm=strop.scripted("a"))
    return run.to_dict()["demo_rows"]


def test_a_row_is_among_the_demos_whatever_its_case_and_spacing():
    rows = [{"q": "why  SO?"}, {"q": "Why not?"}]
    assert rows_among_demos("q -> answer", {"q": "Why so?"}, rows) == 1


def test_an_image_is_known_by_its_content():
    for name, content in {"demo.png": b"1", "copy.png": b"1", "other.png": b"2"}.items():
        Path(name).write_bytes(PNG + content)
    rows = [{"photo": "copy.png"}, {"photo": "other.png"}]
    assert rows_among_demos("photo: image -> answer", {"photo": "demo.png"}, rows) == 1


def test_an_input_that_is_left_out_counts_as_its_default():
    inputs = pydantic.create_model("Inputs", q=(str, ...), tone=(str, "dry"))
    outputs = pydantic.create_model("Outputs", answer=(str, ...))
    signature = strop.signature(inputs=inputs, outputs=outputs)
    rows = [{"q": "a"}, {"q": "a", "tone": "warm"}]
    assert rows_among_demos(signature, {"q": "a", "tone": "dry"}, rows) == 1
