"""A sweep's jobs, made by shortcuts, are those that the rules make one at a time."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.shared.config import config_from_text
from kuntur.shared.macros.masking import WORD_BREAK, mask
from kuntur.shared.submit import Description, SubmitError, SubmitOptions, build

CONFIG = config_from_text()
ODD = ["", "/dev/null", "a b", " a ", "a  b", "'", "'a b'", '"', '"a"', "\\", "%s", "é"]
ODD += ["$(y)", "$$(z)"]
VALUES = st.sampled_from(["1", "a.b", "c-d", *ODD, "http://x", "absent/x", ".", *map(mask, ODD)])
FORMS = st.sampled_from(
    ["$(x)", '"$(x)"', '"-n $(x) 5%"', "o.$(y)", "$(x:d)", "$(x)$(DOLLAR)", "$Fn(x)", "$(no)$(x)"]
)
FORMS |= st.just(WORD_BREAK.join(["", "-n", "$(x)", ""]))
KEYS = st.sampled_from(["arguments", "args", "output", "stdout", "error", "input", "shell"])


def jobs(text, items=None, **options):
    description = Description(f"executable = /bin/sh\ny = 7$(x)\n{text}", items=items)
    [cluster] = build(
        description, CONFIG, itertools.count(1).__next__, SubmitOptions(id, **options)
    )
    ads = [cluster.ad | job for job in cluster.jobs]
    return [{name: text for name, text in ad.items() if text != "undefined"} for ad in ads]


@pytest.mark.slow
@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.dictionaries(KEYS, FORMS, max_size=3), st.lists(VALUES, min_size=2, max_size=5))
def test_a_job_is_the_same_in_a_sweep_as_alone(lines, values):
    text = "".join(f"{key} = {form}\n" for key, form in lines.items())
    items = [{"x": value} for value in values]
    try:
        alone = [jobs(text, [item], dry_run=True)[0] for item in items]
    except SubmitError:
        with pytest.raises(SubmitError):
            jobs(text, items, dry_run=True)
    else:
        assert jobs(text, items, dry_run=True) == alone


def test_each_output_of_a_large_sweep_is_checked(tmp_path):
    (tmp_path / "out.2400").mkdir()
    assert len(jobs("output = out.$(Process)\nqueue 2400", directory=str(tmp_path))) == 2400
    with pytest.raises(SubmitError, match=r"out\.2400 for output: Is a directory"):
        jobs("output = out.$(Process)\nqueue 2500", directory=str(tmp_path))
