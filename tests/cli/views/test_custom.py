"""Unless a test says otherwise, the expected tables are what HTCondor 23.9 prints."""

import contextlib
import io
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.cli.catalog import load_command
from kuntur.cli.views import custom
from kuntur.cli.views.print_as import print_as_functions
from kuntur.shared.classad import ClassAd
from kuntur.shared.macros.source import MacroError

JOBS = """\
ClusterId = 7
ProcId = 0
Owner = "ann"
QDate = 1700000000
JobStatus = 2
JobPrio = 0
MemoryUsage = 12
ShadowBday = 1700000100
ServerTime = 1700000400
Cmd = "/bin/sleep"
Args = "60 x"
S = "liver"

ClusterId = 12345
ProcId = 17
Owner = "bartholomew_the_long_named"
QDate = 1704100000
JobStatus = 1
JobPrio = -5
ImageSize = 100
Cmd = "run.sh"
JobDescription = "my job"
"""
QUEUE = """\
# Like condor_q -nobatch.
SELECT NOTITLE
   ClusterId     AS '    ID'       NOSUFFIX WIDTH AUTO
   ProcId        AS ' '            NOPREFIX            PRINTF '.%-3d'
   Owner         AS OWNER                   WIDTH -14  PRINTAS OWNER
   QDate         AS "  SUBMITTED"           WIDTH 11   PRINTAS QDATE
   RemoteUserCpu AS '    RUN_TIME'          WIDTH 12   PRINTAS CPU_TIME
   JobStatus     AS ST                                 PRINTAS JOB_STATUS
   JobPrio       AS PRI
   ImageSize     AS SIZE                    WIDTH 6    PRINTAS MEMORY_USAGE
   Cmd           AS CMD                                PRINTAS JOB_DESCRIPTION
SUMMARY STANDARD
"""


@pytest.fixture(autouse=True)
def in_utc(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def save(name, content):
    with open(name, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)


def shown(text, *words, jobs=JOBS, command=("q", "-jobads")):
    save("columns", text)
    save("jobs", jobs)
    with contextlib.redirect_stdout(io.StringIO()) as out:
        line = [command[1], "jobs", "-pr", "columns", *words]
        load_command(command[0]).main(line, standalone_mode=False)
    return out.getvalue()


def cells(line, *words, jobs=JOBS):
    return shown(f"SELECT BARE\n{line}", *words, jobs=jobs).splitlines()


@pytest.mark.parametrize(
    "saved", [QUEUE, QUEUE.replace("\n", "\r\n").encode("utf-8-sig"), QUEUE.encode("utf-16")]
)
def test_a_table_of_jobs(saved):
    assert shown(saved).splitlines() == [
        "    ID     OWNER            SUBMITTED     RUN_TIME ST PRI SIZE   CMD       ",
        "7     .0   ann            11/14 22:13   0+00:05:00 R  0     12.0 sleep 60 x",
        "12345 .17  bartholomew_th  1/1  09:06   0+00:00:00 I  -5     0.1 (my job)  ",
        "",
        "Total for query: 2 jobs; 0 completed, 0 removed, 1 idle, 1 running, 0 held, 0 suspended ",
        "",
    ]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("S", ["liver    ", "undefined"]),
        ("S WIDTH 8", ["   liver", "undefine"]),
        ("S WIDTH -8 PRINTF %s", ["liver   ", "        "]),
        ("ProcId PRINTF %3d", ["     0", "    17"]),
        ("ProcId WIDTH -4 PRINTF %d", ["   0", "  17"]),
        ("ProcId AS P PRINTF '<%3d>'", ["<  0>", "< 17>"]),
        ("S PRINTF %s OR ??", ["liver", "[???]"]),
        ("S PRINTF %8s OR -", ["   liver", "-       "]),
        ("ClusterId WIDTH 3 TRUNCATE", ["  7", "123"]),
        ('Owner PRINTAS OWNER PRINTF "<%.3s>"', ["<ann>", "<bar>"]),
        ("No PRINTAS JOB_STATUS_RAW ALWAYS", ["Unk    "] * 2),
        # Here the manual is followed, from which 23.9 departs.
        ("S WIDTH 6 LEFT OR ?", ["liver ", "?     "]),
        ("S RIGHT", ["    liver", "undefined"]),
        ("S WIDTH -2 FIT", ["liver    ", "undefined"]),
        # And these are Kuntur's own.
        ("ClusterId WIDTH 3  # not cut", ["  7", "12345"]),
        ('strcat("a AS ", ProcId) AS X', ["a AS 0 ", "a AS 17"]),
    ],
)
def test_a_column(line, expected):
    assert cells(line) == expected


