"""What is particular to LabelMe, CVAT and CSV."""

import cv2
import pytest
from dataset_writers import (
    BOTH,
    TRAIN,
    VAL,
    cvat,
    images,
    labelme,
    message,
    scenes,
    standard_csv,
    standard_cvat,
    standard_labelme,
    voc,
    write,
)

from denet_d2.data.datasets import load_dataset


def test_labelme_shapes(tmp_path):
    shapes = [
        ("circle", [[30, 30], [33, 34]], None),
        ("rectangle", [[1, 2], [9, 2], [9, 8], [1, 8]], 1),
        ("polygon", [[10, 10], [20, 10], [15, 20]], 1),
        (None, [[40, 12], [50, 12], [45, 30]], 1),
        ("mask", [[4, 5], [7, 9]], None),
        ("line", [[0, 0], [50, 50]], None),
        ("point", [[5, 5]], None),
    ]
    images(tmp_path, "a")
    keys = ("shape_type", "points", "group_id")
    labelme(tmp_path / "a.json", [dict(zip(keys, s, strict=True), label="x") for s in shapes])
    dataset = load_dataset(tmp_path)
    boxes = [(25, 25, 35, 35), (1, 2, 9, 8), (10, 10, 50, 30), (4, 5, 8, 10)]
    assert scenes(dataset)["train"]["a"] == [("x", *box) for box in boxes]
    assert "giving no box: 2" in dataset.notes[0]


def test_one_file_chooses_its_format(tmp_path):
    standard_labelme(tmp_path / "one", {"train": TRAIN})
    assert scenes(load_dataset(tmp_path / "one/train/a.json")) == {"train": TRAIN}
    standard_cvat(tmp_path / "two")
    voc(tmp_path / "two/xml", TRAIN | VAL)
    assert load_dataset(tmp_path / "two/annotations.xml").format == "cvat"
    assert load_dataset(tmp_path / "two/xml/a.xml").format == "voc"


def test_cvat_shapes(tmp_path):
    images(tmp_path, "a")
    cvat(
        tmp_path,
        """<image name="a.jpg"><tag label="day"/><polyline label="x" points="1,1;9,9"/>
        <box label="x" xtl="8" ytl="12" xbr="40" ybr="36" rotation="90.00"/>
        <polygon label="x" points="10,10;20,10;15,20" group_id="2"/>
        <mask label="x" left="40" top="12" width="10" height="18" rle="0, 180" group_id="2"/>
        <ellipse label="x" cx="40" cy="30" rx="20" ry="8" rotation="30"/></image>""",
        "<job><subset>Validation</subset><labels><label><name>day</name><type>tag</type></label>"
        "<label><name>y</name><type>any</type></label></labels></job>",
    )
    dataset = load_dataset(tmp_path)
    box, parts, ellipse = (box[1:] for box in scenes(dataset)["val"]["a"])
    assert (dataset.classes, box, parts) == (["y", "x"], (12, 8, 36, 40), (10, 10, 50, 30))
    rim = cv2.ellipse2Poly((4000, 3000), (2000, 800), 30, 0, 360, 1) / 100
    assert ellipse == pytest.approx([*rim.min(0), *rim.max(0)], abs=0.02)


@pytest.mark.parametrize("given", [(1, 2, 3, 4), (1, 3, 4)])
def test_cvat_tracks(given, tmp_path):
    frames = [f"frame_{frame:06d}" for frame in range(6)]
    images(tmp_path / "images", frames, ".PNG")
    boxes = "".join(
        f'<box frame="{n}" outside="{int(n == 4)}" xtl="{n}" ytl="2" xbr="{10 * n}" ybr="9"/>'
        for n in given
    )
    track = f'<track id="0" label="car">{boxes}</track>'
    cvat(tmp_path, track)
    seen = {frames[n]: [("car", n, 2, 10 * n, 9)] for n in (1, 2, 3)}
    assert scenes(load_dataset(tmp_path)) == {"train": {frame: [] for frame in frames} | seen}
    cvat(tmp_path, track, "<project><tasks><task/><task/></tasks></project>")
    assert "several tasks" in message(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "c.jpg,10,20,42,50,disc\nd.jpg,,,,,",
        "d.jpg\nc.jpg,disc,10,20,42,50",
        "c.jpg,96,64,disc,10,20,42,50\nd.jpg,96,64,,,,,",
        "disc,10,20,32,30,c.jpg,96,64\n,,,,,d.jpg,96,64",
        "filename,width,height,class,xmin,ymin,xmax,ymax\nc.jpg,96,64,disc,10,20,42,50\nd.jpg",
        ",image_id,xmin,xmax,ymin,ymax,label\n0,c,10,42,20,50,disc\n1,d,NaN,NaN,NaN,NaN,NaN",
        "label,bbox_x,bbox_y,bbox_width,bbox_height,image_name\ndisc,10,20,32,30,c.jpg\n,,,,,d.jpg",
        "Farm\n\nPhoto;Class;X (px);Y (px);W;H\n;;;;;\nc.jpg;disc;10,0;20,0;32,0;30,0\nd.jpg;;;;;",
        "name\tclass\tcx\tcy\tw\th\trotation\nc.jpg\tdisc\t26\t35\t30\t32\t90\nd.jpg",
        'image, label, x0, y0, x1, y1\n"C:\\me, you\\c.jpg", "disc", 10, 20, 42, 50\nd.jpg',
    ],
)
def test_csv_columns(text, tmp_path):
    images(tmp_path, "cd")
    write(tmp_path / "boxes.csv", text)
    assert scenes(load_dataset(tmp_path)) == {"train": VAL | {"d": []}}


@pytest.mark.parametrize("row", ["c.jpg,1,10,20,42,50", "c.jpg,disc,40,30,12,10"])
def test_doubtful_rows_need_a_header(row, tmp_path):
    images(tmp_path, "c")
    assert "such as image,class," in message(write(tmp_path / "boxes.csv", row))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no rows"),
        ("image,class,x,y,w,h", "no rows"),
        ("image,x,y,w,h\na.jpg,1,1,9,9", "no class column, though val.csv has"),
        ('a.jpg,1,1,9,9,"disc\nb.jpg,1,1,9,9,disc', "CSV is broken"),
    ],
)
def test_a_damaged_table_is_not_passed_over(text, words, tmp_path):
    standard_csv(tmp_path)
    write(tmp_path / "train.csv", text)
    assert words in message(tmp_path)


def test_csv_splits_come_from_a_column_or_the_images_folders(tmp_path):
    images(tmp_path / "train", "a")
    images(tmp_path / "valid", "ac")
    rows = "image,x1,y1,x2,y2,split\na.jpg,1,1,9,9,train\na.jpg,2,2,9,9,Valid\nc.jpg,3,3,9,9,"
    a, b, c = ([("object", n, n, 9, 9)] for n in (1, 2, 3))
    dataset = load_dataset(write(tmp_path / "all.csv", rows))
    assert scenes(dataset) == {"train": {"a": a}, "val": {"a": b, "c": c}}


def test_other_tables_are_not_labels(tmp_path):
    standard_csv(tmp_path)
    write(tmp_path / "classes.csv", "disc,0\nblock,1")
    write(tmp_path / "weather.csv", "image,sky\na.jpg,clear")
    found = write(tmp_path / "found.csv", "file,label,score,x1,y1,x2,y2\nc.jpg,disc,1,10,20,42,50")
    assert scenes(load_dataset(tmp_path)) == BOTH
    assert scenes(load_dataset(found)) == {"val": VAL}
