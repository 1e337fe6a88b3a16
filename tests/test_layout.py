from collections import Counter
from pathlib import Path


def test_no_source_folder_has_more_than_15_python_files():
    source = Path(__file__).parents[1] / "src" / "strop"
    counts = Counter(path.parent for path in source.rglob("*.py"))
    assert counts
    assert {folder: count for folder, count in counts.items() if count > 15} == {}
