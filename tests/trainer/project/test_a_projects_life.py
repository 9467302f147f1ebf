"""Random sequences of commands, moves, copies and kills lose no answer, and let no person through."""

import os
import shutil
import signal
import sys
import traceback
from datetime import datetime
from itertools import count

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import fieldtune
from data_prep.corpus.splits import read_split
from tests.trainer.project.conftest import add_a_note, copy_of, picture

KILLED = 9
kills = st.none() | st.integers(1, 12)
numbers = st.integers(0, 1000)


def finishes(command, kill_at):
    """Run a command, and return whether it ended. It dies, with no clean-up, at its nth change to the disk."""
    if kill_at is None:
        command()
        return True
    if not (child := os.fork()):
        changes, status = count(1), 1

        def die(event, arguments):
            is_a_change = event in ("os.rename", "os.remove") or (event == "open" and arguments[2] & os.O_CREAT)
            if is_a_change and next(changes) == kill_at:
                os._exit(KILLED)

        try:
            signal.alarm(300)
            sys.addaudithook(die)
            command()
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, KILLED)
    return status == 0


class Life(RuleBasedStateMachine):
    """The project, beside a plain record of what its user has said and of where the people are."""

    def __init__(self, project):
        super().__init__()
        self.project, self.names = project, count()
        project.shoot(project.season, "yew", datetime(2025, 7, 1), "jay+person", "jay")
        project.predict()
        project.sort()
        project.summarise()
        self.burst_of, self.detected = {}, set()
        for folder, people in (
            (project.cards, "ash/DCIM/100RECNX/IMG_0043"),
            (project.season, "yew/DCIM/100RECNX/IMG_0009"),
        ):
            files = sorted(folder.rglob("*.JPG"))
            for pair in zip(files[::2], files[1::2], strict=True):
                burst = frozenset(map(picture, pair))
                self.burst_of |= dict.fromkeys(burst, burst)
            self.detected |= self.burst_of[picture(folder / f"{people}.JPG")]
        self.said, self.splits = project.said(), project.crops()["split"].to_dict()
        self.must_teach = set(self.said)
        self.is_settled = self.table_is_fresh = self.run_is_fresh = True

    @property
    def people(self):
        answered = (self.burst_of[own] for own, label in self.said.items() if "person" in label)
        return self.detected.union(*answered)

    def do(self, command, kill_at):
        self.is_settled = finishes(command, kill_at)
        return self.is_settled

    @rule(
        own=st.booleans(),
        number=numbers,
        label=st.sampled_from(["fox", "otter", "person", "jay|person"]),
        kill_at=kills,
    )
    def answer(self, own, number, label, kill_at):
        project = self.project
        if own and not self.run_is_fresh:
            self.run(None)
        if not own and not self.table_is_fresh:
            self.predict(None)
        folder = project.cards if own else project.season
        files = [path for path in sorted(folder.rglob("*.JPG")) if " copy" not in str(path)]
        frames = {picture(path): path for path in files}
        # Few bursts, so that answers often replace each other.
        burst = self.burst_of[picture(files[-1 - number % 6 * 14 % len(files)])]
        rows = {frames[own].relative_to(folder).as_posix(): label for own in burst}
        has_ended = self.do(lambda: project.answer(rows, own), kill_at)

        after = self.said | dict.fromkeys(burst, label)
        self.said = after if has_ended or project.said() == after else self.said
        self.must_teach = self.must_teach | burst if has_ended else self.must_teach - burst

    @rule(kill_at=kills)
    def predict(self, kill_at):
        rows = []
        if self.do(lambda: rows.append(self.project.predict(detections=None)), kill_at):
            self.table_is_fresh = True
            for row in self.project.table().itertuples():
                own = row.picture[1:]
                assert row.person_in_burst == (own in self.people)
                assert not row.reviewed if own not in self.said else row.all_decisions == self.said[own]

    @rule(kill_at=kills)
    def summarise(self, kill_at):
        if self.do(self.project.summarise, kill_at):
            pictures = {cell[1:] for cell in self.project.table()["picture"]}
            otters = {self.burst_of[own] for own in pictures if self.said.get(own) == "otter"}
            assert self.project.summarise()["events"].get("otter", 0) == len(otters)

    @precondition(lambda self: self.table_is_fresh)
    @rule(kill_at=kills)
    def sort(self, kill_at):
        if self.do(self.project.sort, kill_at):
            folders = self.project.sorted()
            for own in {cell[1:] for cell in self.project.table()["picture"]} & self.said.keys() - self.people:
                assert folders[own] == {self.said[own]}

    @rule(kill_at=st.none() | st.integers(1, 60))
    def run(self, kill_at):
        self.run_is_fresh = self.do(lambda: fieldtune.run(self.project.run), kill_at)
        if not self.run_is_fresh:
            self.run(None)
        crops = self.project.crops()
        for own in self.must_teach - self.people:
            assert crops.loc[own, "image_label"] == self.said[own]
        assert all(self.splits.setdefault(own, split) == split for own, split in crops["split"].items())
        assert set(read_split(self.project.run / "split.csv").values()) == {"train", "val", "test"}

    @rule(own=st.booleans(), number=numbers, change=st.sampled_from(["rename", "recase", "copy", "tag", "wipe"]))
    def handle_the_cards(self, own, number, change):
        folder = self.project.cards if own else self.project.season
        cameras = [path for path in sorted(folder.iterdir()) if " copy" not in path.name]
        camera = cameras[number % len(cameras)]
        if change in ("rename", "recase", "wipe"):
            for copy in camera.parent.glob(f"{camera.name} copy*"):
                shutil.rmtree(copy)
        if change == "rename":
            camera.rename(camera.with_name(f"place {next(self.names)}"))
        elif change == "recase":
            camera.rename(camera.with_name(camera.name.swapcase()))
        elif change == "copy":
            shutil.copytree(camera, camera.with_name(f"{camera.name} copy {next(self.names)}"))
        elif change == "tag":
            for path in camera.rglob("*.JPG"):
                add_a_note(path)
        elif len(cameras) > 2:
            shutil.rmtree(camera)
        self.run_is_fresh &= not own
        self.table_is_fresh &= own

    @invariant()
    def no_answer_is_lost(self):
        assert self.project.said() == self.said

    @precondition(lambda self: self.is_settled)
    @invariant()
    def no_person_is_anywhere(self):
        project, people = self.project, self.people
        assert people.isdisjoint(project.crops().index) and people.isdisjoint(project.kept())
        assert all(folders == {"person"} for own, folders in project.sorted().items() if own in people)
        observations = (project.home / "tables/camtrap-dp/observations.csv").read_text().splitlines()
        for own in people:
            about = [line for line in observations if own in line]
            assert not about or any(",human," in line for line in about)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="a command is killed in a forked process")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_no_answer_is_lost_and_no_person_leaks(trained, tmp_path):
    homes = (tmp_path / str(number) for number in count())
    examples = int(os.environ.get("FIELDTUNE_LIVES", 4))
    effort = {"max_examples": examples, "stateful_step_count": 20, "phases": [Phase.generate]}
    run_state_machine_as_test(
        lambda: Life(copy_of(trained, next(homes))),
        settings=settings(suppress_health_check=list(HealthCheck), **effort),
    )
