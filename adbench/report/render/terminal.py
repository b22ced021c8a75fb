"""For a terminal. A name is never cut or wrapped, so that it can be pasted after `-k`."""

import sys
import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from adbench.console import printable
from adbench.report.model import Report, Section, Table

_STYLES = {"slower": "bold red", "failed": "bold red", "faster": "bold blue", "unsure": "yellow"}
_PROSE_WIDTH = 100
_WIDEST_COLUMN = 120  # one absurd name does not push all other rows aside


def render(report: Report) -> str:
    return paint(list(_lines(report)))


def paint(lines: Sequence[Text]) -> str:
    """With colour if standard output is a terminal."""
    console = Console(file=sys.stdout, soft_wrap=True)
    if not console.is_terminal:
        return "".join(line.plain.rstrip() + "\n" for line in lines)
    with console.capture() as captured:
        for line in lines:
            console.print(line)
    return captured.get()


def grid(
    columns: Sequence[str], rows: Sequence[Sequence[str]], left: Sequence[int] = (0,)
) -> list[Text]:
    """The heading, a rule and a line for each row. Columns not in `left` are flush right."""
    cells = [[printable(cell) for cell in row] for row in [columns, *rows]]
    widths = [
        min(max(map(cell_len, column)), _WIDEST_COLUMN) for column in zip(*cells, strict=True)
    ]

    def line(row: Sequence[str]) -> str:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        return " | ".join(
            c + gaps[i] if i in left else gaps[i] + c for i, c in enumerate(row)
        ).rstrip()

    rule = Text("-|-".join("-" * width for width in widths), "dim")
    return [Text(line(cells[0]), "bold"), rule, *(Text(line(row)) for row in cells[1:])]


def _lines(report: Report) -> Iterator[Text]:
    # The conclusion comes last, where a terminal leaves the reader.
    for table in report.tables:
        if table.brief:
            yield from _table(table)
    for section in report.sections:
        yield from _section(report, section)
    for row in report.rows:
        if row.command:
            yield Text(f"Reproduce: {printable(row.command)}")
    for text in report.warnings:
        yield Text(f"Warning: {printable(text)}", "yellow")
    for text in report.findings:
        yield Text(printable(text), "bold")
    for section in report.sections:
        yield Text(printable(f"{section.device}: {section.headline}".lstrip(": ")), "bold")
    yield from (Text(line) for line in textwrap.wrap(report.method, _PROSE_WIDTH))
    yield Text(report.conclusion, _STYLES.get(report.tone, "bold"))


def _section(report: Report, section: Section) -> Iterator[Text]:
    if section is report.sections[0]:
        yield from (Text(f"Differs: {printable(text)}", "yellow") for text in report.differences)
    rows = [*section.changed, *section.rest]
    lines = grid(report.columns, [row.cells for row in rows], left=(0, len(report.columns) - 1))
    yield from lines[:2]
    for row, line in zip(rows, lines[2:], strict=True):
        line.stylize(_STYLES.get(row.tone, ""), len(line) - len(row.cells[-1]))
        yield line.append(f": {printable(row.note)}" if row.note else "", "dim")
    yield Text()
    yield from (Text(printable(cause)) for cause in section.causes)


def _table(table: Table) -> Iterator[Text]:
    yield Text(printable(table.title), "bold")
    yield from grid(table.columns, table.rows)
    yield Text()
