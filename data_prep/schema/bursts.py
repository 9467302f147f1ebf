"""Groups files into bursts. Preparation, scoring, review and `predict` all use this one rule."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from datetime import UTC, datetime
from itertools import groupby, pairwise
from typing import NamedTuple

BURST_GAP_SECONDS = 60
LONGEST_BURST = 100
"""Frames. It also divides a time-lapse that is too fast to be told from one long visit."""
_LEAST_INTERVAL, _LEAST_REPEATS, _JITTER = 5, 4, 1


class Shot(NamedTuple):
    """Where and when one file was taken."""

    camera: Hashable
    time: str = ""
    """By the camera's clock. It is empty if there is none, or if only a file's own time says."""
    sequence: str = ""
    """The burst that its labels put it in, which counts only if it has no time."""
    seconds: float = 0.0
    """The length of a clip."""


def instant(iso: str) -> float:
    """Return seconds on one scale, whatever the zone. A time without a zone is taken as it stands."""
    moment = datetime.fromisoformat(iso)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def burst_leaders(shots: Sequence[Shot], most_seconds: float = BURST_GAP_SECONDS) -> list[int]:
    """Return, for each shot, the place of the first shot of its burst.

    A burst is one camera's files that follow each other within `most_seconds`, and not by a time-lapse.
    """
    leaders = list(range(len(shots)))
    if not most_seconds:
        return leaders
    timelines = defaultdict(list)
    first_of_sequence: dict[tuple[Hashable, str], int] = {}
    for place, shot in enumerate(shots):
        if shot.time:
            timelines[shot.camera].append((instant(shot.time), place))
        elif shot.sequence:
            leaders[place] = first_of_sequence.setdefault((shot.camera, shot.sequence), place)
    for timeline in timelines.values():
        timeline.sort()
        overlapping = _overlapping_clips(timeline, shots)
        in_step = [place for _, place in timeline if place not in overlapping]
        starts = _burst_starts([moment for moment, place in timeline if place not in overlapping], most_seconds)
        first = 0
        for number, place in enumerate(in_step):
            if number in starts or number - first == LONGEST_BURST:
                first = number
            leaders[place] = in_step[first]
    return leaders


def _overlapping_clips(timeline: Sequence[tuple[float, int]], shots: Sequence[Shot]) -> set[int]:
    """No camera films two clips at once, so such times were given by a program that copied or converted them."""
    clips = [(moment, place) for moment, place in timeline if shots[place].seconds]
    overlapping: set[int] = set()
    for (start, earlier), (next_start, later) in pairwise(clips):
        if next_start == start or next_start < start + shots[earlier].seconds - _JITTER:
            overlapping.update((earlier, later))
    return overlapping


def _burst_starts(moments: Sequence[float], most_seconds: float) -> set[int]:
    """Return the numbers of the frames that begin a new burst: after a pause, and at each step of a time-lapse."""
    gaps = [later - earlier for earlier, later in pairwise(moments)]
    starts = {place + 1 for place, gap in enumerate(gaps) if gap > most_seconds}
    # A time-lapse may take several frames at each step, so the shortest gaps are passed over.
    steps = [place for place, gap in enumerate(gaps) if gap >= _LEAST_INTERVAL]
    for is_even, group in groupby(pairwise(steps), lambda pair: abs(gaps[pair[0]] - gaps[pair[1]]) <= _JITTER):
        places = {place for pair in group for place in pair}
        if is_even and len(places) >= _LEAST_REPEATS:
            starts.update(place + 1 for place in places)
    return starts
