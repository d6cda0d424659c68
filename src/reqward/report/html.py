"""Loads a page's Jinja template, with autoescaping, so that what users wrote stays text."""

from __future__ import annotations

from collections.abc import Callable

import jinja2


def template(name: str, **filters: Callable[..., object]) -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("reqward.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= filters
    return templates.get_template(name)
