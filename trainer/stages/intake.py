"""Takes in a sample of a long season's new cards first, so that review can begin while the rest is processed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

from data_prep.catalogue.answers import Answers
from data_prep.catalogue.files import note_waiting, pictures_of_sources
from data_prep.common.progress import expect, log
from data_prep.schema.records import Record, SkipReason
from trainer.config.recipe import Recipe
from trainer.data.samples import draw_of
from trainer.stages.estimates import Pace

_SECONDS_OF_A_SAMPLE, _FEWEST_BURSTS = 240, 24
_WORTH_A_SAMPLE = 5
"""The rest must take this many times as long as the sample."""


@dataclass
class Intake:
    """Decides which new frames one pass of a run takes in."""

    may_sample: bool
    waiting: int = 0
    """The frames that it has left for the next pass."""

    def admitted(self, recipe: Recipe, answers: Answers, records: list[Record]) -> list[Record]:
        """Return the records, with those that must wait skipped. The progress line is told what is to come."""
        known = pictures_of_sources(answers.catalogue) | {answer.picture for answer in answers}
        bursts = _new_bursts(records, known | answers.with_a_person, recipe.data.split.seed)
        later = set[str]()
        if bursts:
            pace, split = Pace.of(recipe.machine), recipe.data.split
            # Sites that are held back must be chosen from all the cards.
            is_plain = recipe.model.tune == "probe" and not (split.test or split.val or split.test_sites or split.folds)
            taken = _sample_size(bursts, recipe, pace) if self.may_sample and is_plain else len(bursts)
            later = {record.name for burst in bursts[taken:] for record in burst}
            expect(pace.stages(recipe, sum(map(len, bursts[:taken])), taken))
        self.waiting = len(later)
        if later:
            log.info("A sample comes first, and the time left is its own. %s more frames follow it.", f"{len(later):,}")
            note_waiting(answers.catalogue, len(later))
        return [record.skipped(SkipReason.WAITING) if record.name in later else record for record in records]


def _new_bursts(records: Sequence[Record], known: set[str], seed: int) -> list[list[Record]]:
    """Return the bursts that the run has not met, taking each camera in turn, and its bursts at random."""
    frames = defaultdict(list)
    for record in records:
        if record.domain == "field" and record.picture and not record.skip:
            frames[record.burst or record.picture].append(record)
    of_site = defaultdict(list)
    for burst in sorted(frames.values(), key=lambda own: draw_of(min(record.picture for record in own), seed)):
        if known.isdisjoint(record.picture for record in burst):
            of_site[burst[0].site].append(burst)
    return list(filter(None, chain.from_iterable(zip_longest(*of_site.values()))))


def _sample_size(bursts: Sequence[Sequence[Record]], recipe: Recipe, pace: Pace) -> int:
    seconds = sum(pace.stages(recipe, sum(map(len, bursts)), len(bursts)).values())
    size = max(_FEWEST_BURSTS, int(len(bursts) * _SECONDS_OF_A_SAMPLE / seconds))
    return size if len(bursts) > (1 + _WORTH_A_SAMPLE) * size else len(bursts)
