"""Files that releases 0135c4e, a452df5, 579819e and 4683ed8 wrote open whole."""

import gzip
import json
import shutil
from dataclasses import replace

import fake
import pytest
from support import RELEASED, adbench, run_of

from adbench import judge
from adbench.engine import journal, resuming
from adbench.engine.assembly import assemble
from adbench.engine.rows import folded
from adbench.model.specs import Tree
from adbench.model.thresholds import Thresholds
from adbench.reach import cache as traces
from adbench.results import encoding, formats
from adbench.results.formats import comparison
from adbench.results.store import Store

SECOND, THIRD, FOURTH = (
    RELEASED.with_name(f"release-{name}") for name in ("a452df5", "579819e", "4683ed8")
)
(COMPARISON,) = RELEASED.glob("stored/comparisons/*")


@pytest.fixture(params=[RELEASED, SECOND, THIRD, FOURTH], ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def stored(release):
    return next(release.glob("stored/comparisons/*"))


def holds(found, written):
    """Whether everything that was written is there, among whatever has been added."""
    if isinstance(written, dict):
        return all(
            key in found and holds(found[key], value)
            for key, value in written.items()
            if key != "version"
        )
    return found == written


def test_a_comparison_loses_nothing_on_being_read(stored):
    again = comparison.dumps(formats.read(stored))
    assert holds(json.loads(again), json.loads(stored.read_text()))


def figures(row):
    """Rounded, since versions of Python add floats in different ways."""
    return {
        key: (*(m[side] and f"{m[side]:.12g}" for side in ("current", "previous")), m["verdict"])
        for key, m in row["metrics"].items()
    }


def test_a_comparison_gives_the_report_that_it_gave(release, stored):
    then = json.loads((release / "report.json").read_text())
    now = adbench("report", stored, "--format", "json").report
    assert now.keys() >= then.keys()
    for before, after in zip(then["rows"], now["rows"], strict=True):
        assert after.keys() >= before.keys()
        assert all(after[key] == before[key] for key in ("name", "answer", "pairs"))
        for key in ("current", "previous", "ratio"):
            # The ratio of a few ordinary processes is judged anew, as that of any pairs is.
            is_judged_anew = "in an ordinary process" in (after["reason"] or "")
            assert after[key] == pytest.approx(before[key], rel=0.05 if is_judged_anew else 1e-12)
        assert after["verdict"] == before["verdict"] or release == RELEASED
        assert figures(after) == figures(before)
    assert now["rows"][0]["verdict"] == then["rows"][0]["verdict"] == "slower"


def test_a_run_and_its_details_lose_nothing_when_another_figure_is_added(release, tmp_path):
    store = Store(shutil.copytree(release / "stored", tmp_path / "results"))
    for path in sorted(store.folder.glob("box/*-adbench-*.json")):
        written = json.loads(path.with_suffix(".details").read_text())
        run = store.run(path)
        store.save_run(replace(run, figures={}))
        assert holds(json.loads(path.with_suffix(".details").read_text()), written)
        assert (store.run(path), store.warnings) == (run, [])
        assert len(run.figures) == {RELEASED: 5, SECOND: 2, THIRD: 4, FOURTH: 4}[release]


def unworded(figure):
    return replace(figure, metrics={k: replace(m, reason="") for k, m in figure.metrics.items()})


def test_a_journal_of_version_2_gives_the_comparison_that_it_gave_and_repeats_nothing(tmp_path):
    then = formats.read(next(SECOND.glob("stored/comparisons/*")))
    saved, launcher = journal.Journal(journal.read(SECOND / "interrupted.journal")), fake.Launcher()
    row_specs = list(map(fake.row_spec, then.pairs))
    now = fake.measured(
        launcher, row_specs, tmp_path, journal=saved, cold_starts=1, explain="changed"
    )
    assert launcher.workers == []
    for ours, theirs in [(now.head, then.head), (now.base, then.base)]:
        assert list(map(unworded, ours.figures.values())) == list(
            map(unworded, theirs.figures.values())
        )
    assert [(c.verdict, c.ratio, c.why) for c in judge.comparison(now)] == [
        (c.verdict, c.ratio, c.why) for c in judge.comparison(then)
    ]


@pytest.mark.parametrize(
    ("saved", "stored"),
    [("interrupted.journal", "stored/comparisons/*"), ("pytest.journal", "pytest.comparison")],
)
def test_a_journal_of_version_3_gives_the_comparison_that_it_gave(saved, stored):
    then, records = formats.read(next(THIRD.glob(stored))), list(journal.read(THIRD / saved))
    now = assemble(then, folded(list(map(fake.row_spec, then.pairs)), records).values())
    assert len(records) == (THIRD / saved).read_text().count("\n")
    assert (now.answers, now.explanations) == (then.answers, then.explanations)
    assert now.pairs == {name: list(own) for name, own in then.pairs.items()}
    assert "differs" in [row.answer for row in judge.comparison(now)]
    assert [row.verdict for row in judge.comparison(now)] == [
        row.verdict for row in judge.comparison(then)
    ]


def test_a_journal_of_version_4_gives_the_comparison_that_it_gave_and_repeats_nothing(tmp_path):
    then = formats.read(next(FOURTH.glob("stored/comparisons/*")))
    records, launcher = list(journal.read(FOURTH / "interrupted.journal")), fake.Launcher()
    assert len(records) == (FOURTH / "interrupted.journal").read_text().count("\n")
    row_specs = [fake.row_spec(name, differs=True) for name in then.pairs]
    now = fake.measured(launcher, row_specs, tmp_path, journal=journal.Journal(records))
    assert (launcher.workers, now.explanations) == ([], then.explanations)
    assert now.pairs == {name: list(own) for name, own in then.pairs.items()}
    verdicts = [
        [(c.verdict, c.is_ordinary) for c in judge.comparison(each)] for each in (now, then)
    ]
    assert verdicts[0] == verdicts[1] and ("slower", True) in verdicts[0]


def test_a_comparison_from_unit_tests_keeps_its_tests_and_what_it_did_not_time():
    then = json.loads((FOURTH / "tests-report.json").read_text())
    result = adbench("report", FOURTH / "tests.comparison", "--gate", "--format", "json")
    keys = ("name", "verdict", "ratio", "answer", "from_test", "grown")
    rows = [[[row[key] for key in keys] for row in r["rows"]] for r in (result.report, then)]
    assert (rows[0], result.report["untimed"], result.status) == (rows[1], then["untimed"], 1)


def test_a_cached_trace_of_version_2_is_read():
    path = traces._path("key")
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(FOURTH / "trace.2.json.gz", path)
    (reach,) = traces.recall("key")
    assert encoding.plain(reach) == json.loads(gzip.decompress(path.read_bytes()))


@pytest.mark.parametrize(
    ("sentence", "status"),
    [
        ("no change reaches it", 0),
        ("only the base has this benchmark", 0),
        ("needs a GPU", 0),
        ("not measured before the run was stopped or its budget ran out", 4),
    ],
)
def test_a_stored_sentence_keeps_its_meaning_for_the_gate(tmp_path, sentence, status):
    document = json.loads((THIRD / "pytest.comparison").read_text()) | {"answers": {}}
    document["head"]["figures"]["other"] = {"status": "skipped", "reason": sentence}
    (path := tmp_path / "old.comparison").write_text(json.dumps(document))
    assert adbench("report", path, "--gate", "--format", "json").status == status


def test_a_journal_resumes_but_for_the_cases_whose_figures_would_move():
    path = RELEASED / "interrupted.journal"
    saved, lines = list(journal.read(path)), path.read_text().split("\n")[1:]
    assert [list(map(list, seen.pair)) for seen in saved] == [json.loads(x)["pair"] for x in lines]
    now = {"torch": "2.13.0", "jax": "0.10.2"}

    def backends(packages):
        kept = resuming.still_valid(saved, "digest", [packages] * 2, Tree())
        return {seen.name.split("/")[3] for seen in kept}

    assert backends(now) == {"torch.eager", "numpy"}
    assert backends(now | {"torch": "2.14.0"}) == {"numpy"}


@pytest.mark.parametrize(("scale", "comparable"), [(1, False), (1000, True)])
def test_only_short_jax_calls_lose_their_history(scale, comparable):
    old = formats.read(COMPARISON).head.figures
    old = {name: replace(f, value=f.value * scale) for name, f in old.items()}
    inline = {"dispatch": "inline"}
    new = {n: replace(f, context=f.context | inline) if "jax" in n else f for n, f in old.items()}
    for change in judge.runs(run_of("a", old), run_of("b", new), Thresholds()):
        assert (change.verdict != "incomparable") == (comparable or "jax" not in change.name)
