"""`app`: serves the page with all of its steps."""

from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from flask import Blueprint

from data_prep.common.errors import UserError
from trainer.app.desk import Desk
from trainer.app.jobs import Job
from trainer.app.project import Project
from trainer.app.routes import project_routes, table_routes
from trainer.page.review_routes import review_routes
from trainer.page.server import serve
from trainer.runs.run_folder import RunFolder


def app(folder: Path | None, projects: Path, overrides: Mapping[str, Any], port: int, opens_browser: bool) -> None:
    """Serve the page until Ctrl-C."""
    with closing(desk_for(folder, projects, overrides)) as desk, suppress(KeyboardInterrupt):
        serve(routes_of(desk), port, opens_browser)


def desk_for(folder: Path | None, projects: Path, overrides: Mapping[str, Any]) -> Desk:
    """Open the project that a folder is, or that reads it. Without a folder, that is one whose work was cut short."""
    desk, known = Desk(projects.absolute(), overrides), Project.all_in(projects.absolute())
    if folder is None:
        project = next((own for own in known[:1] if Job.of(own).task), None)
    elif not folder.is_dir():
        raise UserError(f"{folder} is not a folder. Give the one that holds the cards, or choose it on the page.")
    elif RunFolder(folder).stored():
        raise UserError(f"{folder} is a run. To answer its bursts, use `fieldtune review`.")
    else:
        desk.offered_folder, itself = folder.resolve(), Project(folder.resolve())
        project = itself if itself.exists else next((own for own in known if own.has_cards_at(folder)), None)
    if project:
        desk.open(project)
    return desk


def routes_of(desk: Desk) -> list[Blueprint]:
    """Return every route of the app."""
    return [project_routes(desk), table_routes(desk), review_routes(desk.session)]
