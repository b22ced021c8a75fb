"""The torch cases for torch.utils.benchmark. Prints their medians as JSON."""

import json

import cases
from torch.utils.benchmark import Timer

medians = {}
for name in cases.WORK:
    if "/torch." in name:
        call = cases.build(name)
        timer = Timer("call()", globals={"call": call})
        medians[name] = timer.blocked_autorange(min_run_time=1).median
        cases.time_by_hand(name, call)
print(json.dumps(medians))
