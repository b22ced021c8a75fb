import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adbench.model import names
from adbench.model.errors import UserError
from adbench.results.formats.asv import case_name

NAMES = [
    "Dense(2 => 2)/cpu/forward/torch.eager/(128, 2)",
    "Dense(2 => 2)/cpu/forward/torch.eager/(128, 2) bf16",
    "safetanh[cpp]/cpu/reverse/jax.jit/(8,)",
]
part = st.text(min_size=1, max_size=20).filter(lambda text: "/" not in text)
seeded = settings(derandomize=True, database=None, deadline=None)


@pytest.mark.parametrize(
    ("patterns", "selected"),
    [
        ([], [0, 1, 2]),
        (["DENSE(2"], [0, 1]),
        (["[cpp]"], [2]),
        (["dense*bf16"], [1]),
        ([NAMES[0]], [0]),
        (["jax", "bf16"], [1, 2]),
    ],
)
def test_patterns_select(patterns, selected):
    assert names.select(patterns, NAMES) == [NAMES[index] for index in selected]


@pytest.mark.parametrize("pattern", ["safetahn", "safetan?", "safe.anh"])
def test_a_pattern_that_selects_nothing_shows_the_nearest_names(pattern):
    with pytest.raises(UserError, match=r"nearest names are: safetanh\[cpp\]"):
        names.select([pattern], NAMES)


@seeded
@given(part, part, st.sampled_from(["forward", "reverse"]), part, part)
def test_any_name_survives_parsing_and_asv(model, device, pass_, backend, shape):
    name = names.Name(model, device, pass_, backend, shape)
    assert names.parse(str(name)) == name
    assert case_name(repr(str(name))) == str(name)


@seeded
@given(st.text())
def test_any_text_parses_to_itself_or_to_nothing(text):
    assert str(names.parse(text) or text) == text
    assert names.matches(text.replace("*", ""), text) or "*" in text
