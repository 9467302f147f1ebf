"""The routes of the app's own steps: the project, its cards, the deployments and the results."""

import json
import uuid
from pathlib import Path
from typing import Any

from flask import Blueprint, Response, abort, request, send_file
from pydantic import BaseModel

from data_prep.common.durations import in_words
from data_prep.common.errors import UserError
from data_prep.io.storage import atomic
from trainer.app import deployments, results
from trainer.app.choosing import folder_at, listing_of, look_at_cards
from trainer.app.desk import Desk
from trainer.app.jobs import TableOptions
from trainer.app.project import Project
from trainer.app.starting import Season, add_season, begin, species_in, speed_called
from trainer.review.queues import NEXT

_LARGEST_BOXES, _LARGEST_SHEET = 2**31, 2**26
_OF_A_REPORT = "sandbox allow-modals; default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class _Text(BaseModel):
    text: str


class _Cards(BaseModel):
    folder: str
    pattern: str | None
    speed: str
    box_file: str = ""
    name: str = ""
    species: str = ""


class _Rows(BaseModel):
    rows: list[dict[str, str]]


class _Tables(_Rows):
    source: str
    """`typed`, `uploaded` or `guessed`."""
    gap_minutes: float
    occasion_days: int


def project_routes(desk: Desk) -> Blueprint:
    """Return the routes that choose cards, and begin or open a project."""
    routes = Blueprint("project", __name__)

    def text() -> str:
        return _Text.model_validate(request.get_json()).text

    @routes.get("/api/project")
    def state() -> dict[str, Any]:
        return _state(desk)

    @routes.post("/api/open")
    def open_project() -> dict[str, Any]:
        project = next((own for own in Project.all_in(desk.projects) if own.root.name == text()), None)
        if project:
            project.recipe()  # for its error, before the open project is left
            desk.open(project)
        else:
            desk.close()
        return state()

    @routes.post("/api/folders")
    def folders() -> dict[str, Any]:
        return listing_of(text())

    @routes.post("/api/cards")
    def cards() -> dict[str, Any]:
        return look_at_cards(folder_at(text()), desk.project.recipe() if desk.has_a_project else None)

    @routes.post("/api/species")
    def species() -> dict[str, Any]:
        return {"species": species_in(text())}

    @routes.post("/api/start")
    def start() -> dict[str, Any]:
        request.max_content_length = _LARGEST_BOXES
        given = _Cards.model_validate_json(request.form["choices"])
        folder = folder_at(given.folder)
        with desk.turn:
            if desk.has_a_project:
                desk.jobs.refuse_if_running()
            project = desk.project if desk.has_a_project else Project.new_in(desk.projects, given.name or folder.name)
            if project.root.resolve().is_relative_to(folder):
                raise UserError(f"{folder} holds fieldtune's projects too. Choose the folder that has only the cards.")
            season = Season(folder, given.pattern, _boxes(project, folder, given.box_file), speed_called(given.speed))
            if desk.has_a_project:
                add_season(project, season)
            else:
                begin(project, season, given.species, desk.overrides)
                desk.open(project)
            desk.jobs.start("cards")
        return state()

    @routes.post("/api/again")
    def again() -> dict[str, Any]:
        with desk.turn:
            job = desk.jobs.state()
            desk.try_again()
            if job.task and job.error:
                desk.jobs.start(job.task)
        return state()

    return routes


