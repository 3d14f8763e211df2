from functools import partial

import pytest
from support.poolless import run

CONFIG = """\
SITE = north
GREETING = hello $(SITE) $(UNSET:campus)
SITE = $(SITE)-east
STARTD.SITE = west
DETECTED_MEMORY = 2*1024
"""


@pytest.fixture
def config_val(tmp_path):
    (tmp_path / "condor_config").write_text(CONFIG)
    return partial(run, tmp_path, "condor_config_val")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("GREETING site", "hello north-east campus\nnorth-east\n"),
        ("-startd GREETING", "hello west campus\n"),
        ("-raw GREETING", "hello $(SITE) $(UNSET:campus)\n"),
        ("-eval DETECTED_MEMORY SITE", "2048\nnorth-east\n"),
        ("-default LOG", "$(LOCAL_DIR)/log\n"),
        ("-macro <$(SITE)>", "<north-east>\n"),
        ("use ROLE:personal", "use ROLE:personal is\n\tCONDOR_HOST=$(FULL_HOSTNAME)\n"),
    ],
)
def test_values(config_val, arguments, expected):
    assert config_val(*arguments.split()) == (0, expected, "")


def test_an_undefined_name_fails_after_the_rest_are_shown(config_val):
    assert config_val("NOPE", "SITE", _CONDOR_SITE="south") == (1, "south\n", "Not defined: NOPE\n")


def test_verbose_gives_the_line(config_val, tmp_path):
    assert config_val("-v", "site")[1].splitlines()[:2] == [
        "SITE = north-east",
        f" # at: {tmp_path}/condor_config, line 3",
    ]


def test_dump_lists_matching_names_and_warns(config_val):
    _, out, err = config_val("-dump", "^(site|greet)")
    assert [line for line in out.splitlines() if line and line[0] != "#"] == [
        "GREETING = hello $(SITE) $(UNSET:campus)",
        "SITE = north-east",
    ]
    assert "line 2: GREETING is not a Kuntur setting" in err


def test_files_and_a_summary_that_is_itself_a_configuration(config_val, tmp_path):
    assert config_val("-config")[1] == f"Configuration source:\n\t{tmp_path}/condor_config\n"
    (tmp_path / "copy").write_text(config_val("-summary", _CONDOR_SITE="a\nb")[1])
    assert config_val("-root-config", "copy", "SITE")[1] == "a\nb\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("", "name a setting"), ("-dump (", "not a regular expression"), ("-set A=1", "-set")],
)
def test_refusals(config_val, arguments, message):
    status, _, err = config_val(*arguments.split())
    assert status == 1
    assert message in err
