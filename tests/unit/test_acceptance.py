import pytest

from adbench.judge import acceptance
from adbench.system.git import Repo

ACCEPTING = "Do more\n\nBenchmark-accept: vgg"


@pytest.fixture
def accepted(project):
    start = project.commit()
    return lambda: acceptance.between(Repo(project.root), start, "HEAD", ["vgg"])


def slow_down(project, message=ACCEPTING):
    return project.write("lib.py", "slow").commit(message)


def squash(project):
    project.git("switch", "--quiet", "main")
    project.git("merge", "--quiet", "--squash", "topic")
    project.git("commit", "--quiet", "--no-edit")
    return project.git("rev-parse", "HEAD")


def test_an_acceptance_survives_a_squash_until_that_is_reverted(project, accepted):
    project.git("switch", "--quiet", "--create", "topic")
    slow_down(project)
    squashed = squash(project)
    assert accepted() == {"vgg": squashed}
    project.git("revert", "--no-edit", squashed)
    assert accepted() == {}


@pytest.mark.parametrize("flags", [(), ("--reference",)])
def test_a_reverted_change_accepts_nothing_until_it_is_applied_again(project, accepted, flags):
    commit = slow_down(project)
    project.git("revert", "--no-edit", *flags, "HEAD")
    assert accepted() == {}
    project.git("revert", "--no-edit", *flags, "HEAD")
    assert accepted() == {"vgg": commit}


def test_a_reverted_merge_accepts_nothing(project, accepted):
    project.git("switch", "--quiet", "--create", "topic")
    slow_down(project)
    project.git("switch", "--quiet", "main")
    project.git("merge", "--quiet", "--no-ff", "topic", "-m", "Merge")
    project.git("revert", "--no-edit", "-m1", "HEAD")
    assert accepted() == {}


def test_a_change_that_was_reverted_before_a_squash_accepts_nothing(project, accepted):
    project.git("switch", "--quiet", "--create", "topic")
    slow_down(project)
    project.git("revert", "--no-edit", "HEAD")
    slow_down(project, "Another change")
    squash(project)
    assert accepted() == {}


@pytest.mark.parametrize("body", ["Reverts owner/lib#1", f"This reverts commit {'a' * 40}."])
def test_a_revert_without_a_usable_hash_is_matched_by_its_subject(project, accepted, body):
    slow_down(project, ACCEPTING.replace("more", "more (#1)"))
    project.commit(f'Revert "Do more" (#2)\n\n{body}')
    assert accepted() == {}


def test_reverting_another_commit_of_the_same_subject_changes_nothing(project, accepted):
    commit = slow_down(project)
    project.write("other.py", "").commit("Do more")
    project.git("revert", "--no-edit", "HEAD")
    assert accepted() == {"vgg": commit}
