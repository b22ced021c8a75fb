"""Has `asv run` keep what it would drop: raw samples, reasons, library versions, other figures."""

import json
import math
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log
from asv.results import Results

from adbench.asv_bridge import handover
from adbench.model.errors import UserError
from adbench.model.results import Figure, Run
from adbench.results.formats.asv import case_name
from adbench.results.store import Store


def cases_of(benchmark: dict[str, Any]) -> list[str]:
    """The names of a suite's cases, in asv's order. A plain asv benchmark has none."""
    params = benchmark["params"]
    names = [case_name(name) or "" for name in params[0]] if len(params) == 1 else []
    return names if all(names) else []


class RecordingResults(Results):
    declared: frozenset[str] = frozenset()
    not_installed: dict[str, str] = {}

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._figures: dict[str, Figure] = {}

    def add_result(self, benchmark: dict[str, Any], result: Any, **options: Any) -> None:
        key, params = benchmark["name"], benchmark["params"]
        if not (cases := cases_of(benchmark)):
            super().add_result(benchmark, result, **options)
            return
        if (selected := options.get("selected_idx")) is not None:
            # asv fills in unselected cases from the stored file, and prints one that the file
            # lacks as failed. Such a case takes this run's "n/a" instead.
            stored = self.get_result_params(key) if key in self.get_all_result_keys() else []
            absent = [i for i, name in enumerate(params[0]) if not stored or name not in stored[0]]
            options["selected_idx"] = {*selected, *absent}
        super().add_result(benchmark, result, **options | {"record_samples": True})
        posted = handover.collect()
        values, samples = self.get_result_value(key, params), self.get_result_samples(key, params)
        for index in range(len(cases)) if selected is None else selected:
            name, value = cases[index], values[index]
            figure = posted.get(name) or Figure(reason="asv could not run the case")
            if value is None or math.isnan(value):
                figure = replace(
                    figure, value=None, status="failed" if value is None else "skipped"
                )
                log.warning(f"{name} {figure.status}: {figure.reason}")
            elif figure.comparison:  # its value shows the paired ratio, as a median would not
                figure = replace(figure, samples=tuple(samples[index]))
            else:
                own = tuple(samples[index])
                figure = replace(figure, value=value, samples=own, quick=len(own) == 1)
            self._figures[name] = replace(figure, benchmark=key, version=benchmark["version"])

    def save(self, result_dir: str) -> None:
        if not self._figures:
            super().save(result_dir)
            return
        with tempfile.TemporaryDirectory() as draft:
            super().save(draft)
            document = json.loads(Path(draft, self._filename).read_bytes())
        run = Run(
            commit=self.commit_hash,
            date=self.date,
            machine={key: value for key, value in self.params.items() if key != "python"},
            environment=Path(self._filename).stem.partition("-")[2],
            figures=self._figures,
            declared=self.declared,
            not_installed=self.not_installed,
        )
        try:
            Store(Path(result_dir)).save_run(run, document)
        except UserError as error:
            raise util.UserError(str(error)) from None
