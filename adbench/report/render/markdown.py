"""For a pull request or a job summary."""

import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from adbench.model import names
from adbench.report.model import SAVING, Report, Row, Side
from adbench.system.console import printable

LIMIT = 65_536  # GitHub's, for a comment
_RESERVE = 600  # for the line that says what was left out, and a comment's marker
_LONGEST = 400  # characters of any one name or note
_LONGEST_NAME = 100  # in a table
_INERT_CODE = re.compile(r"[^`|<&\\$@]+")
_INERT_WORD = re.compile(
    r"""[("']*(?:[+-]?[^\W_]+(?:[-_.,/'][^\W_]+|:\d+)*%?|=>|-+\w*)[)"'.,;:]*"""
)


@dataclass
class _Block:
    """Lines that may be dropped from the end, between an opening and a close that may not."""

    priority: int  # the lowest is served first
    what: str
    lines: Sequence[str]
    opening: str = ""
    close: str = ""
    kept: list[str] = field(default_factory=list)


def render(report: Report) -> str:
    blocks = _blocks(report)
    room, left_out = LIMIT - _RESERVE, dict[str, int]()
    for block in sorted(blocks, key=lambda block: block.priority):
        frame = _length(block.opening + block.close) + 2
        for line in block.lines:
            needed = _length(line) + 1 + (0 if block.kept else frame)
            if needed > room:
                left_out[block.what] = (
                    left_out.get(block.what, 0) + len(block.lines) - len(block.kept)
                )
                break
            room -= needed
            block.kept.append(line)
    parts = [block.opening + "\n".join(block.kept) + block.close for block in blocks if block.kept]
    if left_out:
        listed = ", ".join(f"{count} {what}" for what, count in left_out.items())
        parts.append(f"Left out to fit GitHub's limit: {listed}. The HTML report has everything.")
    return "\n\n".join(parts) + "\n"


def code(value: str, most: int = _LONGEST) -> str:
    """Inside code, GitHub makes no mention, link, emoji or formula of anything."""
    value = printable(names.shortened(value, most))
    if _INERT_CODE.fullmatch(value) and value == value.strip():
        return f"`{value}`"
    escaped = "".join(f"&#{ord(char)};" if char in string.punctuation else char for char in value)
    return f"<code>{escaped}</code>"


def text(value: str) -> str:
    """Prose in which any word that markdown or GitHub might act on is set as code."""
    value = value if len(value) <= 2 * _LONGEST else value[: 2 * _LONGEST] + "..."
    return " ".join(map(_word, printable(value).split()))


def _prose(report: Report) -> Callable[[str], str]:
    """Like `text`, but a case or a model whose name has spaces stays one piece of code."""
    cases = [row.change.name for row in report.rows]
    spaced = {name for name in [*cases, *(n.partition("/")[0] for n in cases)] if " " in name}

    def prose(value: str) -> str:
        value = value if len(value) <= 2 * _LONGEST else value[: 2 * _LONGEST] + "..."
        name = max((name for name in spaced if name in value), key=len, default=None)
        if name is None:
            return text(value)
        before, _, after = value.partition(name)
        if glued := re.match(r"[.,;:]", after):
            return f"{prose(before)} {code(name)}{glued[0]} {prose(after[1:])}".strip()
        return f"{prose(before)} {code(name)} {prose(after)}".strip()

    return prose


def _word(word: str) -> str:
    if _INERT_WORD.fullmatch(word) and "www." not in word.lower():
        return word
    return code(word[:-1]) + word[-1] if word[1:] and word[-1] in ".,;:" else code(word)


