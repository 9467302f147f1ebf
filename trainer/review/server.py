"""Serves the review page on this machine alone, to whoever has its address."""

import logging
import mimetypes
import secrets
import webbrowser
from typing import Any

from flask import Flask, Response, abort, request
from pydantic import BaseModel, NonNegativeInt, ValidationError
from werkzeug.exceptions import BadRequest, NotFound
from werkzeug.serving import BaseWSGIServer, make_server

from data_prep.common.errors import UserError
from data_prep.imaging.media_files import UnreadableImageError
from trainer.review import pictures
from trainer.review.answer_book import ConflictError
from trainer.review.bursts import Burst
from trainer.review.queues import NEXT
from trainer.review.session import Question, Session

_HOST = "127.0.0.1"
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".html": "text/html"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Said(BaseModel):
    burst: NonNegativeInt
    names: list[str]
    seen: str


class _Answers(BaseModel):
    queue: str
    answers: list[_Said]


class _Part(BaseModel):
    queue: str
    burst: NonNegativeInt
    file: str


def make_app(session: Session, name: str, token: str) -> Flask:
    """Return the page and its API, all under /TOKEN/."""
    for suffix, media_type in _MEDIA_TYPES.items():  # Windows' registry may say otherwise, and browsers would refuse
        mimetypes.add_type(media_type, suffix)
    app, home = Flask(__name__, static_url_path=f"/{token}/static"), f"/{token}"
    app.config["MAX_CONTENT_LENGTH"] = 2**20

    @app.before_request
    def admit() -> None:
        # Another site's page can reach loopback, directly or through a name of its own that leads here.
        is_local = request.host.rpartition(":")[0] in (_HOST, "localhost")
        has_token = secrets.compare_digest(request.path.split("/")[1].encode(), token.encode())
        if not (is_local and has_token and request.origin in (None, f"http://{request.host}")):
            abort(403, "Open the whole address that `fieldtune review` printed.")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    app.register_error_handler(ValidationError, lambda _: BadRequest())
    app.register_error_handler(UnreadableImageError, lambda _: NotFound())

    @app.errorhandler(UserError)
    def refuse(error: UserError) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 400

    @app.errorhandler(OSError)
    def fail(error: OSError) -> tuple[dict[str, str], int]:
        return {
            "error": f"{error.filename or 'The run'} cannot be written ({error.strerror}), so nothing was saved."
        }, 507

    def burst_at(number: int) -> Burst:
        return session.bursts[number] if number < len(session.bursts) else abort(404)

    def state() -> dict[str, Any]:
        return {
            "name": name,
            "queues": [{"name": queue, **session.progress(queue)._asdict()} for queue in session.queues.names],
            "species": session.species(),
            "standing": session.standing(),
            "people": len(session.book.with_people),
        }

    def card(asked: Question) -> dict[str, Any]:
        burst = session.bursts[asked.number]
        views = pictures.views_of(burst)
        frames = [
            {
                "file": frame.file,
                "time": frame.time,
                "boxes": [box.rect for box in frame.outlines if box.frame == number],
            }
            for frame, number in views
        ]
        shown = views.index(pictures.best_view(burst.frame))
        about = {"site": burst.frame.site, "shown": shown, "label": session.book.label(asked.number), "frames": frames}
        return asked._asdict() | about

    @app.get(f"{home}/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get(f"{home}/api/page")
    def questions() -> dict[str, Any]:
        queue = request.args.get("queue") or NEXT
        asked = session.page(queue, max(request.args.get("skip", 0, int), 0), "people" in request.args)
        return state() | {"queue": queue, "cards": list(map(card, asked))}

    @app.post(f"{home}/api/answers")
    def answer() -> tuple[dict[str, Any], int]:
        given = _Answers.model_validate(request.get_json())
        names = {own.burst: own.names for own in given.answers if burst_at(own.burst)}
        try:
            replaced = session.answer(given.queue, names, {own.burst: own.seen for own in given.answers})
        except ConflictError as error:
            return {"error": str(error), "labels": {number: session.book.label(number) for number in names}}, 409
        labels = {number: session.book.label(number) for number in names}
        return state() | {"labels": labels, "replaced": sorted({answer.reviewer for answer in replaced})}, 200

    @app.post(f"{home}/api/part")
    def part() -> dict[str, Any]:
        given = _Part.model_validate(request.get_json())
        frame = next((own for own in burst_at(given.burst).frames if own.file == given.file), None) or abort(404)
        numbers = given.burst, session.part(given.burst, frame)
        return state() | {"parts": [card(session.question(given.queue, number)) for number in numbers]}

    @app.get(f"{home}/pictures/<int:number>")
    @app.get(f"{home}/pictures/<int:number>/<int:frame>")
    def picture(number: int, frame: int | None = None) -> Response:
        burst = burst_at(number)
        views = pictures.views_of(burst)
        is_hidden = number in session.book.with_people and "people" not in request.args
        if is_hidden or (frame or 0) >= len(views):
            abort(404)
        if not (burst.frame if frame is None else views[frame][0]).is_on_disk():
            abort(404)
        jpeg = pictures.thumbnail(burst.frame) if frame is None else pictures.whole(views[frame])
        return Response(jpeg, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})

    return app


def open_server(session: Session, name: str, port: int = 0) -> tuple[BaseWSGIServer, str]:
    """Bind a server to loopback, and return it with the page's address."""
    token = secrets.token_urlsafe(24)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # it would log each address, with the token
    try:
        server = make_server(_HOST, port, make_app(session, name, token), threaded=True)
    except SystemExit as error:  # its way of saying that the port is taken
        raise UserError(f"Port {port} cannot be used. Give another --port, or leave it out.") from error
    return server, f"http://{_HOST}:{server.server_port}/{token}/"


def serve(session: Session, name: str, port: int, opens_browser: bool) -> None:
    """Serve the page until Ctrl-C."""
    server, address = open_server(session, name, port)
    print(f"Review at {address}\nEach answer is saved at once. Press Ctrl-C when you have finished.", flush=True)
    if opens_browser:
        webbrowser.open(address)
    server.serve_forever()
