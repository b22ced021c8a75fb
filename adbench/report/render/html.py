"""One page that needs nothing else: no network, no other file."""

import base64
import json
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from adbench.model import names
from adbench.model.profiles import Span
from adbench.report.model import SAVING, Report
from adbench.report.render import plots


def render(report: Report) -> str:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # matplotlib has escaped the text inside its SVG.
    galleries = {
        title: [(caption, Markup(svg)) for caption, svg in figures]
        for title, figures in plots.galleries(report).items()
    }
    page = templates.get_template("report.html")
    return page.render(
        report=report,
        history=report.history(),
        galleries=galleries,
        zip=zip,
        shortened=names.shortened,
        saving=SAVING,
        timelines={p.name: Markup(plots.memory(p.timeline)) for p in report.profiles if p.timeline},
        trace_link=_trace_link,
    )


def _trace_link(spans: Sequence[Span]) -> str:
    """The Trace Event Format, which Perfetto and Chrome open."""
    events: list[dict[str, object]] = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": tid, "args": {"name": name}}
        for tid, name in ((1, "lines"), (2, "operators"))
    ]
    events += [
        {"ph": "X", "name": name, "ts": start, "dur": duration, "pid": 1, "tid": 2 - is_line}
        for name, start, duration, is_line in spans
    ]
    text = json.dumps({"traceEvents": events}, separators=(",", ":"))
    return f"data:application/json;base64,{base64.b64encode(text.encode()).decode()}"
