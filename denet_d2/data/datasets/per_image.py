"""Sorts images into splits for the formats that have one label file per image: VOC and YOLO."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from denet_d2.data.datasets.findings import Findings
from denet_d2.data.datasets.records import Sample
from denet_d2.data.datasets.split_names import split_named, unnamed_split
from denet_d2.data.datasets.tree import Tree, closeness, folder_of, stem_of
from denet_d2.data.images import IMAGE_SUFFIXES


def read_lines(path: str) -> list[tuple[str, str]]:
    """("line n", text) for each line that is neither blank nor a comment."""
    lines = Path(path).read_text(encoding="utf-8-sig").split("\n")
    return [
        (f"line {index}", text)
        for index, line in enumerate(lines, 1)
        if (text := line.strip()) and not text.startswith("# ")
    ]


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
            sample = self._labelled.get(image) or self._background.setdefault(
                image, Sample(image, source)
            )
            self._splits[split][image] = sample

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
                self._findings.fault(path, f"the image {name!r} is missing", where)
        self.add_images(split, (image for _, _, image in found if image), path)

    def finish(self, unlabelled_is_background: bool) -> dict[str, list[Sample]]:
        """Place each labelled image that no declared split holds by its folder's name."""
        declared = set(self._splits)
        placed = {image for split in self._splits.values() for image in split}
        rest = [
            (self._folder_split(image) or self._folder_split(sample.source), sample)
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
        for images in self._splits.values():
            if not self._labelled.keys().isdisjoint(images):
                for image in sorted(images.keys() & self._background.keys()):
                    self._findings.count("Images with no label file, used as background", image)
        return {split: list(images.values()) for split, images in self._splits.items()}

    def _folder_split(self, path: str) -> str | None:
        return self._tree.split_of(folder_of(path))

    def _nearer(self, first: Sample, second: Sample) -> Sample:
        """Of two label files for one image, such as labels/a.txt and labels_old/a.txt."""
        image = first.image
        ranks = [closeness(folder_of(s.source), folder_of(image)) for s in (first, second)]
        if ranks[0] == ranks[1]:
            message = f"both {first.source} and {second.source} label it; remove one"
            self._findings.fault(image, message)
        kept, other = (first, second) if ranks[0] >= ranks[1] else (second, first)
        self._findings.count("Label files left out as their image has a nearer one", other.source)
        return kept
