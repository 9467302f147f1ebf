"""Serves the page on this machine alone, to whoever has its address."""

import logging
import mimetypes
import secrets
import webbrowser
from collections.abc import Sequence

from flask import Blueprint, Flask, Response, abort, request
from pydantic import ValidationError
from werkzeug.exceptions import BadRequest, NotFound, RequestEntityTooLarge
from werkzeug.serving import BaseWSGIServer, make_server

from data_prep.common.errors import UserError
from data_prep.imaging.media_files import UnreadableImageError

_HOST = "127.0.0.1"
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".html": "text/html"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_Refusal = tuple[dict[str, str], int]


def make_app(routes: Sequence[Blueprint], token: str) -> Flask:
    """Return the page with these routes, all under /TOKEN/."""
    for suffix, media_type in _MEDIA_TYPES.items():  # Windows' registry may say otherwise, and browsers would refuse
        mimetypes.add_type(media_type, suffix)
    app = Flask(__name__, static_url_path=f"/{token}/static")
    app.config["MAX_CONTENT_LENGTH"] = 2**20
    app.add_url_rule(f"/{token}/", "page", lambda: app.send_static_file("index.html"))
    for blueprint in routes:
        app.register_blueprint(blueprint, url_prefix=f"/{token}")

    @app.before_request
    def admit() -> None:
        # Another site's page can reach loopback, directly or through a name of its own that leads here.
        is_local = request.host.rpartition(":")[0] in (_HOST, "localhost")
        has_token = secrets.compare_digest(request.path.split("/")[1].encode(), token.encode())
        if not (is_local and has_token and request.origin in (None, f"http://{request.host}")):
            abort(403, "Open the whole address that fieldtune printed.")

    @app.after_request
    def protect(response: Response) -> Response:
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    app.register_error_handler(ValidationError, lambda _: BadRequest())
    app.register_error_handler(UnreadableImageError, lambda _: NotFound())

    @app.errorhandler(UserError)
    def refuse(error: UserError) -> _Refusal:
        return {"error": str(error)}, 400

    @app.errorhandler(RequestEntityTooLarge)
    def refuse_size(_: RequestEntityTooLarge) -> _Refusal:
        return {"error": f"That is over {(request.max_content_length or 0) // 2**20} MB. Check that it is right."}, 413

    @app.errorhandler(OSError)
    def fail(error: OSError) -> _Refusal:
        return {"error": f"{error.filename or 'The run'} cannot be used ({error.strerror}), so nothing was saved."}, 507

    return app


def open_server(routes: Sequence[Blueprint], port: int = 0) -> tuple[BaseWSGIServer, str]:
    """Bind a server to loopback, and return it with the page's address."""
    token = secrets.token_urlsafe(24)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # it would log each address, with the token
    try:
        server = make_server(_HOST, port, make_app(routes, token), threaded=True)
    except (SystemExit, OverflowError) as error:  # the first is its way of saying that the port is taken
        raise UserError(f"Port {port} cannot be used. Give another --port, or leave it out.") from error
    return server, f"http://{_HOST}:{server.server_port}/{token}/"


def serve(routes: Sequence[Blueprint], port: int, opens_browser: bool) -> None:
    """Serve the page until Ctrl-C."""
    server, address = open_server(routes, port)
    print(f"The page is at {address}\nEach answer is saved at once. Press Ctrl-C when you have finished.", flush=True)
    if opens_browser:
        webbrowser.open(address)
    server.serve_forever()
