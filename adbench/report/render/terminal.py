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
_PROSE_WIDTH, _A_SCREEN = 100, 24
_LONGEST_NOTE = 50  # a longer one goes below its row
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
    conclusion = Text(printable(report.conclusion), _STYLES.get(report.tone, "bold"))
    yield conclusion
    yield from (Text(printable(text), "bold") for text in report.findings)
    yield from (
        Text(printable(text))
        for text in filter(None, [report.answers, report.coverage, report.precision, *report.gaps])
    )
    yield from (
        Text(f"The environment differs in {printable(text)}", "yellow")
        for text in report.differences
    )
    yield from (Text(f"Warning: {printable(text)}", "yellow") for text in report.warnings)
    lines = [line for table in report.rankings for line in _table(table, left=(0, 6))]
    for each in report.profiles:
        lines += [Text(), Text(printable(each.name), "bold"), Text(each.summary)]
        lines += [Text(printable(each.breakdown.note), "yellow")] if each.breakdown.note else []
        for table in each.tables:
            lines += [
                Text(),
                *grid(table.columns, table.rows, (0, 3) if table.ends_in_text else (0,)),
            ]
            lines += [Text(table.note, "dim")] if table.note else []
    for section in report.sections:
        if not report.rankings or any(row.why for row in report.rows):
            lines += _section(report, section)
    paired = any(row.paired for row in report.rows)
    for table in report.tables:
        if table.brief and (not paired or "First result" in table.columns):
            lines += _table(table)
    lines.append(Text())
    if not report.rankings:
        lines += [Text(f"Reproduce: {printable(r.command)}") for r in report.rows if r.command]
    lines += [Text(line, "dim") for line in textwrap.wrap(report.method, _PROSE_WIDTH)]
    yield from lines
    if len(lines) > _A_SCREEN:  # a terminal leaves its reader at the end
        yield conclusion


def _section(report: Report, section: Section) -> Iterator[Text]:
    yield Text()
    yield Text(printable(f"{section.device}: {section.headline}".lstrip(": ")), "bold")
    yield from (Text(printable(cause)) for cause in section.causes)
    rows = [*section.changed, *section.rest]
    same = sum(row.change.verdict == "same" for row in section.rest)
    folded = same > _A_SCREEN and sys.stdout.isatty()  # they would scroll the others out of sight
    if folded:
        rows = [*section.changed, *(row for row in section.rest if row.change.verdict != "same")]
    lines = grid(report.columns, [row.cells for row in rows], left=(0, len(report.columns) - 1))
    yield from lines[:2] if rows else ()
    for row, line in zip(rows, lines[2:], strict=True):
        line.stylize(_STYLES.get(row.tone, ""), len(line) - len(row.cells[-1]))
        is_short = len(row.note) <= _LONGEST_NOTE
        yield line.append(f": {printable(row.note)}" if row.note and is_short else "", "dim")
        yield from (Text(f"    {printable(text)}") for text in row.why)
        yield from (Text(f"    {printable(text)}", "dim") for text in row.notes if not is_short)
    yield from (Text(printable(line), "dim") for line in section.advice)
    if folded:
        yield Text(f"{same} rows are the same. To list them, pipe the output to a pager.", "dim")


def _table(table: Table, left: Sequence[int] = (0,)) -> Iterator[Text]:
    yield Text()
    yield Text(printable(table.title), "bold")
    yield from grid(table.columns, table.rows, left)