@pytest.mark.parametrize(
    ("function", "value", "expected"),
    [
        ("READABLE_BYTES", "1500000", "1.4 MB"),
        ("READABLE_KB", "1", "1024.0 B"),
        ("READABLE_MB", "1500000", "1.4 TB"),
        ("TIME", "1500000", "17+08:40:00"),
        ("LOAD_AVG", "1.5", "1.500"),
        ("JOB_UNIVERSE", "7", "Scheduler"),
        ("JOB_STATUS_RAW", "4", "Complet"),
        ("JOB_FACTORY_MODE", "0", "Norm"),
        ("MEMBER_COUNT", '"x, y,x"', "3"),
        ("STRINGS_FROM_LIST", '{"a","b","a"}', "a, b, a"),
        ("UNIQUE", '{"a","b","a",3}', "3, a, b"),
        ("CONDOR_VERSION", '"$CondorVersion: 23.9.6 2024-08-08 BuildID: 74 $"', "23.9.6.74"),
        ("CONDOR_PLATFORM", '"$CondorPlatform: X86_64-Debian_13 $"', "x86_64_Debian_13"),
        ("ACTIVITY_TIME", "1700000000", "0+00:06:40"),
        ("ELAPSED_TIME", "1700000000", "0+00:08:20"),
        ("DUE_DATE", "900", "11/14 22:36"),
        ("ACTIVITY_CODE", "Activity", "Cb"),
        ("BATCH_NAME", "Dummy", "NODE: A"),
        ("CPU_UTIL", "Dummy", "50.0"),
        ("STDU_MPBS", "Dummy", "3.89"),
        ("BUFFER_IO_MISC", "Dummy", "transfer=in"),
    ],
)
def test_a_function(function, value, expected):
    ad = (
        'State = "Claimed"\nActivity = "Busy"\nMyCurrentTime = 1700000400\nDAGNodeName = "A"\n'
        "LastHeardFrom = 1700000500\nRemoteUserCpu = 65\nCommittedTime = 130\n"
        "BytesSent = 51000000\nRemoteWallClockTime = 100\nTransferringInput = true\n"
    )
    assert [line.strip() for line in cells(f"{value} PRINTAS {function}", jobs=ad)] == [expected]


def test_separators_and_labels():
    marks = 'RECORDPREFIX [ RECORDSUFFIX "]\\n" FIELDPREFIX "<" FIELDSUFFIX ">"'
    columns = "ProcId AS P\nProcId AS Q NOPREFIX\nProcId AS R NOSUFFIX\nJobPrio AS S"
    assert shown(f"SELECT NOTITLE {marks}\n{columns}", "7") == "[P>Q><R<S]\n[0>0><0<0]\n"
    assert shown("SELECT BARE LABEL SEPARATOR ': '\nS\nProcId AS P", "7") == "S: liver P: 0\n"


def test_the_title_and_totals():
    assert shown("SELECT NOHEADER\nOwner", "7").startswith("\n\n-- File: jobs @")
    assert shown("SELECT BARE\nSUMMARY STANDARD", "7").startswith("\nTotal for query: 1 jobs")
    assert shown("SELECT NOTITLE\nOwner\nWHERE false\nSUMMARY NONE") == "Owner\n"


@pytest.mark.parametrize("command", [("q", "-jobads"), ("history", "-file")])
def test_constraints_and_order(command):
    jobs = "".join(f"ClusterId = 1\nProcId = {n}\nOdd = {n % 2}\n\n" for n in range(8))
    text = """SELECT BARE
        ProcId WIDTH 1
        WHERE ProcId == 1 ||
            ProcId > 2
        AND ProcId != 7
        GROUP BY Odd
            ProcId DESCENDING"""
    assert shown(text, "-const", "ProcId != 3", jobs=jobs, command=command).split() == list("6451")


