"""The study and the table of modes that the guide itself prints."""

import re
from pathlib import Path

GUIDE = Path(__file__).parents[3] / "docs" / "risk.md"


def write(directory):
    text = GUIDE.read_text(encoding="utf-8")
    for language, name in (("toml", "footbridge.toml"), ("text", "modes.csv")):
        (directory / name).write_text(re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1])
