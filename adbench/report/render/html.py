"""One page that needs nothing else: no network, no other file."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from adbench.report.model import Report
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
    return templates.get_template("report.html").render(report=report, galleries=galleries, zip=zip)