@pytest.mark.parametrize("kind", ["UNIQUE", "FROM AUTOCLUSTER"])
def test_like_jobs_are_counted(kind):
    sizes = enumerate([1, 1, 2, 1, 2, 3])
    jobs = "".join(f"ClusterId = 1\nProcId = {n}\nRequestMemory = {size}\n\n" for n, size in sizes)
    lines = shown(f"SELECT {kind} BARE\nRequestMemory\nJobCount\nJobIDs", jobs=jobs).splitlines()
    assert [" ".join(line.split()) for line in lines] == [
        "1 3 1.0 ... 1.3",
        "2 2 1.2 1.4",
        "3 1 1.5",
    ]


def test_an_escaped_quote_does_not_end_a_string():
    text = r"""SELECT NOTITLE
        "a\" AS b" AS C
        WHERE size("\" # ") == 4 && ProcId == 0 # the first"""
    assert shown(text).split() == ["C", 'a"', "AS", "b"]


def test_a_long_table_is_whole_and_has_one_heading(monkeypatch):
    monkeypatch.setattr(custom, "_ROWS_PER_FIT", 1)
    assert shown("SELECT NOTITLE\nClusterId AS C") == "C\n7\n12345\n"


def test_a_value_cannot_start_a_line_or_steer_the_terminal(capsys):
    save("columns", "SELECT BARE\nS")
    custom.CustomView("columns").write([ClassAd({"S": r'"a\nb\033[2J"'})], None)
    assert capsys.readouterr().out == "a b?[2J\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "columns: a print format begins with a SELECT"),
        ("# a\n\nOwner", "line 3: a print format has one SELECT line"),
        ("SELECT\nSELECT", "line 2: a print format has one SELECT line"),
        ("SELECT NOTHING", "line 1: NOTHING is not a keyword"),
        ("SELECT FROM Schedd", "FROM takes only AUTOCLUSTER"),
        ("SELECT\nOwner as O", "line 2: `Owner as O` is not an expression; the keyword is AS"),
        ("SELECT\nOwner AS The owner", "line 2: owner is not a keyword of a column"),
        ("SELECT\nOwner AS 'The owner", "line 2: the value of AS lacks its closing quote"),
        ("SELECT\nOwner WIDTH", "line 2: WIDTH needs a value"),
        ("SELECT\nOwner WIDTH 99999999", "line 2: WIDTH takes AUTO or"),
        ("SELECT\nOwner PRINTF %s%s", "line 2: PRINTF takes one conversion"),
        ("SELECT\nOwner PRINTAS NOPE", "line 2: PRINTAS has no function named NOPE"),
        ("SELECT\nOwner OR x", "line 2: OR takes"),
        ("SELECT\nOwner\nWHERE 1 +\n\nSUMMARY", "line 3: `1 \\+` is not an expression"),
        ("SELECT\nOwner\nWHERE # later", "line 3: an expression is missing"),
        ("SELECT\nSUMMARY\nJobs", "line 3: Kuntur does not support columns after SUMMARY"),
    ],
)
def test_a_mistake_names_its_line(text, message):
    with pytest.raises(MacroError, match=message):
        shown(text)


VALUES = ["S", "No", "-1e300", "1 / 0", 'real("nan")', "{1, S}", "true", '""', "[a = 1]", "("]
OPTIONS = [
    *(f"PRINTAS {name}" for name in print_as_functions("current", False)),
    *(f"PRINTF %{form}" for form in ["s", "-5d", ".2f", "x", "c", "T", "Y", "V", "r", "%", "q"]),
    *("WIDTH 2", "WIDTH -9", "WIDTH AUTO", "OR ??", "OR", "AS ''", "AS '", "#", "\\", '"'),
    *("FIT", "TRUNCATE", "LEFT", "RIGHT", "ALWAYS", "NOPREFIX", "DESCENDING"),
]
LINES = st.tuples(
    st.sampled_from(["", "", "", "", "WHERE", "AND", "GROUP BY", "SUMMARY"]),
    st.sampled_from(VALUES),
    st.lists(st.sampled_from(OPTIONS), max_size=3).map(" ".join),
).map(" ".join)


@pytest.mark.slow
@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.sampled_from(["", "LABEL", "UNIQUE"]), st.lists(LINES, min_size=1, max_size=2))
def test_any_file_gives_a_table_or_the_line_of_its_mistake(kind, lines):
    try:
        table = shown("\n".join([f"SELECT BARE {kind}", *lines]))
    except MacroError as error:
        assert 2 <= error.location.line <= len(lines) + 1
    else:
        assert table.count("\n") <= 2
