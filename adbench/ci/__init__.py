"""The steps of nightly and pull-request jobs: `adbench ci`."""