def table_routes(desk: Desk) -> Blueprint:
    """Return the routes of the deployments and the results."""
    routes = Blueprint("tables", __name__)

    def file_called(name: str) -> Path:
        return results.files_of(desk.project).get(name) or abort(404)

    @routes.get("/api/deployments")
    def sheet() -> dict[str, Any]:
        rows = deployments.rows_to_fill_in(desk.project, desk.session().book.memory)
        return {"rows": rows, **desk.jobs.state().tables.model_dump()}

    @routes.post("/api/deployments")
    def keep_draft() -> dict[str, Any]:
        with desk.turn:
            deployments.save_draft(desk.project, _Rows.model_validate(request.get_json()).rows)
        return {}

    @routes.post("/api/tables")
    def make_tables() -> dict[str, Any]:
        request.max_content_length = _LARGEST_SHEET
        given, project = _Tables.model_validate(json.loads(request.form["choices"])), desk.project
        with desk.turn:
            job = desk.jobs.state()
            if job.task == "cards" and not desk.jobs.ends_soon():
                raise UserError("Make the tables once all the cards have been processed. What you typed is kept.")
            if job.has_new_tables:
                desk.jobs.stop()  # only the model's report is left, which the new job makes too
            desk.jobs.refuse_if_running()
            path = _deployments(project, given, job.tables.deployments)
            name = path.relative_to(project.root).as_posix() if path else None
            options = TableOptions(deployments=name, gap_minutes=given.gap_minutes, occasion_days=given.occasion_days)
            desk.session().learn()
            desk.jobs.start("tables", options)
        return _state(desk)

    @routes.get("/api/results")
    def summary() -> dict[str, Any]:
        standing = desk.session().standing(NEXT) if desk.reviewed_training else ""
        return {"summary": results.summary_of(desk.project), "standing": standing}

    @routes.get("/api/results/<path:name>")
    def preview(name: str) -> dict[str, Any]:
        return results.preview_of(file_called(name)) if name.endswith(".csv") else abort(404)

    @routes.get("/results/<path:name>")
    def download(name: str) -> Response:
        file = file_called(name)
        response = send_file(file, as_attachment=file.suffix != ".html", download_name=Path(name).name)
        response.headers["Content-Security-Policy"] = _OF_A_REPORT
        return response

    @routes.get("/results.zip")
    def everything() -> Response:
        name = f"{desk.project.root.name}.zip"
        return send_file(results.zipped(desk.project), as_attachment=True, download_name=name)

    return routes


def _state(desk: Desk) -> dict[str, Any]:
    with desk.turn:
        return {"isApp": True} | (_about_the_project(desk) if desk.has_a_project else _about_the_start(desk))


def _about_the_start(desk: Desk) -> dict[str, Any]:
    names = [project.root.name for project in Project.all_in(desk.projects)]
    return {"name": "", "projects": names, "folder": str(desk.offered_folder or ""), "home": str(desk.projects)}


def _about_the_project(desk: Desk) -> dict[str, Any]:
    job = desk.jobs.state()
    desk.keep_up(job.reviewable)
    return {
        "name": desk.project.root.name,
        "seasons": [str(season.path) for season in desk.project.seasons()],
        "job": job.model_dump(include={"task", "stage", "done", "total", "warnings"}),
        "timeLeft": in_words(job.seconds_left) if job.seconds_left else "",
        "fault": job.error or desk.review_error,
        "hasNewTables": job.has_new_tables,
        "canReview": bool(desk.reviewed_training),
        "training": desk.reviewed_training,
        "isOpening": desk.reviewed_training != job.reviewable and not desk.review_error,
    }


def _boxes(project: Project, folder: Path, chosen: str) -> Path | None:
    """Return a detector's file: one that was uploaded, or one that lies in the folder of cards."""
    upload = request.files.get("boxes")
    if upload is None:
        return next((file for file in folder.glob("*.json") if file.name == chosen), None)
    target = project.uploads / f"boxes-{uuid.uuid4().hex[:8]}{deployments.suffix_in(upload.filename or '')}"
    with atomic(target) as partial:
        upload.save(partial)
    return target


def _deployments(project: Project, given: _Tables, earlier: str | None) -> Path | None:
    if given.source == "typed":
        return deployments.save_typed(project, given.rows)
    if given.source != "uploaded":
        return None
    upload = request.files.get("sheet")
    if upload:
        return deployments.save_upload(project, upload.filename or "", upload.stream)
    if earlier and (project.root / earlier).parent == project.uploads:
        return project.root / earlier
    raise UserError("Choose the file of deployments first.")
