"""Ask a vision-language model through an OpenAI-compatible endpoint. Each answer is saved as it arrives."""

import base64
import io
import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from PIL import Image

from data_prep.common.errors import UserError
from data_prep.common.progress import progress
from data_prep.imaging.images import LARGEST_INPUT, VIEW_MARGIN, Crop, open_image, view_region
from data_prep.io.disk_cache import open_cache
from data_prep.io.storage import fingerprint
from data_prep.io.web import FetchError, Web
from data_prep.shards.reading import Crops
from trainer.config.recipe import ExternalSection

OPEN_PROMPT = (
    "Which animal species is in this picture? Reply with its scientific name only, as genus and species. "
    "If there is no animal, reply: empty."
)
_ANSWERS_BETWEEN_UPLOADS = 64


def closed_prompt(classes: Sequence[str]) -> str:
    """Return the question that lists the classes to choose from."""
    return f"Which of these is in this picture: {', '.join(classes)}? Reply with exactly one of those names."


def ask(
    model: ExternalSection,
    prompt: str,
    crops: Crops,
    digests: Sequence[str],
    folder: Path,
    keep: Callable[[Path], None],
) -> list[str]:
    """Return an answer for each crop, asking only about new ones. `keep` is given the file of answers as it grows."""
    file = (
        folder / f"{fingerprint(model.name, model.vlm, prompt, model.max_tokens, *model.reasoning().values())}.sqlite"
    )
    with open_cache(file) as cache:
        known: dict[str, str] = cache.items()
    due = {digest: place for place, digest in enumerate(digests) if digest not in known}
    web, pool = Web(silence_seconds=model.timeout), ThreadPoolExecutor(model.connections)
    try:
        answers = zip(
            due, pool.map(lambda place: _ask_once(web, model, prompt, crops[place]), due.values()), strict=True
        )
        with progress(f"Asking {model.name}", total=len(digests), done=len(digests) - len(due)) as bar:
            for _ in range(0, len(due), _ANSWERS_BETWEEN_UPLOADS):
                with open_cache(file) as cache:  # closed before each upload, so that the copy is whole
                    for digest, answer in islice(answers, _ANSWERS_BETWEEN_UPLOADS):
                        known[digest] = answer
                        cache.put(digest, answer)
                        bar.update()
                keep(file)
    finally:
        web.cancel()
        pool.shutdown(wait=False, cancel_futures=True)
        keep(file)
    return [known[digest] for digest in digests]


def _ask_once(web: Web, model: ExternalSection, prompt: str, crop: Crop) -> str:
    picture = {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{_encoded(crop)}"}}
    request = {
        "model": model.vlm,
        "messages": [{"role": "user", "content": [picture, {"type": "text", "text": prompt}]}],
        "temperature": 0,
        "max_tokens": model.max_tokens,
        "stream": False,
        **model.reasoning(),
    }
    headers = {}
    if model.api_key_variable:
        if not (key := os.environ.get(model.api_key_variable)):
            raise UserError(f"The variable {model.api_key_variable} is not set. Put the key for {model.name} in it.")
        headers["Authorization"] = f"Bearer {key.strip()}"
    try:
        reply = json.loads(web.post(f"{str(model.url).rstrip('/')}/chat/completions", request, headers, 10**7))
        choice = reply["choices"][0]
        text = choice["message"].get("content") or ""
        text = text if isinstance(text, str) else " ".join(part.get("text", "") for part in text)
    except (FetchError, AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        # A server's failure is not the model's wrong answer, so it is never scored as one.
        raise UserError(
            f"{model.url} gave no answer for the model '{model.vlm}' ({error}). Check that it is running, that the "
            "address ends in /v1, and that `timeout` is long enough. Then run it again: answers so far are kept."
        ) from error
    answer = text.rpartition("</think>")[2].partition("<think>")[0].strip()  # thoughts, whole or cut off, are no answer
    if not answer and choice.get("finish_reason") == "length":
        raise UserError(
            f"The model '{model.vlm}' spent all {model.max_tokens} of its tokens thinking, and gave no answer. In its "
            "entry of evaluate.others, set `reasoning_effort: none`, or raise `max_tokens` to a few thousand."
        )
    return answer


def _encoded(crop: Crop) -> str:
    """Encode the view that our own models are shown, at the crop's own resolution up to 448 px."""
    image = open_image(crop.jpeg)
    view = image.crop(view_region(image.size, crop.rect, VIEW_MARGIN))
    scale = max(min(LARGEST_INPUT / min(view.size), 1), 56 / min(view.size))  # some models refuse a tiny image
    view = view.resize((round(view.width * scale), round(view.height * scale)), Image.Resampling.BICUBIC)
    view.save(encoded := io.BytesIO(), "JPEG", quality=95)
    return base64.b64encode(encoded.getvalue()).decode()
