"""Plain values that the driver, the workers and the reports share. Only the standard library is
imported here.

`passes`, `devices`, `metrics` and `answers` are also loaded with an older commit's backends, so
they import nothing else of adbench's.
"""
