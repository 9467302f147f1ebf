"""An HTTP client with urllib3's retries, and limits on an answer's size and time."""

import threading
import time
from http import HTTPStatus
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import HTTPError

from data_prep.common.errors import UserError
from data_prep.common.progress import progress
from data_prep.schema.labels import tidy

ATTEMPTS = 5
FIRST_BACKOFF_SECONDS = 0.5
SILENCE_SECONDS = 30.0
_LONGEST_PAUSE_SECONDS = 900
_LONGEST_TRANSFER_SECONDS = 600
_WORTH_RETRYING = {408, 425, 429, 500, 502, 503, 504}


class FetchError(Exception):
    """A request failed. `is_transient` says whether a later one might succeed."""

    def __init__(self, reason: str, is_transient: bool) -> None:
        super().__init__(reason)
        self.is_transient = is_transient


def is_url(text: str) -> bool:
    """Return whether text is an HTTP or HTTPS address."""
    return text[:8].lower().startswith(("http://", "https://"))


class Web:
    """An HTTP client that many threads may share."""

    def __init__(self, silence_seconds: float | None = None) -> None:
        self._silence_seconds = silence_seconds or SILENCE_SECONDS
        self._cancelled = cancelled = threading.Event()

        class CancellableRetry(Retry):
            def sleep(self, response: BaseHTTPResponse | None = None) -> None:
                pause = (response and self.get_retry_after(response)) or self.get_backoff_time()
                if pause > _LONGEST_PAUSE_SECONDS:
                    raise UserError(
                        f"The server asks for a pause of {pause / 60:,.0f} minutes. "
                        "Run the same command after that; what has been downloaded is kept."
                    )
                if cancelled.wait(pause):
                    raise FetchError("cancelled", is_transient=False)

        self._retry = CancellableRetry(
            ATTEMPTS - 1,
            allowed_methods=None,
            status_forcelist=_WORTH_RETRYING,
            backoff_factor=FIRST_BACKOFF_SECONDS,
            raise_on_status=False,
        )
        self._session = requests.Session()
        self._session.headers["User-Agent"] = "fieldtune"
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(pool_maxsize=256, max_retries=self._retry))

    def cancel(self) -> None:
        self._cancelled.set()

    def get(self, url: str, most_bytes: int) -> bytes:
        return self._request("GET", url, most_bytes)

    def post(self, url: str, content: object, headers: dict[str, str], most_bytes: int) -> bytes:
        """Send a POST request. It may be retried, so it must be safe to send twice."""
        return self._request("POST", url, most_bytes, json=content, headers=headers)

    def download(self, url: str, target: Path, most_bytes: int) -> None:
        """Fetch a large file, from where `target` ends. Only attempts that bring nothing count against the retries."""
        target.parent.mkdir(parents=True, exist_ok=True)
        retry = self._retry
        while True:
            had = target.stat().st_size if target.exists() else 0
            try:
                return self._download_from(had, url, target, most_bytes)
            except (requests.RequestException, HTTPError) as error:
                has_grown = target.exists() and target.stat().st_size > had
                if not (has_grown or retry.total):
                    raise FetchError("no connection, or it broke or timed out", is_transient=True) from error
                retry = self._retry if has_grown else retry.increment()
                retry.sleep()

    def _download_from(self, start: int, url: str, target: Path, most_bytes: int) -> None:
        headers = {"Range": f"bytes={start}-", "Accept-Encoding": "identity"}
        with self._session.get(url, headers=headers, stream=True, timeout=self._silence_seconds) as response:
            status = response.status_code
            if status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # it is all there
                return
            if status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
                raise FetchError(f"HTTP {status}", is_transient=status in _WORTH_RETRYING)
            start = start if status == HTTPStatus.PARTIAL_CONTENT else 0
            with (
                target.open("ab" if start else "wb") as file,
                progress(
                    "Downloading", total=start + (response.raw.length_remaining or 0), unit="B", done=start
                ) as bar,
            ):
                while chunk := response.raw.read1(2**20):
                    bar.update(file.write(chunk))
                    if file.tell() > most_bytes:
                        raise FetchError(f"over {most_bytes // 10**6} MB", is_transient=False)

    def _request(self, method: str, url: str, most_bytes: int, **more: Any) -> bytes:
        retry = self._retry
        try:
            while True:
                with self._session.request(method, url, stream=True, timeout=self._silence_seconds, **more) as response:
                    try:
                        return self._body(response, most_bytes)
                    except requests.RequestException:  # urllib3 retries a streamed answer only up to its headers
                        if not retry.total:
                            raise
                retry = retry.increment()
                retry.sleep()
        except (ValueError, requests.TooManyRedirects) as error:
            raise FetchError("not a usable address", is_transient=False) from error
        except requests.RequestException as error:
            raise FetchError("no connection, or it broke or timed out", is_transient=True) from error

    def _body(self, response: requests.Response, most_bytes: int) -> bytes:
        if response.status_code != 200:
            reason = f"HTTP {response.status_code}"
            if response.request.method == "POST":  # an API says what is wrong, such as which model it lacks
                reason += f": {tidy(next(response.iter_content(200), b'').decode(errors='replace'))}"
            raise FetchError(reason, is_transient=response.status_code in _WORTH_RETRYING)
        content, deadline = bytearray(), time.monotonic() + _LONGEST_TRANSFER_SECONDS
        too_large = FetchError(f"over {most_bytes // 10**6} MB", is_transient=False)
        if (response.raw.length_remaining or 0) > most_bytes:
            raise too_large
        for chunk in response.iter_content(2**16):
            content += chunk
            if len(content) > most_bytes:
                raise too_large
            if time.monotonic() > deadline or self._cancelled.is_set():
                raise FetchError("timed out", is_transient=True)
        return bytes(content)
