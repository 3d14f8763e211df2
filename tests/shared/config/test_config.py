import os
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.shared.config import config_from_text, load_config, pool_home
from kuntur.shared.config import setting as kinds
from kuntur.shared.config.setting import Setting
from kuntur.shared.config.settings import pool
from kuntur.shared.errors import KunturError

SIZE = Setting("SIZE", kinds.integer, "$(BASE:4) * 2")


def value(kind, text):
    return config_from_text(f"X = {text}")[Setting("X", kind, "")]


def write(folder, **files):
    for name, text in files.items():
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (kinds.integer, "-3", -3),
        (kinds.integer, "2*1024", 2048),
        (kinds.integer, "MIN({7, 2 * $(MINUTE)}) * 0.5", 3),
        (kinds.real, "1e3", 1000.0),
        (kinds.boolean, "YES", True),
        (kinds.boolean, "0", False),
        (kinds.boolean, "2 > 1 && !false", True),
        (kinds.words, "a, b c,,d", ["a", "b", "c", "d"]),
        (kinds.expression, "Memory > 5", "Memory > 5"),
        (kinds.optional(kinds.integer), "", None),
        (kinds.one_of("Never", "Always"), "ALWAYS", "Always"),
        (kinds.at_least(1, kinds.integer), "1", 1),
    ],
)
def test_values_of_each_kind(kind, text, expected):
    assert value(kind, text) == expected


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        (kinds.integer, "four", "expected a whole number"),
        (kinds.integer, "4 # cores", "a comment needs a line of its own"),
        (kinds.real, 'real("inf")', "expected a number"),
        (kinds.boolean, "maybe", "expected true or false"),
        (kinds.expression, "1 +", "expected a ClassAd expression"),
        (kinds.regex, "(", "expected a regular expression"),
        (kinds.one_of("a", "b"), "c", "expected one of a, b"),
        (kinds.at_least(1, kinds.integer), "0", "expected at least 1"),
    ],
)
def test_an_invalid_value_is_placed(kind, text, message):
    with pytest.raises(KunturError, match=f"^<text>, line 1: X is .*{message}"):
        value(kind, text)


def test_defaults_expand_and_an_empty_value_restores_them():
    assert config_from_text()[SIZE] == 8
    assert config_from_text("base = 5\nSIZE = 1\nSIZE =")[SIZE] == 10
    assert config_from_text("LOCAL_DIR = /pool")[pool.LOG] == Path("/pool/log")
    assert config_from_text("LOG = $(LOG)/x\nLOCAL_DIR = /p")[pool.LOG] == Path("/p/log/x")


def test_detected_facts():
    config = config_from_text("FULL_HOSTNAME = a.example.org", environ={"KUNTUR_HOME": "/a$(b)"})
    assert (config[pool.HOSTNAME], config[pool.UID_DOMAIN]) == ("a", "a.example.org")
    assert config[pool.RUN] == Path("/a$(b)/run")
    assert 1 <= config[pool.DETECTED_CPUS] <= len(os.sched_getaffinity(0))
    assert str(config.source("opsys")) == "<Detected>"


def test_pool_home():
    assert pool_home({"KUNTUR_HOME": "rel"}) == Path.cwd() / "rel"
    assert pool_home({"XDG_STATE_HOME": "/state"}) == Path("/state/kuntur")
    assert pool_home({"XDG_STATE_HOME": "rel"}) == Path.home() / ".local/state/kuntur"


def test_a_subsystem_sees_its_own_definitions():
    text = "A = plain\nschedd.A = $(A) more\nB = <$(A)>\nA = $(A)er"
    assert config_from_text(text, subsystem="SCHEDD").lookup("B") == "<plainer more>"
    assert config_from_text(text).lookup("B") == "<plainer>"
    assert config_from_text(text, subsystem="SCHEDD").source("a").line == 2


def test_families():
    text = "shelf_1 = 3\nSHELF_2 =\nSHELF_X = 1\nSTARTD.SHELF_10 = 2+2\nSCHEDD.SHELF_4 = 1"
    config = config_from_text(text, subsystem="STARTD")
    shelf = Setting("SHELF_<N>", kinds.integer, "9")
    assert config.members(shelf) == {"1": 3, "10": 4}
    assert config[shelf.member(7)] == 9


def test_check_finds_a_bad_value_for_any_subsystem():
    config_from_text().check()
    with pytest.raises(KunturError, match=r"line 2: STARTD\.DETECTED_CPUS is `many`"):
        config_from_text("\nSTARTD.DETECTED_CPUS = many").check()
    with pytest.raises(KunturError, match=r"line \d: a macro refers to itself"):
        config_from_text("LOG = $(RUN)\nRUN = $(LOG)").check()


