"""The page. Every value is escaped, and its policy lets it load nothing and run only our script."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

import jinja2

from jaxcell.reporting.fields import THUMBNAIL_CELLS

SIGNATURE = "jaxcell report"


def render(page: str = "page", **content: Any) -> bytes:
    own = files("jaxcell.reporting")
    style, script = (
        own.joinpath(f"page.{kind}").read_text(encoding="utf-8") for kind in ("css", "js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxcell.reporting", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = _number
    shared = {"style": style, "script": script, "digest": digest, "signature": SIGNATURE}
    template = environment.get_template(f"{page}.html")
    return template.render(content | shared, thumbnail_cells=THUMBNAIL_CELLS).encode(
        errors="replace"
    )


def _number(value: Any) -> str:
    if not isinstance(value, int | float) or isinstance(value, bool):
        return "" if value is None else str(value)
    if value != value:
        return ""
    return f"{value:,.0f}" if abs(value) >= 1000 or value == int(value) else f"{value:.3g}"
