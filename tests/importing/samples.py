"""Tiny files in each format that `import` reads."""

import json

import numpy as np
import openpyxl
import PIL.Image

from psg_blip.data.images import write_id_map
from tests.helpers import psg_blip

IDS = np.full((40, 60), 7)
IDS[5:15, 5:25] = 300
IDS[20:30, 40:50] = 301
BOXES = {300: [5, 5, 20, 10], 301: [40, 20, 10, 10], 7: [0, 0, 60, 40]}
TABLE = "image,subject,predicate,object,split\nx.png,300,on,7,train\ny.png,301,on,7,test\n"


def coco(root, names, subset="all", first_id=11, photos="images", orientation=1):
    """A panoptic file in which each photo is white just where its first mug is."""
    content = {
        "images": [],
        "annotations": [],
        "categories": [{"id": 40, "name": "mug", "isthing": 1}],
    }
    content["categories"].append({"id": 3, "name": "desk", "isthing": 0})
    exif = PIL.Image.Exif()
    exif[274] = orientation
    for image_id, name in enumerate(names, first_id):
        (root / photos).mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(IDS == 300).convert("RGB").save(root / photos / name, exif=exif)
        write_id_map(root / f"panoptic_{subset}" / name, IDS)
        segments = [{"id": i, "category_id": 3 if i == 7 else 40, "bbox": BOXES[i]} for i in BOXES]
        content["images"].append({"id": image_id, "file_name": name, "height": 40, "width": 60})
        content["annotations"].append(
            {"image_id": image_id, "file_name": name, "segments_info": segments}
        )
    return content


def import_files(root, *arguments):
    """What `import` writes to `root / "a.json"`. It must pass `check`."""
    output = root / "a.json"
    output.unlink(missing_ok=True)
    psg_blip("import", *arguments, "--image-root", root, "--output", output)
    psg_blip("check", output, "--image-root", root)
    return json.loads(output.read_text())


def triplets(content, record):
    """A record's relations, by name."""
    classes = content["thing_classes"] + content["stuff_classes"]
    names = [classes[segment["category_id"]] for segment in record["segments_info"]]
    predicates = content["predicate_classes"]
    return [(names[s], predicates[p], names[o]) for s, o, p in record["relations"]]


def boxes(record):
    return [annotation["bbox"] for annotation in record["annotations"]]


def write_photo(path, pixels, orientation=1):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(pixels).convert("RGB").save(path, exif=exif)


def instances(root, orientation=1):
    """The scenes of `coco`, with a polygon, a list of runs, and a desk that lies under both."""
    content = coco(root, ["x.png", "y.png"], orientation=orientation)
    polygon = [[5, 5, 25, 5, 25, 15, 5, 15]]
    runs = {"size": [40, 60], "counts": [1620, *[10, 30] * 9, 10, 410]}
    whole_photo = {"size": [40, 60], "counts": "0P[2"}
    masks = [(300, 40, polygon), (301, 40, runs), (7, 3, whole_photo)]
    content["annotations"] = [
        {"id": number, "image_id": image_id, "category_id": category, "segmentation": mask}
        for image_id in (11, 12)
        for number, category, mask in masks
    ]
    return content


def workbook(path, rows, **other_sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, sheet_rows in (other_sheets | {"Relations": rows}).items():
        sheet = book.create_sheet(title)
        for row in sheet_rows:
            sheet.append(row)
    book.save(path)
    return path


# In each of these files, image 1 is 60×40, and has a man who rides a horse.
MAN = {"x": 10, "y": 4, "w": 20, "h": 16}
HORSE = {"x": 6, "y": 16, "w": 42, "h": 20}
OPEN_IMAGES_HEADINGS = (
    "ImageID,LabelName1,LabelName2,XMin1,XMax1,YMin1,YMax1,XMin2,XMax2,YMin2,YMax2,"
    "RelationshipLabel"
)
BOX_FILES = {
    "relationships.json": [
        {
            "image_id": 1,
            "relationships": [
                {
                    "predicate": "RIDES",
                    "subject": MAN | {"object_id": 5, "name": "Man"},
                    "object": HORSE | {"object_id": 6, "names": ["horse"]},
                }
            ],
        }
    ],
    "scene_graphs.json": [
        {
            "image_id": 1,
            "objects": [
                MAN | {"object_id": 5, "names": ["man"]},
                HORSE | {"object_id": 6, "names": ["horse"]},
            ],
            "relationships": [{"predicate": "rides", "subject_id": 5, "object_id": 6}],
        }
    ],
    "sceneGraphs.json": {
        "1": {
            "width": 60,
            "height": 40,
            "objects": {
                "5": MAN | {"name": "man", "relations": [{"name": "rides", "object": "6"}]},
                "6": HORSE | {"name": "horse", "relations": []},
            },
        }
    },
    "annotations.json": {
        "0.jpg": [],
        "1.jpg": [
            {
                "predicate": 1,
                "subject": {"category": 0, "bbox": [4, 20, 10, 30]},
                "object": {"category": 1, "bbox": [16, 36, 6, 48]},
            }
        ],
    },
    "vrd.csv": f"{OPEN_IMAGES_HEADINGS}\n1,/m/1,/m/2,{1 / 6},0.5,0.1,0.5,0.1,0.8,0.4,0.9,rides\n",
}
COMPANIONS = {
    "image_data.json": [{"image_id": 1, "width": 60, "height": 40}],
    "objects.json": ["man", "horse"],
    "predicates.json": ["on", "rides"],
    "classes.csv": "/m/1,man\n/m/2,horse\n",
}


def write_box_files(root, **replaced):
    """Write BOX_FILES and the files that go with them. A keyword replaces a JSON file."""
    replaced = {f"{stem}.json": content for stem, content in replaced.items()}
    for name, content in (BOX_FILES | COMPANIONS | replaced).items():
        (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return root
