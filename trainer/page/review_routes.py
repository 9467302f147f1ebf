"""The routes by which the page shows bursts and saves answers."""

from collections.abc import Callable
from typing import Any

from flask import Blueprint, Response, abort, request, send_file
from pydantic import BaseModel

from data_prep.common.errors import UserError
from data_prep.imaging.playback import plays_as_it_is
from data_prep.schema.details import Details
from data_prep.schema.records import clipped
from trainer.page import pictures
from trainer.page.cards import answer_of, card_of
from trainer.page.clips import ConvertedClips
from trainer.review.answer_book import ConflictError
from trainer.review.browsing import BROWSE, Filters, browse
from trainer.review.bursts import Frame
from trainer.review.queues import ANSWERED, NEXT, PEOPLE
from trainer.review.session import PAGE, Session

_FOR_AN_HOUR = {"Cache-Control": "private, max-age=3600"}


class _Said(BaseModel):
    burst: str
    names: list[str]
    seen: str
    details: dict[str, dict[str, str]] | None = None


class _Answers(BaseModel):
    queue: str
    answers: list[_Said]


class _Part(BaseModel):
    queue: str
    pictures: list[str]


def review_routes(current: Callable[[], Session]) -> Blueprint:
    """Return the routes for whichever review is open."""
    routes, converted = Blueprint("review", __name__), ConvertedClips()

    @routes.get("/api/page")
    def page() -> dict[str, Any]:
        session, queue = current(), request.args.get("queue") or NEXT
        skip, with_people = max(request.args.get("skip", 0, int), 0), "people" in request.args
        if queue == BROWSE:
            filters = Filters.model_validate({key: value for key, value in request.args.items() if value})
            asked, total = browse(session, filters, skip, with_people)
            more = {"total": total, "sites": sorted({burst.frame.site for burst in session.bursts})}
        elif queue == PEOPLE and not with_people:
            asked, more = [], {}
        else:
            asked, more = session.page(queue, skip, with_people), {}
        cards = [card_of(session, queue, question) for question in asked]
        return _state(session, queue) | more | {"queue": queue, "cards": cards, "pageLength": PAGE}

    @routes.post("/api/answers")
    def answer() -> tuple[dict[str, Any], int]:
        session, given = current(), _Answers.model_validate(request.get_json())
        said = {_number_of(session, own.burst): own for own in given.answers}

        def answers() -> dict[str, Any]:
            return {own.burst: answer_of(session, number) for number, own in said.items()}

        try:
            replaced = session.answer(
                given.queue,
                names={number: own.names for number, own in said.items()},
                seen={number: own.seen for number, own in said.items()},
                details={number: _details(own.details) for number, own in said.items() if own.details is not None},
            )
        except ConflictError as error:
            return {"error": str(error), "answers": answers()}, 409
        reviewers = sorted({answer.reviewer for answer in replaced})
        return _state(session, given.queue) | {"answers": answers(), "replaced": reviewers}, 200

    @routes.post("/api/part")
    def part() -> dict[str, Any]:
        session, given = current(), _Part.model_validate(request.get_json())
        numbers = {_number_of(session, picture) for picture in given.pictures}
        for picture in given.pictures:
            number = session.book.number_of[picture]
            if len(session.bursts[number].frames) > 1:
                numbers.add(session.part(number, _frame_of(session, picture)))
        in_order = sorted(numbers, key=lambda number: (session.bursts[number].frame.time, number))
        cards = [card_of(session, given.queue, session.question(given.queue, number)) for number in in_order]
        return _state(session, given.queue) | {"cards": cards}

    @routes.get("/pictures/<picture>")
    def still(picture: str) -> Response:
        frame, number = _visible(current(), picture), max(request.args.get("frame", 0, int), 0)
        if "small" in request.args:
            edges = request.args.getlist("edge", float)
            jpeg = pictures.thumbnail(frame, number, clipped(*edges) if len(edges) == 4 else None)
        else:
            jpeg = pictures.whole(frame, number)
        return Response(jpeg, mimetype="image/jpeg", headers=_FOR_AN_HOUR)

    @routes.get("/clips/<picture>")
    def clip(picture: str) -> Response:
        frame = _visible(current(), picture)
        if not frame.is_on_disk():
            abort(404)
        if "converted" not in request.args and plays_as_it_is(frame.path) and frame.path.is_file():
            return send_file(frame.path.absolute(), "video/mp4")
        return send_file(converted.of(frame), "video/webm")

    return routes


def run_routes(name: str) -> Blueprint:
    """Return what tells the page that it only reviews a run, and has none of the app's other steps."""
    routes = Blueprint("run", __name__)
    routes.add_url_rule("/api/project", "project", lambda: {"name": name, "isApp": False, "canReview": True})
    return routes


def _state(session: Session, queue: str) -> dict[str, Any]:
    tabs = [name for name in session.queues.names if name != ANSWERED]
    return {
        "queues": [{"name": name, **session.progress(name)._asdict()} for name in tabs],
        "species": session.species(),
        "keys": session.keys(),
        "standing": "" if queue == BROWSE else session.standing(queue),
        "isSample": bool(session.frames_waiting),
        "people": len(session.book.with_people),
    }


def _details(typed: dict[str, dict[str, str]]) -> dict[str, Details]:
    try:
        return {name: Details.typed(*(own.get(key, "") for key in Details._fields)) for name, own in typed.items()}
    except ValueError as error:
        raise UserError(f"Not saved: {error}.") from error


def _number_of(session: Session, picture: str) -> int:
    if picture not in session.book.number_of:
        raise UserError("That burst is no longer among these cards, so nothing was saved. Load the page again.")
    return session.book.number_of[picture]


def _frame_of(session: Session, picture: str) -> Frame:
    return next(frame for frame in session.bursts[session.book.number_of[picture]].frames if frame.picture == picture)


def _visible(session: Session, picture: str) -> Frame:
    """Return a frame that may be shown. One of a burst with a person must be asked for as such."""
    number = session.book.number_of.get(picture)
    if number is None or (number in session.book.with_people and "people" not in request.args):
        abort(404)
    return _frame_of(session, picture)
