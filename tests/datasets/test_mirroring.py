"""Which class lists turn mirroring off."""

import pytest
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES
from detectron2.data.datasets.pascal_voc import CLASS_NAMES

from denet_d2.data.mirroring import one_sided_classes


@pytest.mark.parametrize(
    ("sided", "others"),
    [
        (["myleft", "myright", "yourleft", "yourright"], []),
        (["Lhand", "Rhand"], ["face"]),
        (["curveleft", "curveright"], ["stop", "yield"]),
        (["Eastbound car", "Westbound car"], ["truck"]),
        (["arrow_north_east", "arrow_north_west"], ["arrow_north"]),
        (["links abbiegen", "rechts abbiegen"], ["halt"]),
        (["pl30", "pl50"], ["pne"]),
        (["A", "B", "C"], ["space"]),
        (["10C", "2H", "9S"], []),
        (["two of hearts", "five of hearts"], ["joker"]),
        ([], ["white-king", "black-king", "white-knight", "black-knight"]),
        ([], ["West Highland white terrier", "East Siberian Laika", "cuff links", "bright light"]),
        ([], [category["name"] for category in COCO_CATEGORIES]),
        ([], list(CLASS_NAMES)),
    ],
)
def test_one_sided_classes(sided, others):
    assert one_sided_classes(sided + others) == sided
