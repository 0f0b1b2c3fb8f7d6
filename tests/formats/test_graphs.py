"""graphs.jsonl as other programs write it."""

import json

import pytest

from psg_blip import PsgError, read_graphs
from psg_blip.formats.graphs.writer import encode_graph
from tests.helpers import graph_of, strips

LINE = encode_graph(graph_of([0, 2], strips((0, 5), (5, 20)), [(1, 0, 2)]), "a", "a.jpg")


def read(path, line):
    path.write_text(json.dumps(line))
    (entry,) = read_graphs(path)
    return entry


def test_whole_numbers_may_be_written_with_a_decimal_point(tmp_path):
    line = json.loads(LINE, parse_int=float)
    assert '"width": 20.0' in json.dumps(line)
    entry = read(tmp_path / "graphs.jsonl", line)
    assert encode_graph(entry.graph, entry.image_id, entry.file_name) == LINE
    assert read(tmp_path / "graphs.jsonl", line | {"image_id": 7.0}).image_id == "7"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda line: line.update(width=20.5), "Expected `int`, got `float`"),
        (lambda line: line["edges"][0].update(score="nan"), "not a finite number"),
        (lambda line: line["nodes"][0].update(score="inf"), "not a finite number"),
        (lambda line: line.update(tags={"cat": "nan"}), "not a finite number"),
    ],
)
def test_other_numbers_are_still_refused(tmp_path, spoil, message):
    line = json.loads(LINE)
    spoil(line)
    with pytest.raises(PsgError, match=f"line 1: .*{message}"):
        read(tmp_path / "graphs.jsonl", line)
