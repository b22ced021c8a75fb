"""The binary search that finds a commit, a release or a package."""

from collections.abc import Callable


def search(count: int, is_slow: Callable[[int], bool | None]) -> tuple[int, int]:
    """The last fast and first slow index, given that the first is fast and the last is slow.

    `is_slow` gives None for an index that cannot be measured.
    """
    fast, slow = 0, count - 1
    unusable: set[int] = set()
    while candidates := [index for index in range(fast + 1, slow) if index not in unusable]:
        distances = [abs(index - (fast + slow) / 2) for index in candidates]
        index = candidates[distances.index(min(distances))]
        verdict = is_slow(index)
        if verdict is None:
            unusable.add(index)
        else:
            fast, slow = (fast, index) if verdict else (index, slow)
    return fast, slow
