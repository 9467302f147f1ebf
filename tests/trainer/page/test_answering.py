"""The review in headless Chromium, with a real server."""

import threading
import time
from contextlib import ExitStack

import av
import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys

import fieldtune
from data_prep.common.errors import UserError
from tests.builders import megadetector, put
from tests.trainer.page.browser import Page
from tests.trainer.page.conftest import labels_in, routes_of, serving
from tests.trainer.review.conftest import BOX, answer, truth
from trainer.page import pictures
from trainer.review.opening import open_season
from trainer.runs.run_folder import RunFolder


@pytest.fixture
def visit(chromium):
    """Gives a function that serves a review and opens it."""
    with ExitStack() as stack:

        def opening(session, queue="teach"):
            chromium.get(f"{stack.enter_context(serving(routes_of(session)))}#queue={queue}")
            page.settle()
            return page

        page = Page(chromium)
        yield opening
        assert not page.faults()


def bursts_in(run):
    return labels_in(run)[::2]


def test_typing_a_name_just_works_and_the_keys_do_as_they_say(visit, session, run):
    page = visit(session)
    assert page.text("#name") == "<b>mine</b>"
    suggestion = page.text(".card b").removesuffix("?")
    for keys in (
        ["zebra", Keys.ENTER],
        ["forg, <i>stoat", Keys.ENTER],
        ["ze +", Keys.ENTER],
        ["blank", Keys.ENTER],
        "3",
    ):
        page.press(*keys)
    assert bursts_in(run) == ["<i>stoat|frog", "blank", "jay", "zebra", "zebra"] and not page.all("i")
    ActionChains(page.driver).key_down(Keys.SHIFT).send_keys(Keys.RIGHT).key_up(Keys.SHIFT).perform()
    page.all(".card")[9].click()
    page.press("?")
    assert bursts_in(run).count("unknown") == 3
    for _ in range(6):
        page.undo()
    assert not labels_in(run) and page.place() == 0 and "zebra" not in page.text("#species")
    page.press(Keys.ENTER)
    assert bursts_in(run) == [suggestion]

    page.press("*", "3", Keys.TAB, "f", Keys.TAB, "j", Keys.ENTER)
    with RunFolder(run).open_answers(()) as answers:
        assert {(own.label, own.count, own.sex, own.age) for own in answers} == {
            (suggestion, "3", "female", "juvenile")
        }
    assert page.text(".card small").startswith("3 female juvenile") and page.place() == 1
    page.press("empty", Keys.ENTER)
    page.press("*", "3")
    assert "Name the animal first" in page.text("#refusal") and sorted(bursts_in(run)) == ["blank", suggestion]


def test_a_doubled_press_labels_nothing_else(visit, session, run):
    page = visit(session, "next")
    page.driver.execute_script(
        "for (const key of '11') document.body.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}))"
    )
    page.settle()
    time.sleep(0.31)
    page.one("#species button:nth-child(2)").click()
    page.press()
    page.driver.execute_script(
        "arguments[0].dispatchEvent(new MouseEvent('click', {detail: 2}))", page.one("#species button")
    )
    page.settle()
    assert bursts_in(run) == ["fox", "frog"]

    page.driver.execute_script(
        "const {state} = await import('./static/review/state.js');"
        "state.cards.slice(2).forEach((own) => state.selected.add(own))"
    )
    page.press("3")
    page.press("1")  # the page is finished
    assert page.place() is None and bursts_in(run) == ["fox", "frog", *["jay"] * 10]


def test_enter_neither_undoes_an_answer_nor_replaces_a_doubted_label(visit, reopen, run):
    asked = answer(run, 40, "teach")
    wrong = next(file for file in asked["file"] if truth(file) == "fox")
    fieldtune.review(
        run, import_=put(run.parent / "slip.csv", asked[asked["file"] == wrong].assign(label="jay").to_csv())
    )
    before = labels_in(run)
    page = visit(reopen(), "check")
    assert page.text("#accept").endswith("Keep jay") and "thinks fox" in page.text(".card")
    page.press(Keys.ENTER)
    assert labels_in(run) == before and page.all(".card.saved")
    page.open_queue("teach")
    page.press("heron", Keys.ENTER)
    page.press(Keys.LEFT, Keys.ENTER)
    assert labels_in(run) == sorted([*before, "heron", "heron"])


def test_a_slow_or_failed_save_labels_nothing_else_and_a_failed_undo_is_kept(visit, session, run, monkeypatch):
    page, save, may_go_on, faults = visit(session), session.answer, threading.Event(), []

    def slowly(*arguments, **options):
        may_go_on.wait()
        if faults:
            raise UserError(faults.pop())
        return save(*arguments, **options)

    monkeypatch.setattr(session, "answer", slowly)
    page.type("1")
    time.sleep(0.4)
    page.type("2")
    assert (page.text(".card b"), page.place()) == ("Saving…", 0) and "not used" in page.text("#status")
    faults.append("The disk is full.")
    may_go_on.set()
    page.press("3", Keys.ENTER)  # meant for the next burst
    assert page.text("#refusal-words") == "The disk is full." and page.place() == 0 and not labels_in(run)
    page.press(Keys.ESCAPE, "1")
    assert bursts_in(run) == ["fox"] and page.place() == 1

    page.open_queue("score")
    faults.append("The disk is full.")
    page.undo()
    page.press(Keys.ESCAPE)
    page.undo()
    assert not labels_in(run) and len(page.all(".card")) == 24 and "another queue" in page.text("#status")
    page.driver.refresh()
    page.settle()
    assert page.text("#queues [aria-current=true]") == "Score"


