"""Which training images validate, where a dataset has no validation split."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence

from ..errors import UserError
from .fingerprints import fingerprints, were_trained_on
from .groups import merge, original_name, same_key, variants, videos
from .labels import Record

HELD_OUT_SHARE, MAX_HELD_OUT = 0.1, 500
# A video with more of the images than this is cut into blocks of frames.
MAX_VIDEO_SHARE = 0.3
MIN_BLOCK, MAX_BLOCK = 8, 100
_TOO_FEW = "Training needs at least two different labelled images: one of them validates."

Parts = tuple[list[Record], list[Record]]


def name_rank(record: Record) -> str:
    """A sort key that shuffles by file name."""
    return hashlib.sha256(os.fsencode(original_name(record["file_name"]))).hexdigest()


def _share(records: Sequence[Record]) -> float:
    return min(HELD_OUT_SHARE, MAX_HELD_OUT / len(records))


def _parts(records: Sequence[Record], held: set[int]) -> Parts:
    return [r for i, r in enumerate(records) if i not in held], [records[i] for i in sorted(held)]


def hold_out_v1(records: Sequence[Record]) -> Parts:
    """Release 0.4's hold-out, by file name alone, with which its runs continue."""
    ranks = list(map(name_rank, records))
    labelled = sorted({rank for rank, r in zip(ranks, records, strict=True) if r["annotations"]})
    if len(labelled) < 2:
        raise UserError(_TOO_FEW)
    background, share = sorted(set(ranks).difference(labelled)), _share(records)
    held = {
        *labelled[: max(1, round(share * len(labelled)))],
        *background[: round(share * len(background))],
    }
    return _parts(records, {index for index, rank in enumerate(ranks) if rank in held})


def hold_out(records: Sequence[Record], trained_on: frozenset[str] = frozenset()) -> Parts:
    """Choose about a tenth of the training images to validate on, the same ones every time.

    Copies, Roboflow's variants and a video's neighbouring frames stay on one side.

    Args:
        records: Dataset dicts.
        trained_on: A parent model's fingerprints. None of those images is held out.

    Returns:
        The records to train on and those held out. Both have boxes, except that the second list
        is empty if the parent was trained on all that could validate.

    Raises:
        UserError: If there are not two different labelled images.
    """
    paths, hashes = [str(record["file_name"]) for record in records], fingerprints(records)
    copies = same_key(hashes) + variants(paths)
    seen, labelled = were_trained_on(records, trained_on), [bool(r["annotations"]) for r in records]
    cut = list(_cut_videos(records, videos(paths)))
    # A video's end borders on the training frames only once, so it goes first.
    ends = {blocks[0][0] for blocks in cut if len(blocks) > 1}
    share, can_split = _share(records), False
    # Neighbouring frames are parted only if there is nothing else to validate on.
    for links in ([block for blocks in cut for block in blocks] + copies, copies):
        groups = merge(links, len(records))
        if sum(any(labelled[i] for i in group) for group in groups) < 2:
            continue
        can_split = True
        groups.sort(key=lambda group: (ends.isdisjoint(group), min(hashes[i] for i in group)))
        unseen = [group for group in groups if not any(seen[i] for i in group)]
        # A parent's own hold-out serves again. Else half of the new images at most are held out.
        again = _take(groups, labelled, share).intersection(i for group in unseen for i in group)
        fresh = _take(
            unseen, labelled, min(share * len(records) / (sum(map(len, unseen)) or 1), 0.5)
        )
        held = max(again, fresh, key=lambda indices: sum(labelled[i] for i in indices))
        if any(labelled[i] for i in held):
            return _parts(records, held)
    if not can_split:
        raise UserError(_TOO_FEW)
    return list(records), []


def _cut_videos(records: Sequence[Record], found: list[list[int]]) -> Iterator[list[list[int]]]:
    """Each video whole, or in blocks from its end backwards if training cannot do without it."""
    classes = [{a["category_id"] for a in record["annotations"]} for record in records]
    totals = Counter(index for present in classes for index in present)
    for frames in found:
        counts = Counter(index for frame in frames for index in classes[frame])
        length = len(frames)
        if length > MAX_VIDEO_SHARE * len(records) or any(
            2 * count > totals[index] for index, count in counts.items()
        ):
            length = max(round(HELD_OUT_SHARE * length), min(MIN_BLOCK, length // 5), 1)
            length = min(length, MAX_BLOCK)
        yield [frames[max(end - length, 0) : end] for end in range(len(frames), 0, -length)]


def _take(groups: list[list[int]], labelled: list[bool], share: float) -> set[int]:
    """The first groups that make up about `share` of those with boxes, and of those without."""
    taken: set[int] = set()
    for with_boxes in (True, False):
        kind = [group for group in groups if any(labelled[i] for i in group) == with_boxes]
        target, count = share * sum(map(len, kind)), 0
        for group in kind[:-1] or kind:
            is_needed = with_boxes and count < target / 2
            if count + len(group) / 2 > target and not is_needed:
                break
            taken.update(group)
            count += len(group)
    return taken
