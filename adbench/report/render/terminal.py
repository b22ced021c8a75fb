"""For a terminal. A name is never wrapped, and even a shortened one can be pasted after `-k`."""

import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from adbench.model import names
from adbench.report.model import SAVING, Report, Row, Section, Table
from adbench.report.rows import grouped
from adbench.system.console import printable

_STYLES = {"slower": "bold red", "failed": "bold red", "faster": "bold blue", "unsure": "yellow"}
_PROSE_WIDTH, _A_SCREEN = 100, 24
_LONGEST_NOTE = 50  # a longer one goes below its row
_LONGEST_NAME = 100  # one absurd name does not push all other rows aside
_NARROWEST_NAME = 40  # with less room than this, a long name gets a line of its own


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
    cells = [[names.shortened(cell, _LONGEST_NAME) for cell in row] for row in cells]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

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
            rows = [[names.shortened(row[0], _width() // 2), *row[1:]] for row in table.rows]
            lines += [Text(), *grid(table.columns, rows, (0, 3) if table.ends_in_text else (0,))]
            for line in lines[-len(rows) - 2 :]:
                line.truncate(_width())
            lines += [Text(line, "dim") for line in _wrapped(table.note)]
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
    changed = [row for section in report.sections for row in section.changed if row.statement]
    if saved := max(changed, key=lambda row: row.change.from_test.grown, default=None):  # type: ignore[union-attr]
        lines += [Text(), Text(SAVING), *(Text(printable(x)) for x in saved.statement.splitlines())]
        lines.append(Text())
    lines += [Text(line, "dim") for line in _wrapped(report.method)]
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
    yield from _cases(report.columns, grouped(rows)) if rows else ()
    yield from (Text(printable(line), "dim") for line in section.advice)
    if folded:
        yield Text(f"{same} rows are the same. To list them, pipe the output to a pager.", "dim")


def _cases(columns: Sequence[str], rows: Sequence[Row]) -> Iterator[Text]:
    """Where the names and the figures do not fit side by side, the figures go below."""
    labels = [printable(f"  {row.label}" if row.group else row.label) for row in rows]
    figures, last = [row.cells[1:] for row in rows], len(columns) - 1
    longest = max(map(cell_len, [columns[0], *labels]))

    def room(headings: Sequence[str]) -> int:
        return _width() - len(grid(headings, figures)[1]) - len(" | ")

    headings = list(columns[1:])
    if room(headings) < min(longest, _LONGEST_NAME):  # the commits have been named above
        headings = [heading.partition(":")[0] for heading in headings]
    is_narrow = room(headings) < min(longest, _NARROWEST_NAME)
    labels = [names.shortened(label, _width() if is_narrow else room(headings)) for label in labels]
    cells = [["" if is_narrow else label, *own] for label, own in zip(labels, figures, strict=True)]
    lines = grid(["" if is_narrow else columns[0], *headings], cells, left=(0, last))
    yield from lines[:2]
    for before, row, label, line in zip([None, *rows], rows, labels, lines[2:], strict=False):
        if row.group and not (before and before.group == row.group):
            yield Text(names.shortened(printable(row.group), _width()), "bold")
        yield from [Text(label)] if is_narrow else ()
        line.stylize(_STYLES.get(row.tone, ""), len(line) - len(row.cells[-1]))
        is_short = len(row.note) <= min(_LONGEST_NOTE, _width() - len(line) - 2)
        yield line.append(f": {printable(row.note)}" if row.note and is_short else "", "dim")
        yield from (Text(part) for text in row.why for part in _wrapped(text, "    "))
        notes = () if is_short else row.notes
        yield from (Text(part, "dim") for text in notes for part in _wrapped(text, "    "))


def _width() -> int:
    """Output that is piped has no width, unless COLUMNS gives one."""
    return max(shutil.get_terminal_size((1000, 24)).columns, 40)


def _wrapped(text: str, indent: str = "") -> list[str]:
    width = _width() if indent else min(_width(), _PROSE_WIDTH)
    return textwrap.wrap(
        printable(text),
        width,
        initial_indent=indent,
        subsequent_indent=indent and f"{indent}  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _table(table: Table, left: Sequence[int] = (0,)) -> Iterator[Text]:
    yield Text()
    yield Text(printable(table.title), "bold")
    yield from grid(table.columns, table.rows, left)
