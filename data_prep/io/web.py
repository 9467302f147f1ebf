"""An HTTP client with bounded retries and back-off. It pauses for a host that asks it to."""

import random
import threading
import time
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import requests

from data_prep.common.errors import UserError
from data_prep.schema.labels import tidy

ATTEMPTS = 5
FIRST_BACKOFF_SECONDS = 0.5
SILENCE_SECONDS = 30.0
_LONGEST_PAUSE_SECONDS = 900
_LONGEST_TRANSFER_SECONDS = 600
_MOST_PAUSES = 20
_WORTH_RETRYING = {408, 425, 429, 500, 502, 503, 504}


class FetchError(Exception):
    """A request failed. `is_transient` says whether a later one might succeed."""

    def __init__(self, reason: str, is_transient: bool) -> None:
        super().__init__(reason)
        self.is_transient = is_transient


class _PauseAskedError(FetchError):
    pass


def is_url(text: str) -> bool:
    """Return whether text is an HTTP or HTTPS address."""
    return text[:8].lower().startswith(("http://", "https://"))


class Web:
    """An HTTP client that many threads may share."""

    def __init__(self, silence_seconds: float | None = None) -> None:
        self._silence_seconds = silence_seconds or SILENCE_SECONDS
        self._local = threading.local()
        self._quiet_until: dict[str, float] = {}
        self._cancelled = threading.Event()

    def cancel(self) -> None:
        self._cancelled.set()

    def get(self, url: str, most_bytes: int) -> bytes:
        return self._request("GET", url, most_bytes)

    def post(self, url: str, content: object, headers: dict[str, str], most_bytes: int) -> bytes:
        """Send a POST request. It may be retried, so it must be safe to send twice."""
        return self._request("POST", url, most_bytes, json=content, headers=headers)

    def _request(self, method: str, url: str, most_bytes: int, **more: Any) -> bytes:
        failures = pauses = 0
        while True:
            try:
                return self._request_once(method, url, most_bytes, more)
            except _PauseAskedError:
                # A server that says when to come back is working, so this costs no attempt.
                if (pauses := pauses + 1) == _MOST_PAUSES:
                    raise
            except FetchError as error:
                if (failures := failures + 1) == ATTEMPTS or not error.is_transient:
                    raise
                self._sleep(FIRST_BACKOFF_SECONDS * 2 ** (failures - 1) * random.uniform(0.75, 1.25))

    def _request_once(self, method: str, url: str, most_bytes: int, more: dict[str, Any]) -> bytes:
        if not hasattr(self._local, "session"):
            self._local.session = requests.Session()
            self._local.session.headers["User-Agent"] = "fieldtune"
        try:
            host = urlsplit(url).netloc
            while (pause := self._quiet_until.get(host, 0) - time.monotonic()) > 0:
                self._sleep(pause)
            with self._local.session.request(
                method, url, stream=True, timeout=self._silence_seconds, **more
            ) as response:
                if response.status_code == 200:
                    return self._body(response, most_bytes)
                raise self._refusal(host, response)
        except (ValueError, requests.TooManyRedirects) as error:
            raise FetchError("not a usable address", is_transient=False) from error
        except requests.RequestException as error:
            reason = "timed out" if isinstance(error, requests.Timeout) else "no connection, or it broke"
            raise FetchError(reason, is_transient=True) from error

    def _body(self, response: requests.Response, most_bytes: int) -> bytes:
        content, deadline = bytearray(), time.monotonic() + _LONGEST_TRANSFER_SECONDS
        too_large = FetchError(f"over {most_bytes // 10**6} MB", is_transient=False)
        if (stated := response.headers.get("Content-Length", "")).isdecimal() and int(stated) > most_bytes:
            raise too_large
        for chunk in response.iter_content(2**16):
            content += chunk
            if len(content) > most_bytes:
                raise too_large
            if time.monotonic() > deadline or self._cancelled.is_set():
                raise FetchError("timed out", is_transient=True)
        return bytes(content)

    def _refusal(self, host: str, response: requests.Response) -> FetchError:
        reason, is_transient = f"HTTP {response.status_code}", response.status_code in _WORTH_RETRYING
        if response.request.method == "POST":  # an API says what is wrong, such as which model it lacks
            reason += f": {tidy(next(response.iter_content(200), b'').decode(errors='replace'))}"
        if not is_transient or (pause := _retry_after(response.headers.get("Retry-After", ""))) is None:
            return FetchError(reason, is_transient)
        if pause > _LONGEST_PAUSE_SECONDS:
            raise UserError(
                f"{host.rpartition('@')[2]} asks for a pause of {pause / 60:,.0f} minutes. "
                "Run the same command after that; what has been downloaded is kept."
            )
        until = time.monotonic() + max(pause, FIRST_BACKOFF_SECONDS)
        self._quiet_until[host] = max(self._quiet_until.get(host, 0), until)
        return _PauseAskedError(reason, is_transient)

    def _sleep(self, seconds: float) -> None:
        if self._cancelled.wait(seconds):
            raise FetchError("cancelled", is_transient=False)


def _retry_after(header: str) -> float | None:
    """Parse the Retry-After header, which holds seconds or a date."""
    if header.strip().isdecimal():
        return float(header)
    try:
        moment = parsedate_to_datetime(header)
    except ValueError:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
