import json

import pytest

from psg_blip import PsgError
from psg_blip.formats.hicodet import read_hicodet
from psg_blip.formats.open_images import read_open_images
from psg_blip.formats.vcoco import read_vcoco

HEADINGS = "ImageID,LabelName1,LabelName2,XMin1,XMax1,YMin1,YMax1,XMin2,XMax2,YMin2,YMax2"


def test_hicodet_draws_one_person_twice_and_counts_pixels_from_one(tmp_path):
    photo = {
        "boxes_h": [[1, 1, 50, 100], [2, 3, 51, 99]],
        "boxes_o": [[41, 41, 60, 60], [1, 81, 90, 120]],
        "object": [0, 1],
        "verb": [0, 1],
    }
    content = {"annotation": [photo], "filenames": ["a.jpg"], "size": [[200, 150]]}
    content |= {"objects": ["cell_phone", "horse"], "verbs": ["hold", "ride"]}
    (tmp_path / "a.json").write_text(json.dumps(content))
    (graph,) = read_hicodet(tmp_path / "a.json")
    assert graph.names == ["person", "cell phone", "horse"] and graph.boxes[0] == (0, 0, 50, 100)
    assert graph.relations == [(0, 1, "hold"), (0, 2, "ride")] and graph.width == 200


def test_vcoco_has_the_pairs_that_its_source_states(shared):
    files = sorted((shared / "data/boxes/vcoco").glob("instances_vcoco_*.json"))
    graphs = [graph for file in files for graph in read_vcoco(file)]
    assert sum(len(graph.relations) for graph in graphs) == 13817
    skied = {g.names[o] for g in graphs for _, o, name in g.relations if name == "ski instr"}
    assert "skis" in skied and len(skied) < 4


def test_open_images_leaves_out_attributes_and_names_a_bad_line(tmp_path):
    (tmp_path / "classes.csv").write_text("/m/1,Man\n/m/2,Horse\n")
    box = "0,0.5,0,0.25,0,1,0.25,1"
    table = f"{HEADINGS},RelationshipLabel\na,/m/1,/m/2,{box},on\na,/m/2,/m/9,{box},is\n"
    (tmp_path / "a.csv").write_text(table)
    (graph,) = read_open_images(tmp_path / "a.csv", tmp_path / "classes.csv")
    assert graph.names == ["Man", "Horse"] and graph.relations == [(0, 1, "on")]
    assert graph.boxes[0] == (0, 0, 512, 192)

    for old, new, message in [
        (",is", ",on", "line 3: .*/m/9"),
        ("\na,", "\n1.2E+15,", "line 2: a spreadsheet has turned"),
        ("0,0.5,", "0,512,", "line 2: 512 is not a share"),
    ]:
        (tmp_path / "a.csv").write_text(table.replace(old, new))
        with pytest.raises(PsgError, match=f"a.csv, {message}"):
            read_open_images(tmp_path / "a.csv", tmp_path / "classes.csv")
