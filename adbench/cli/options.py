"""Options that several commands share."""

import re
import shlex
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from adbench import config
from adbench.model.passes import PASSES
from adbench.report.render import FORMATS

if TYPE_CHECKING:
    from adbench.model.specs import Existing
    from adbench.versions.pins import Pin

Command = Callable[..., Any]


class Parsed(click.ParamType[Any]):
    """A type made of a function that raises ValueError."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(f"it {error}", param, ctx)


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ValueError(f"must be I/N with I from 1 to N, such as 1/4, not {text!r}")
    return int(found[1]), int(found[2])


def _threads(text: str) -> list[int]:
    from adbench.engine.resources import usable

    most = usable()
    words = [str(most) if word == "all" else word for word in _words(text)]
    if not all(re.fullmatch("[0-9]{1,6}", word) and 1 <= int(word) <= most for word in words):
        raise ValueError(f"must list `all` or numbers up to the {most} usable here, not {text!r}")
    return list(map(int, words))


def _options(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise ValueError(f"must close its quotes: {text}") from None


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty")
    return text


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def _some_of(known: Callable[[], Any]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if not set(_words(text)) <= set(known()):
            raise ValueError(f"must list some of {', '.join(known())}, not {text!r}")
        return _words(text)

    return parse


def _backends() -> Any:
    from adbench.backends import BACKENDS

    return BACKENDS


def _backend(text: str) -> str:
    if text not in _backends():
        raise ValueError(f"must be one of {', '.join(_backends())}, not {text!r}")
    return text


def _listed(flag: str, name: str, parse: Callable[[str], Any], text: str) -> Command:
    """Takes commas, and may be repeated."""

    def merge(context: Any, parameter: Any, lists: Any) -> list[Any]:
        return list(dict.fromkeys(value for values in lists for value in values))

    return click.option(
        flag, name, type=Parsed("list", parse), multiple=True, callback=merge, help=text
    )


def _with(command: Command, *options: Command) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


config_file = click.option(
    "--config",
    "path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The asv.conf.json to use. By default, the nearest.",
)
threshold = click.option(
    "--threshold",
    type=Parsed("share", config.fraction),
    help="The smallest change that matters, as 5% or 0.05.",
)
budget = click.option(
    "--budget",
    type=Parsed("time", config.duration),
    help="Stop measuring after so long, as 90s or 10m.",
)
jobs = click.option(
    "--jobs",
    "-j",
    type=click.IntRange(1),
    help="Cases to work on at once, each on its own core. By default, one for each free core.",
)
resume = click.option("--resume", is_flag=True, help="Carry on from an interrupted run.")
cold = click.option(
    "--cold", is_flag=True, help="Also time the first result, with empty compile caches."
)
against = click.option(
    "--against",
    type=Parsed("backend", _backend),
    help="The baseline's backend. By default, torch.eager.",
)
explain = click.option(
    "--explain/--no-explain",
    default=None,
    help="Profile every row, or none. By default, those that are slower or faster.",
)
gate = click.option(
    "--gate",
    is_flag=True,
    help="Exit 1 on a confirmed regression or a changed answer, and 4 if a case was not compared.",
)
benchmarks_from = click.option(
    "--benchmarks-from",
    metavar="REV",
    help="Take the suites and benchmarks from this revision, or from . for the working tree.",
)
no_pins = click.option(
    "--no-pins", is_flag=True, help="Install nothing, even where the versions pin other releases."
)
rule_out = click.option(
    "--rule-out",
    type=Parsed("share", config.fraction),
    help="Gate, and exit 4 too unless a slowdown of this size is excluded in every row.",
)
_EXISTING = [
    click.option(
        "--stmt",
        "statements",
        type=Parsed("code", config.python),
        multiple=True,
        help="A Python statement to time, as with timeit. May be repeated.",
    ),
    click.option(
        "--setup", multiple=True, metavar="CODE", help="Python to run before each --stmt, untimed."
    ),
    click.option(
        "--command",
        "commands",
        type=Parsed("command", _filled),
        multiple=True,
        help="A shell command to time, in each version's copy. May be repeated.",
    ),
    click.option(
        "--tests",
        multiple=True,
        metavar="PATH",
        help="Time the changed functions with the arguments that these unit tests give them.",
    ),
    click.option(
        "--pytest",
        multiple=True,
        metavar="PATH",
        help="A pytest-benchmark path or node id, in place of the suites. May be repeated.",
    ),
    click.option(
        "--pytest-args",
        type=Parsed("options", _options),
        multiple=True,
        help="Options for pytest, in quotes.",
    ),
    click.option("--asv", is_flag=True, help="Add the plain asv benchmarks of asv.conf.json."),
    click.option("--no-build", is_flag=True, help="Import each side from its checkout, unbuilt."),
    click.option("--statements", "saved", is_flag=True, help="Add the statements of the settings."),
    click.option(
        "--estimate-gpu",
        is_flag=True,
        help="Estimate the peak GPU memory of torch cases at full size, and time nothing.",
    ),
]


def pins(side: str) -> Command:
    return click.option(
        f"--{side}-with",
        type=Parsed("NAME==RELEASE", _pin),
        multiple=True,
        help=f"Run the {side} on this release of a package. May be repeated.",
    )


def _pin(text: str) -> "Pin":
    from packaging.utils import canonicalize_name
    from packaging.version import Version

    from adbench.versions.pins import Pin

    name, _, release = text.replace(" ", "").partition("==")
    try:
        Version(release)
        return Pin(canonicalize_name(name, validate=True), release)
    except ValueError:
        raise ValueError(f"must name one release, such as jax==0.4.31, not {text!r}") from None


def _existing(values: dict[str, Any]) -> "Existing":
    """Takes its options out of the values."""
    from adbench.model.redaction import note_secrets
    from adbench.model.specs import Existing

    lists = ("pytest", "tests", "statements", "commands")
    found = Existing(
        **{key: tuple(dict.fromkeys(values.pop(key, ()))) for key in lists},  # type: ignore[arg-type]
        setup=values.pop("setup", ()),
        pytest_args=tuple(word for each in values.pop("pytest_args", ()) for word in each),
        asv=values.pop("asv", False),
        device=values["kinds"][0] if len(values["kinds"]) == 1 else "",
    )
    note_secrets(found.typed)
    if found.setup and not found.statements:
        raise click.UsageError("--setup needs --stmt")
    if found.tests and found.sources != ["tests"]:
        raise click.UsageError("--tests takes no other source of cases: run the others apart")
    try:
        config.python("\n".join(found.setup) if "".join(found.setup).strip() else "pass")
    except ValueError as error:
        raise click.UsageError(f"--setup {error}") from None
    return found


def selecting(shards: bool = True, existing: bool = False) -> Callable[[Command], Command]:
    """Adds the options that choose cases, and passes `settings` and `selection` in their place."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def collect(path: Path | None, **values: Any) -> Any:
            from adbench.commands import detection
            from adbench.engine.selection import Selection

            others = _existing(values)
            if values.get("estimate_gpu"):  # which needs no GPU, and must not use one
                others = replace(others, device="")
            settings = detection.settings(path, others, is_needed=not existing)
            if values.pop("saved", False):
                others = detection.with_statements(settings, others)
            if existing and not others.sources and not values.get("benchmarks_from"):
                others = detection.source(settings, others)
            if others.pytest_args and not (others.pytest or others.tests):
                raise click.UsageError("--pytest-args needs --pytest PATH or --tests PATH")
            settings = detection.with_default_threshold(settings, others)
            keys = (
                "patterns",
                "matrix",
                "kinds",
                "threads",
                "backends",
                "dtypes",
                "passes",
                "shard",
            )
            selection = Selection(
                **{key: values.pop(key) for key in keys if key in values},
                existing=others,
                builds=not values.pop("no_build", False),
                estimates=values.pop("estimate_gpu", False),
            )
            settings = replace(settings, estimates=selection.estimates)
            if not selection.builds:
                settings = replace(settings, build_command=None, install_command=None)
            return command(settings=settings, selection=selection, **values)

        shard = click.option(
            "--shard",
            type=Parsed("I/N", _shard),
            default="1/1",
            help="This host's share of the cases.",
        )
        return _with(
            collect,
            click.option(
                "-k",
                "patterns",
                multiple=True,
                metavar="PATTERN",
                help="Cases whose name contains this; * matches anything. May be repeated.",
            ),
            click.option(
                "--matrix",
                type=click.Choice(["smoke", "core", "full"]),
                default="core",
                envvar="ADBENCH_MATRIX",
                help="The set that -k selects from. By default, core.",
            ),
            _listed(
                "--device",
                "kinds",
                _some_of(lambda: ("cpu", "cuda")),
                "cpu, cuda or both. By default, those present.",
            ),
            _listed("--threads", "threads", _threads, "CPU cores to a case, as 1,2,all."),
            _listed(
                "--backend", "backends", _some_of(_backends), "Backends, in place of the core ones."
            ),
            _listed(
                "--dtype",
                "dtypes",
                _some_of(lambda: ("fp32", "bf16", "amp", "fp64", "tf32")),
                "fp32, bf16, amp, fp64 or, on CUDA, tf32.",
            ),
            _listed("--pass", "passes", _some_of(lambda: PASSES), f"Some of {', '.join(PASSES)}."),
            *(_EXISTING if existing else []),
            *([shard] if shards else []),
            config_file,
        )

    return decorate


def reporting(command: Command) -> Command:
    """Adds the options that shape a report, and passes `output` in their place."""

    @wraps(command)
    def collect(form: str | None, out: Path | None, layout: str, **values: Any) -> Any:
        from adbench.commands.output import Output

        limit = values.pop("rule_out", None)
        gates = values.pop("gate", False) or bool(limit)
        return command(output=Output(form, out, layout, gates, limit), **values)

    return _with(
        collect,
        click.option(
            "--format",
            "form",
            type=click.Choice(list(FORMATS)),
            help="What goes to standard output.",
        ),
        click.option(
            "--out",
            type=click.Path(file_okay=False, path_type=Path),
            help="The folder for the report files. By default, reports/.",
        ),
        click.option(
            "--layout",
            type=click.Choice(["ratio", "ops"]),
            default="ratio",
            help="The table's columns.",
        ),
    )