def _blocks(report: Report) -> list[_Block]:
    sides = [("Current", report.current), ("Previous", report.previous)]
    prose, ranked = _prose(report), bool(report.rankings)
    blocks = [
        _Block(0, "lines", [f"### {prose(report.conclusion)}"]),
        _Block(3, "findings", [f"- {prose(line)}" for line in report.findings[:100]]),
        _Block(
            1,
            "notes",
            [
                f"- {prose(x)}"
                for x in filter(
                    None, [report.answers, report.coverage, report.precision, *report.gaps]
                )
            ],
        ),
        _Block(
            1,
            "notes",
            [f"- The environment differs in {text(line)}" for line in report.differences],
        ),
        _Block(1, "notes", [f"- Warning: {prose(line)}" for line in report.warnings[:30]]),
    ]
    history = report.history()
    opening = "**Open regressions**, which have been neither repaired nor accepted:\n\n"
    blocks.append(_Block(2, "open regressions", _listed(history.open_lines), opening))
    for table in report.rankings:
        lines = [_line([code(row[0]), *map(text, row[1:])]) for row in table.rows]
        opening = f"{code(table.title)}\n\n{_heading(table.columns)}"
        blocks.append(_Block(2, "ranked rows", lines, opening))
    for each in report.profiles:
        told = f"{code(each.name)}: {each.summary} {text(each.breakdown.note)}".strip()
        blocks.append(_Block(2, "profiles", [told]))
        for table in each.tables:
            last = code if table.ends_in_text else text
            lines = [_line([code(r[0]), *r[1:-1], r[-1] and last(r[-1])]) for r in table.rows]
            close = f"\n\n{table.note}" if table.note else ""
            blocks.append(_Block(4, "rows of profiles", lines, _heading(table.columns), close))
    for section in () if ranked else report.sections:
        device = f"**{text(section.device)}**: " if section.device else ""
        blocks += [
            _Block(1, "headlines", [device + section.headline]),
            _Block(
                1,
                "notes",
                [f"- {prose(cause)}" for cause in [*section.causes[:20], *section.advice]],
            ),
            _Block(2, "changed rows", _rows(section.changed), _heading(report.columns)),
        ]
        commands = [f"- {code(row.command, LIMIT)}" for row in section.changed if row.command]
        blocks.append(_folded(4, "commands", "Reproduce", commands))
        if saved := [row.statement for row in section.changed if row.statement][:1]:
            lines = [f"    {printable(line)}" for line in saved[0].splitlines()]
            blocks.append(
                _folded(
                    4, "lines", "Save a call as a statement", ["\n".join(lines)], f"{SAVING}\n\n"
                )
            )
        rest, title = _rows(section.rest), f"{len(section.rest)} other rows"
        if report.previous is None:
            blocks.append(_Block(5, "other rows", rest, _heading(report.columns)))
        else:
            blocks.append(_folded(5, "other rows", title, rest, _heading(report.columns)))
    blocks.append(_folded(5, "steps", "Steps in the history", _listed(history.step_lines)))
    blocks.append(_Block(0, "lines", [" ".join(_side(title, s) for title, s in sides if s)]))
    blocks.append(_Block(0, "lines", [report.method]))
    for table in report.tables:
        lines = [_line([code(row[0]), *map(text, row[1:])]) for row in table.rows]
        opening = f"{table.note}\n\n".lstrip() + _heading(table.columns)
        blocks.append(_folded(6, "rows across backends", table.title, lines, opening))
    dropped = len(report.findings[100:]) + len(report.warnings[30:])
    more = [f"{dropped} more findings and warnings are in the HTML report."] if dropped else []
    return [*blocks, _Block(0, "lines", more)]


def _listed(lines: Sequence[str]) -> list[str]:
    """Each holds a commit's subject and a case's name, so it is set as code."""
    return [f"- {code(line)}" for line in lines]


def _side(title: str, side: Side) -> str:
    subject = f" ({code(side.subject)})" if side.subject else ""
    return f"{title}: {code(side.label)}{subject}."


def _rows(rows: Sequence[Row]) -> list[str]:
    """A heading goes with the first of its rows, so that both are kept or left out."""
    lines = []
    for before, row in zip([None, *rows], rows, strict=False):
        heading = _line([f"**{code(row.group, _LONGEST_NAME)}**", *[""] * (len(row.cells) - 1)])
        is_first = row.group and not (before and before.group == row.group)
        lines.append(f"{heading}\n{_row(row)}" if is_first else _row(row))
    return lines


def _row(row: Row) -> str:
    _, *figures, verdict = row.cells
    verdict = f"**{verdict}**" if row.tone in ("slower", "faster", "failed") else verdict
    why = "".join(f"<br>&emsp;{code(line)}" for line in row.why)
    return _line(
        [
            ("&emsp;" if row.group else "") + code(row.label, _LONGEST_NAME) + why,
            *map(text, figures),
            verdict + (f": {text(row.note)}" if row.note else ""),
        ]
    )


def _heading(columns: Sequence[str]) -> str:
    rules = [
        ":--",
        *["--:"] * (len(columns) - 2),
        ":--" if columns[-1] in ("Verdict", "Place", "Source", "Mostly at") else "--:",
    ]
    return f"{_line([text(column) for column in columns])}\n{_line(rules)}\n"


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _folded(
    priority: int, what: str, title: str, lines: Sequence[str], opening: str = ""
) -> _Block:
    title = re.sub(r"[^\w .,:]", "?", title)[:_LONGEST]  # markdown's escapes do not work here
    return _Block(
        priority, what, lines, f"<details><summary>{title}</summary>\n\n{opening}", "\n\n</details>"
    )


def _length(value: str) -> int:
    """In bytes, which no way of counting characters exceeds."""
    return len(value.encode(errors="replace"))