def test_a_second_tab_is_told_and_can_answer_again(visit, session, run, chromium):
    page, first = visit(session), chromium.current_window_handle
    address = chromium.current_url
    chromium.switch_to.new_window("tab")
    chromium.get(address)
    page.press("2")
    chromium.switch_to.window(first)
    page.press("1")
    assert "another tab" in page.text("#refusal-words") and bursts_in(run) == ["frog"]
    page.press(Keys.ESCAPE, "1")
    assert bursts_in(run) == ["fox"]


def test_no_burst_is_answered_under_the_last_ones_picture(visit, session, run, monkeypatch):
    page, whole, may_go_on = visit(session), pictures.whole, threading.Event()
    page.press(" ")
    page.until(lambda: page.all("#picture img"))
    page.driver.execute_script("Object.assign(brightness, {value: 3}).oninput()")
    monkeypatch.setattr(pictures, "whole", lambda *view: may_go_on.wait() and whole(*view))
    page.type(Keys.DOWN, "1")
    assert not page.all("#picture img") and "has not loaded" in page.text("#status") and not labels_in(run)
    may_go_on.set()
    page.until(lambda: page.all("#picture img"))
    assert page.one("#picture img").value_of_css_property("filter") == "brightness(1)"


def test_one_file_is_answered_apart_and_a_mark_is_taken_back_after_a_run(visit, reopen, run):
    page = visit(reopen(), "next")
    page.press(" ", Keys.RIGHT)
    page.click("#part")
    page.until(lambda: len(page.all(".card")) == 13 and page.all("#picture img"))
    page.press("person", Keys.ENTER)
    assert labels_in(run) == ["person"]

    fieldtune.run(run)
    page = visit(reopen(), "people")
    assert not page.all(".card")
    page.click("#go-on")
    page.until(lambda: len(page.all(".card")) == 2)
    page.press(Keys.RIGHT)
    page.click("#nobody")
    page.until(lambda: labels_in(run) == ["no person"])


def write_clip(path, codec, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as clip:
        stream = clip.add_stream(codec, 10, width=96, height=64, pix_fmt="yuvj420p" if codec == "mjpeg" else "yuv420p")
        for pixels in np.random.default_rng(seed).integers(0, 255, (20, 8, 12, 3), np.uint8):
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(pixels.repeat(8, 0).repeat(8, 1), "rgb24")))
        clip.mux(stream.encode())


def test_clips_of_any_format_play(visit, run, opened, tmp_path):
    season, found = tmp_path / "season", {}
    for seed, (name, codec) in enumerate({"a.avi": "mjpeg", "b.asf": "wmv2", "c.mp4": "libx264"}.items()):
        write_clip(season / "clips" / name, codec, seed)
        found[f"clips/{name}"] = [("1", 0.9, BOX)]
    table = tmp_path / "a.csv"
    fieldtune.predict(run, season, detections=put(tmp_path / "md.json", megadetector(found)), out=table)
    memory = opened(run)
    page = visit(open_season(memory, season, table, "first", memory.recipe.machine), "next")
    assert len(page.all(".card")) == 3
    for place in range(3):
        page.all(".card .play")[place].click()
        page.until(
            lambda place=place: page.one(f".card:nth-child({place + 1}) video").get_property("currentTime") > 0.2
        )
    page.press(" ", ".")
    page.until(lambda: page.one("#picture video").get_property("currentTime") > 0.2)


def test_a_burst_is_flipped_and_played_in_place(visit, session):
    page = visit(session)
    shown = set()
    for _ in range(2):
        page.press(",")
        shown.add(page.one(".card .moving img").get_attribute("src"))
    page.press(".")
    assert len(shown) == 2 and page.until(
        lambda: {own.get_attribute("src") for own in page.all(".moving img")} == shown
    )


def test_it_fits_a_phone_and_cuts_off_no_words(visit, session):
    page = visit(session)
    for width in (390, 853, 1280):
        page.set_width(width)
        texts = "[...document.querySelectorAll('.card b, .card small')]"
        cut = f"return {texts}.some((own) => own.scrollHeight > own.clientHeight + 1)"
        assert not page.is_wider_than_its_window() and not page.driver.execute_script(cut)
        page.press(" ")
        page.until(lambda: page.one("#picture img").size["height"] > 200)
        assert page.one("#accept").is_displayed() and not page.is_wider_than_its_window()
        page.press(Keys.ESCAPE)
