"""The cases as a textbook asv suite."""

import cases


class Layers:
    params = list(cases.WORK)
    param_names = ["case"]

    def setup(self, name: str) -> None:
        self.call = cases.build(name)

    def time_layer(self, name: str) -> None:
        self.call()

    def teardown(self, name: str) -> None:
        cases.time_by_hand(name, self.call)
