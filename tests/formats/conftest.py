import json

import pytest


@pytest.fixture
def predictions(shared, tmp_path):
    """Twenty of the reference's images. One has no edge, and one is empty."""
    lines = [
        json.loads(line)
        for line in (shared / "reference/coco200_predictions.jsonl").read_text().splitlines()[:20]
    ]
    lines[1] |= {"edges": [], "unmerged": None}
    lines[2] |= {"nodes": [], "edges": [], "unmerged": None}
    (tmp_path / "graphs.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return tmp_path / "graphs.jsonl"
