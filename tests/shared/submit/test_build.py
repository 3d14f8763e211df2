import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.shared.classad import ClassAd, parse
from kuntur.shared.config import config_from_text
from kuntur.shared.submit import Description, SubmitError, SubmitOptions, build
from kuntur.shared.submit.keys import BY_NAME

CONFIG = config_from_text()


def jobs(description, config=CONFIG, **options):
    if isinstance(description, str):
        description = Description(f"executable = /bin/sh\n{description}", "job.sub")
    options = SubmitOptions(**{"warn": [].append, **options})
    clusters = build(description, config, itertools.count(1).__next__, options)
    ads = [{**cluster.ad, **job} for cluster in clusters for job in cluster.jobs]
    return [{name: text for name, text in ad.items() if text != "undefined"} for ad in ads]


def column(ads, name):
    return [ClassAd(ad).evaluate(name) for ad in ads]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("2", ["0", "1"]),
        ("a in [1:] (x, y z)", ["0y", "1z"]),
        ("a, b from (\np , q r\n# no\ns\n)", ["0pq r", "1s"]),
        ("a from rows", ["0x", "1# y"]),
        ("a matching files r*", ["0rows"]),
    ],
)
def test_queue_forms(tmp_path, statement, expected):
    (tmp_path / "rows").write_bytes(b"\xef\xbb\xbfx\r\n\r\n# y\r\n")
    ads = jobs(f"args = $(Process)$(a)$(b)\nqueue {statement}", directory=str(tmp_path))
    assert column(ads, "Args") == expected


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("request_memory = -1", "not negative"),
        ("input = absent", "absent"),
        ("output = /bin/sh/out", "Not a directory"),
        ("log = /bin/sh/new/log", "Not a directory"),
        ("log = .", "Is a directory"),
        ("cron_minute = 60", "from 0 to 59"),
        ("retry_request_memory_max = 4GB", "need each other"),
        ("request_disk = auto", "only request_memory"),
        ("auto_memory_max = 0\nrequest_memory = auto", "above zero"),
        ("request_memory = auto\nuniverse = parallel\nmachine_count = 2", "parallel universe"),
        ("canary = 101", "up to 100"),
        ("canary = some", "true or false"),
        ("output_directory = /bin/sh/results", "Not a directory"),
        ("output_directory = s3://bucket/results", "output_destination for a URL"),
        ("output_directory = results\nshould_transfer_files = NO", "contradicts"),
        ("output = l\noutput_directory = logs\nlog = logs/l", "would overwrite the event log"),
        ("requirements = A >", "not a valid expression"),
        ("should_transfer_files = NO\nuniverse = standard", "must transfer"),
        ("universe = grid", "grid universe is not available"),
        ("output_destination = results", "expected a URL"),
        ("queue 1000000000", "MAX_JOBS_PER_SUBMISSION"),
    ],
)
def test_a_mistake_names_its_line(tmp_path, line, problem):
    with pytest.raises(SubmitError, match=f"job.sub, line 2: .*{problem}"):
        jobs(f"{line}\nqueue", directory=str(tmp_path))


def test_checks_touch_no_file(tmp_path):
    (tmp_path / "out").write_text("kept")
    jobs("output = out\nerror = err\nlog = log\nqueue", directory=str(tmp_path))
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "kept")]


def test_a_misspelt_key_draws_the_likely_one():
    warnings = []
    jobs("request_memroy = 5\nqueue", warn=warnings.append)
    assert [warning.rpartition(". ")[2] for warning in warnings] == ["Did you mean request_memory?"]


def test_a_mapping_with_item_data():
    description = Description.from_mapping({"executable": "/bin/sh", "+N": "$(n:0)"})
    assert column(jobs(description._replace(items=[{"n": 4}, {}])), "N") == [4, 0]


def test_site_attributes_yield_to_the_description():
    config = config_from_text("A = 1\nB = 2\nSUBMIT_ATTRS = A B")
    ads = jobs("+B = 3\nqueue", config)
    assert column(ads, "A") + column(ads, "B") == [1, 3]


@pytest.mark.slow
@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.sampled_from(["request_cpus", "hold", "+X", "max_retries", "log", "request_foo"])),
    st.lists(st.sampled_from(["0", "1", "2", ""]), min_size=1, max_size=5),
)
def test_a_sweep_equals_its_jobs_made_singly(keys, values):
    description = Description("executable = /bin/sh\n" + "".join(f"{k} = $(v)\n" for k in keys))
    singly = [jobs(description._replace(items=[{"v": v}]), dry_run=True)[0] for v in values]
    assert jobs(description._replace(items=[{"v": v} for v in values]), dry_run=True) == singly


PIECES = st.sampled_from(
    [
        *"\"'\\()[]:,;=$%#!1-. \n²é",
        "$(",
        "$INT(",
        "$CHOICE(",
        "$SUBSTR(",
        "a",
        "in ",
        "1e999",
        "if ",
    ]
)
STARTS = st.sampled_from([*(f"{name} = " for name in BY_NAME), *["queue ", "+A = ", "if "] * 20])


@pytest.mark.slow
@settings(derandomize=True, max_examples=400, deadline=None)
@given(STARTS, st.lists(PIECES, max_size=10))
def test_any_text_gives_valid_jobs_or_a_submit_error(start, pieces):
    try:
        ads = jobs(start + "".join(pieces), dry_run=True, max_jobs=20)
    except SubmitError:
        return
    assert all(parse(text) for ad in ads for text in ad.values())


@pytest.mark.parametrize("row", ["New York,1", '"a","1"', "a,1,"])
def test_a_row_that_is_not_read_as_csv_draws_a_warning(row):
    warnings = []
    jobs(f"env = A=$(a)$(b)\nqueue a, b from (\n{row}\n)", warn=warnings.append)
    assert [f"`{row}` gives" in warning for warning in warnings] == [True]


@pytest.mark.parametrize(
    ("lines", "name", "value"),
    [
        ("retry_request_memory = 2GB, 3000", "RetryRequestMemory", [2048, 3000]),
        (
            "retry_request_memory_increase = 1G\nretry_request_memory_max = 4G",
            "NextRequestMemory",
            128 + 1024,
        ),
        ("request_memory = AUTO", "RequestMemory", 512),
        ("request_memory = auto\nretry_request_memory_max = 300", "RequestMemory", 300),
        ("request_memory = auto\nauto_memory_start = 1G", "NextRequestMemory", 2048),
        ("canary = True", "CanaryJobs", 3),
        ("max_transfer_input_mb = -1", "MaxTransferInputMB", -1),
        ("notify_user = <ann@example.org>", "NotifyUser", "ann@example.org"),
    ],
)
def test_a_key_gives_its_attribute(lines, name, value):
    assert column(jobs(f"{lines}\nqueue"), name) == [value]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("Name,Rate\nx,1\ny,2", "if it is headings, write `from [1:]`"),
        ("Report\nx,1\ny,2", "if it is a title, write `from [1:]`"),
        ("x,1\ny,2\nTotal,3", "if it is a total, write `from [:-1]`"),
        ("x,\ny,2\nz", None),
    ],
)
def test_a_row_that_may_be_no_item_makes_a_job_and_a_warning(tmp_path, text, advice):
    (tmp_path / "rows").write_text(text)
    warnings = []
    description = "args = $(name)$(rate)\nqueue name, rate from rows"
    assert len(jobs(description, directory=str(tmp_path), warn=warnings.append)) == 3
    assert [advice in warning for warning in warnings] == [True] * bool(advice)
