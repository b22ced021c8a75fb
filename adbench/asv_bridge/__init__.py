"""Makes suites asv benchmarks. Listed under "plugins" as ".adbench.asv_bridge", it also lets
`asv run` work in the user's own environment."""


def setup() -> None:
    """asv calls this when it loads the plugin."""
    from adbench.asv_bridge.plugin import install

    install()
