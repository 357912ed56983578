"""Self-contained HTML pages. Users' text goes through the template, which escapes it."""

import base64
import io
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from priorseg.errors import UserError
from priorseg.files import write_json, write_text

logger = logging.getLogger(__name__)
BLUE, RED, GRAY = "#2563a8", "#c2452d", "#8a929c"
_MARK = '<meta name="generator" content="priorseg">'
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GRAY,
    "font.size": 9,
    "legend.frameon": False,
    "svg.hashsalt": "priorseg",
}


def require_room(out: Path, name: str) -> None:
    """Before the work: `write_report` may replace its own files, but nobody else's."""
    page = out / f"{name}.html"
    is_ours = page.is_file() and _MARK in page.read_text("utf-8", errors="replace")
    for file in (page, out / f"{name}.json"):
        if file.exists() and not is_ours:
            raise UserError(f"The report would overwrite {file}. Choose another folder for --out.")
    out.mkdir(parents=True, exist_ok=True)


def write_report(out: Path, name: str, facts: dict[str, Any], **pictures: Any) -> None:
    """`out`/`name`.html, from the template of that name, and the facts as `name`.json."""
    templates = Environment(
        loader=PackageLoader("priorseg.analysis"), autoescape=True, undefined=StrictUndefined
    )
    templates.filters |= {"number": number, "signed": lambda x, digits=1: number(x, digits, "+")}
    facts = without_nan(facts)
    page = templates.get_template(f"{name}.html").render(facts | {"pictures": pictures})
    write_text(out / f"{name}.html", page)
    write_json(out / f"{name}.json", facts)
    logger.info("Wrote %s.", out / f"{name}.html")


def without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nan(x) for key, x in value.items()}
    if isinstance(value, list):
        return [without_nan(x) for x in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def chart(into: list[str], size: tuple[float, float] = (4.6, 2.7), **labels: Any) -> Iterator[Axes]:
    """What is drawn on the axes is appended to `into`, as an image's source."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(size, layout="constrained")
        yield (axes := figure.subplots())
        axes.set(**labels)
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    into.append(_source("image/svg+xml", buffer))


def photo(rgb: np.ndarray) -> str:
    Image.fromarray(rgb).save(buffer := io.BytesIO(), "JPEG", quality=85)
    return _source("image/jpeg", buffer)


def _source(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def number(value: float | None, digits: int = 1, sign: str = "") -> str:
    return "n/a" if value is None else f"{round(value, digits) + 0:{sign}.{digits}f}"
