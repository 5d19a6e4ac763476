"""Sorts images into splits for the formats with one label file per image: VOC, YOLO, LabelMe."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import PurePath

from ..images import IMAGE_SUFFIXES
from .findings import Findings, MissingImageError
from .parsing import read_lines
from .records import Sample
from .split_names import split_named, unnamed_split
from .tree import Tree, closeness, folder_of, stem_of

_YOLO_HOME = re.compile(r"/labels/.*\.txt$", re.IGNORECASE)


def find_image(sample: Sample, tree: Tree, findings: Findings) -> str:
    """The image of a label file. `sample.image` is the name that the file states."""
    # The file's own name comes first, since the stated one goes stale when files are renamed.
    stem, near = stem_of(sample.source), folder_of(sample.source)
    stated = PurePath(sample.image.replace("\\", "/"))
    image = tree.find(str(stated.parent / (stem + stated.suffix)), near) or tree.find(stem, near)
    if stated.name and stem not in (stated.name, stated.stem):
        named = tree.find(sample.image, near)
        if image and named not in (None, image):
            what = "Label files paired by their own name although they name another image"
            findings.count(what, sample.source)
        image = image or named
    if image is None:
        raise MissingImageError(f"its image {sample.image or stem!r} is missing")
    return image


def loose_lists(tree: Tree) -> list[tuple[str, str]]:
    """(split, file) for each train.txt, valid.txt and so on that is not an image's label file."""
    return [
        (split, path)
        for path in tree.files((".txt",))
        if (split := split_named(stem_of(path)))
        and not tree.find(stem_of(path), folder_of(path))
        and "imagesets" not in folder_of(path).removeprefix(tree.root).lower()
    ]


class SplitBuilder:
    """Takes the labelled samples, then the splits that the dataset declares, then the rest."""

    def __init__(self, samples: Iterable[Sample], tree: Tree, findings: Findings) -> None:
        self._tree, self._findings = tree, findings
        self._splits: dict[str, dict[str, Sample]] = defaultdict(dict)
        self._background: dict[str, Sample] = {}
        self._labelled: dict[str, Sample] = {}
        for sample in samples:
            rival = self._labelled.setdefault(sample.image, sample)
            if rival is not sample:
                self._labelled[sample.image] = self._nearer(rival, sample)

    def add_images(self, split: str, images: Iterable[str], source: str) -> None:
        for image in images:
            known = self._labelled if image in self._labelled else self._background
            self._splits[split][image] = known.setdefault(image, Sample(image, source))

    def add_list(self, split: str, path: str, find: Callable[[str, str], str | None]) -> None:
        """Add the images of a list file; `find` gives the image for a line and the file."""
        found = []
        with self._findings.reading(path):
            for where, name in read_lines(path):
                with self._findings.reading(path, where):
                    found.append((where, name, find(name, path)))
        # Challenges ship the test list without its files.
        if split == "test" and not any(image for _, _, image in found):
            self._findings.note(f"{path} is skipped: none of its images is on disk.")
            return
        for where, name, image in found:
            if image is None:
                self._findings.fault(path, f"the image {name!r} is missing", where, of_image=True)
        self.add_images(split, (image for _, _, image in found if image), path)

    def finish(self, unlabelled_is_background: bool) -> dict[str, list[Sample]]:
        """Place each labelled image that no declared split holds by its folder's name."""
        declared = set(self._splits)
        placed = {image for split in self._splits.values() for image in split}
        split_of = self._tree.split_of
        rest = [
            (split_of(folder_of(image)) or split_of(folder_of(sample.source)), sample)
            for image, sample in self._labelled.items()
            if image not in placed
        ]
        unnamed = unnamed_split(declared | {split for split, _ in rest if split})
        folders: dict[str, str] = {}
        for named, sample in rest:
            split = named or unnamed
            if split in declared or (declared and split == "other"):
                self._findings.count("Label files left out as no split lists them", sample.source)
            else:
                self._splits[split][sample.image] = sample
                folders.setdefault(folder_of(sample.image), split)
        for image in self._tree.files(IMAGE_SUFFIXES):
            if image in placed or image in self._labelled:
                continue
            if unlabelled_is_background and folder_of(image) in folders:
                self.add_images(folders[folder_of(image)], [image], image)
            else:
                self._findings.count("Images left out for having no label file", image)
        for split, images in self._splits.items():
            if not self._labelled.keys().isdisjoint(images):
                self._drop_unlabelled_majority(split, images)
        return {split: list(images.values()) for split, images in self._splits.items()}

    def _drop_unlabelled_majority(self, split: str, images: dict[str, Sample]) -> None:
        """Images without a label file are background, unless they are the majority."""
        unlabelled = sorted(images.keys() & self._background.keys())
        if 2 * len(unlabelled) > len(images) and not self._tree.legacy:
            self._findings.note(
                f"{len(unlabelled):,} of the {len(images):,} images of {split} have no label file, "
                f"so they are left out as not labelled yet (first: {unlabelled[0]}). To use one as "
                "background, give it a label file with no boxes."
            )
            for image in unlabelled:
                del images[image]
        else:
            for image in unlabelled:
                self._findings.count("Images with no label file, used as background", image)

    def _nearer(self, first: Sample, second: Sample) -> Sample:
        """Of two label files for one image, such as labels/a.txt and labels_old/a.txt."""
        image = first.image
        ranks = [
            (closeness(folder_of(s.source), folder_of(image)), bool(_YOLO_HOME.search(s.source)))
            for s in (first, second)
        ]
        if ranks[0] == ranks[1]:
            message = f"both {first.source} and {second.source} label it; remove one"
            self._findings.fault(image, message)
        kept, other = (first, second) if ranks[0] >= ranks[1] else (second, first)
        self._findings.count("Label files left out as their image has a nearer one", other.source)
        return kept
