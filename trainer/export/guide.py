"""GUIDE.txt: one page for the colleague who is given a bundle."""

import textwrap

from data_prep.common.errors import name_some
from data_prep.schema.labels import tidy
from trainer.schema.model import BundleDescription

GUIDE = "GUIDE.txt"


def guide(about: BundleDescription) -> str:
    """Return the guide's text."""
    detector = about.get("detector")
    boxes = (
        f"It finds the animals with the detector {detector['name']} (licence: {detector['licence']})."
        if detector
        else "It has no detector. Run MegaDetector on the folder first, and give its file, as in: "
        "run.sh FOLDER --detections megadetector.json --out answers.csv"
    )
    paragraphs = [
        f"{about['name']}: a species classifier for camera traps",
        f"It names the animals in a folder of images and videos. It knows only {name_some(about['classes'], 40)}. "
        f"{boxes}",
        "1. Unpack this folder, and install Python 3.11 to 3.14 from python.org if you do not have it.",
        "2. Put your cards in one folder, with a folder for each camera inside it.",
        "3. On Windows, drag that folder onto run.bat. On macOS or Linux, open a terminal here and type: "
        "sh run.sh FOLDER",
        "The first run needs the internet, to fetch a few packages. After that it works offline. If it is stopped, "
        "start it again in the same way and it carries on. Your files are only read.",
        "4. Open FOLDER-answers.csv in a spreadsheet. It has a row for each file. `decision` is the answer. "
        "Where that is `review`, "
        "the model was not sure enough, so look at the file yourself: `prediction` is its best guess, "
        "and `review_reason` says why.",
        "MODEL_CARD.md says how often the model was right at cameras that it had never seen. "
        "Elsewhere it may do worse, and it may give an unfamiliar species one of its own names, so check a sample.",
        "For the other options, give run.bat or run.sh these two words: FOLDER --help",
    ]
    return "\n\n".join(textwrap.fill(tidy(paragraph), 100) for paragraph in paragraphs) + "\n"