def test_sources_are_read_in_order(tmp_path):
    home = tmp_path / "my pool"
    (home / "d").mkdir(parents=True)
    write(
        home,
        condor_config="O = root\nLOCAL_CONFIG_DIR = $(LOCAL_DIR)/d\nLOCAL_CONFIG_FILE = one",
        one="O = $(O) one\nLOCAL_CONFIG_FILE = one two",
        two="include : three",
        three="O = $(O) three",
    )
    write(home / "d", **{"20": "O = $(O) 20", "10": "O = $(O) 10", "10~": "O = backup"})
    config = load_config(environ={"KUNTUR_HOME": str(home), "_condor_o": "$(O) env"})
    assert config.lookup("O") == "root 10 20 one three env"
    assert [Path(file).name for file in config.files] == ["condor_config", "10", "20", "one", "two"]
    assert str(config.source("O")) == "<Environment>"


def test_which_file_comes_first(tmp_path):
    write(tmp_path, condor_config="A = home", other="A = other")
    home = {"KUNTUR_HOME": str(tmp_path)}
    assert load_config(environ=home | {"CONDOR_CONFIG": f"{tmp_path}/other"}).lookup("A") == "other"
    assert load_config(tmp_path / "other", environ=home).lookup("A") == "other"
    assert load_config(environ=home | {"CONDOR_CONFIG": "ONLY_ENV"}).lookup("A") is None
    with pytest.raises(KunturError, match="CONDOR_CONFIG names /no/such, which does not exist"):
        load_config(environ={"CONDOR_CONFIG": "/no/such"})


def test_a_local_file_is_required_unless_waived():
    text = "LOCAL_CONFIG_FILE = /no/such\n"
    with pytest.raises(KunturError, match="line 1: cannot read /no/such"):
        config_from_text(text)
    assert config_from_text(text + "REQUIRE_LOCAL_CONFIG_FILE = false").files == []


def test_a_local_file_may_be_a_command_named_in_the_environment():
    config = config_from_text(environ={"_CONDOR_LOCAL_CONFIG_FILE": "echo A = 1 |"})
    assert config.lookup("A") == "1"


def test_a_file_saved_on_windows(tmp_path):
    (tmp_path / "c").write_bytes(b"\xef\xbb\xbfsize = 1 + \\\r\n 2\r\n\r\n[site]\r\n")
    assert load_config(tmp_path / "c", environ={})[SIZE] == 3


def test_templates_take_arguments():
    config = config_from_text(
        "use feature : partitionableslot(2, cpus=2, memory=50%), StaticSlots\nNUM_CPUS = 3"
    )
    assert config.lookup("SLOT_TYPE_2") == "cpus=2, memory=50%"
    assert config.lookup("NUM_SLOTS_TYPE_1") == "3"
    assert config.lookup("SLOT_TYPE_1_PARTITIONABLE") == "false"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("use FEATURE : GANGLIA", "no template `use FEATURE : GANGLIA`; it has PartitionableSlot"),
        ("use COLOUR : Red", "`COLOUR` is not a category"),
        ("use ROLE", "expected `use CATEGORY : Name`"),
        ("NUM_CPUS 4", "expected `name = value`"),
    ],
)
def test_other_lines_are_refused(line, message):
    with pytest.raises(KunturError, match=f"line 1: .*{re.escape(message)}"):
        config_from_text(line)


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("UID_DOMIAN = a", "is not a Kuntur setting and has no effect; did you mean UID_DOMAIN?"),
        ("SCHEDD.SPOOLL = a", "did you mean SCHEDD.SPOOL?"),
        ("SHCEDD.LOG = a", "the prefixes are MASTER, SCHEDD"),
        ("SEC_DEFAULT_AUTHENTICATION = REQUIRED", "has no effect: Kuntur knows users"),
        ("NEGOTIATOR_CYCLE_DELAY = 1", "needs no such timer"),
        ("warning : mind $(MINUTE)", "mind 60"),
    ],
)
def test_a_line_without_effect_draws_a_warning(line, warning):
    (found,) = config_from_text(line).warnings
    assert found.startswith("<text>, line 1: ")
    assert warning in found


def test_names_that_are_put_to_use_draw_none():
    text = """
        RELEASE_DIR = /opt
        N = 1
        DIR_1 = x
        SPARE = y
        LOG = $(RELEASE_DIR:$(SPARE))/$(DIR_$(N))
        Fast = true
        if $(Fast)
          HasScanner = true
          SLOT2_HasScanner = false
          STARTD.STARTD_ATTRS = $(STARTD_ATTRS), hasscanner
        endif
        use POLICY : Always_Run_Jobs
    """
    assert config_from_text(text, environ={"_CONDOR_SCRATCH_DIR": "/x"}).warnings == []


WORDS = ["LOG", "TOOL.LOG", "RUN", "=", "$(", "$INT(", ")", ":", "(", "\n", " ", "use ", "FEATURE"]


@pytest.mark.slow
@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([*WORDS, "StaticSlots", "LOG = ", "1"]), max_size=14).map("".join))
def test_any_text_is_read_or_refused_with_its_line(text):
    try:
        config = config_from_text(text)
        config.check()
    except KunturError as error:
        assert re.match(r"<text>, line \d+: |the default|<Default>", str(error))
    else:
        assert all(warning.startswith("<text>, line") for warning in config.warnings)
        assert isinstance(config[pool.LOG], Path)
