"""Untracked data is copied only once a case wants it. Until then a checkout holds a link to where
the copy will be, so nothing that is written through the link can reach the user's file."""

import os
import shutil
import tempfile
from pathlib import Path

from adbench.model.specs import Tree


def fetch(tree: Tree, path: str) -> bool:
    """Makes the copy that belongs at this path, if there is one to make. True if there was."""
    if not (tree.data and Path(path).is_relative_to(tree.data)) or os.path.lexists(path):
        return False
    source = os.path.join(tree.origin, os.path.relpath(path, tree.data))
    if not os.path.isfile(source):
        return False
    with tempfile.TemporaryDirectory(dir=os.path.dirname(tree.data)) as folder:
        os.replace(shutil.copy2(source, folder), path)
    return True
