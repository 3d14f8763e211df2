"""Tables and item lists as people save them, and cells that reach the job as typed."""

import csv
import io
import itertools
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.shared.classad import ClassAd
from kuntur.shared.config import config_from_text
from kuntur.shared.job.arguments import job_arguments, job_environment
from kuntur.shared.job.match_macros import expand_match_macros
from kuntur.shared.submit import Description, SubmitError, SubmitOptions, build

CONFIG = config_from_text()
WORDS = 'arguments = "$(sample) $(dose)"'
CLEAN = [["s1", "5"], ["s2", "7"]]


def submit(folder, table, lines=WORDS, queue="from table t", **options):
    """The jobs as a machine gets them, and the warnings."""
    (folder / "t").write_bytes(table.encode() if isinstance(table, str) else table)
    warnings = []
    description = Description(f"executable = /bin/sh\n{lines}\nqueue {queue}", "job.sub")
    options = SubmitOptions(warnings.append, str(folder), dry_run=True, **options)
    clusters = build(description, CONFIG, itertools.count(1).__next__, options)
    jobs = [ClassAd(cluster.ad | job) for cluster in clusters for job in cluster.jobs]
    for job in jobs:
        job.update(expand_match_macros(job, ClassAd()))
    return jobs, warnings


def words(*args, **kwargs):
    jobs, warnings = submit(*args, **kwargs)
    return list(map(job_arguments, jobs)), warnings


@pytest.mark.parametrize(
    "table",
    [
        "sample,dose\ns1,5\ns2,7",
        "sample, dose \r\n s1 , 5\r\n\r\ns2,7\r\n,\r\n",
        "sample,dose\r\r\ns1,5\r\r\ns2,7\r\r\n",
        "sample dose\ns1   5\n# a note\ns2,7\n",
        'sample,dose\n"s1" ,"5" \n"s2",7\n',
        "sample,dose\ns1 5\ns2 7\n",
        "sample\t\tdose\ns1\t5\ns2\t\t\t7\n",
        "# sample dose\ns1 5\ns2 7\n",
        "#sample\tdose\ns1\t5\ns2\t7\n",
        "Dose study\n\nsample dose\n------ ----\ns1 5\ns2 7\n",
        "Table of sample and dose\nsample dose\ns1 5\ns2 7\n",
        "sample dose (mg)\ns1 5\ns2 7\n",
        "sample,dose..mg.\ns1,5\ns2,7\n",
        "  sample  dose\n3     s1     5\n8     s2     7\n",
        "sep=;\nDOSE;;Sample;\n5;;s1;\n7;;s2;\n;;;\n",
        ",sample,dose\n0,s1,5\n1,s2,7\n",
        "  sample  dose\n0     s1     5\n1     s2     7\n",
        '"","sample","dose"\n"1","s1",5\n"2","s2",7\n',
        '"sample" "dose"\n"1" "s1" 5\n"2" "s2" 7\n',
        "sample\tdose\n1\ts1\t5\n2\ts2\t7\n",
        '# Exported: today, 5" disk\nDose report,\n,\nDetails,Values\nsample,dose\ns1,5\ns2,7\n',
        "Sample,Dose (mg),Notes / remarks,Notes / remarks\ns1,5,a,b\ns2,7,,\n",
        'sample,"dose\n(mg)"\ns1,5\ns2,7\n',
        "sample,dose\ns1,5\n\ufeffsample,dose\ns2,7\n",
        "```csv\nsample,dose\ns1,5\ns2,7\n```\n",
        "| sample | dose |\n|---|---|\n| s1 | 5 |\n| s2 | 7 |\n",
        "sample\tdose\r\ns1\t5\r\ns2\t7\r\n".encode("utf-16"),
        "Año,sample,dose,°C\n½,s1,5,€\n“x”,s2,7,µ\n".encode("cp1252"),
    ],
)
def test_a_table_as_people_save_it(tmp_path, table):
    assert words(tmp_path, table) == (CLEAN, [])


PIECES = [*"ab1 ,;|\t\n\"'\\$()#%&<>*=é€", "$(dose)", "$$(Cpus)", "$ENV(HOME)", "$$([1])", "''"]
CELLS = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
ROWS = st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4)
DIALECTS = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t|"),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
        "lineterminator": st.sampled_from(["\n", "\r\n"]),
    }
)


def written(rows, **dialect):
    stream = io.StringIO()
    numbered = ([f"r{number}", *row] for number, row in enumerate(rows))
    csv.writer(stream, **dialect).writerows([["row name", "sample", "dose (mg)"], *numbered])
    return stream.getvalue()


@pytest.mark.slow
@settings(derandomize=True, max_examples=250, deadline=None)
@given(ROWS, DIALECTS, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.data())
def test_cells_reach_the_job_as_typed(tmp_path_factory, rows, dialect, encoding, data):
    if dialect["quoting"] == csv.QUOTE_MINIMAL:  # spaces around a cell count only in quotes
        rows = [[cell.strip() for cell in row] for row in rows]
    form = data.draw(st.sampled_from(["$(sample) $(dose)", "\"'$(sample)' $(dose)\""]))
    lines = f'arguments = {form}\nenvironment = "A=$(sample) B=$(dose)"\n+Note = "<$(dose)>"'
    table = written(rows, **dialect).encode(encoding)
    jobs, _ = submit(tmp_path_factory.getbasetemp(), table, lines)
    assert list(map(job_arguments, jobs)) == list(map(list, rows))
    assert list(map(job_environment, jobs)) == [{"A": a, "B": b} for a, b in rows]
    assert [job.string("Note") for job in jobs] == [f"<{b}>" for _, b in rows]


@settings(derandomize=True, max_examples=30, deadline=None)
@given(CELLS)
def test_a_cell_is_text_to_the_shell(tmp_path_factory, cell):
    line = "shell = printf '[%s]' $(dose) \"$(dose)\" '$(dose)'"
    table = written([["", cell]], quoting=csv.QUOTE_ALL)
    [arguments], _ = words(tmp_path_factory.getbasetemp(), table, line)
    folder = tmp_path_factory.getbasetemp()
    assert subprocess.check_output(["sh", *arguments], text=True, cwd=folder) == f"[{cell}]" * 3


@pytest.mark.slow
@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.lists(st.sampled_from([*PIECES, "sample", "dose", "\n", "\n", "---", "Total", "sep="])),
    st.sampled_from(["from table t", "a, b from table t", "sample, dose from t", "a from table t"]),
)
def test_any_file_gives_jobs_or_a_submit_error(tmp_path_factory, pieces, queue):
    try:
        jobs, _ = submit(tmp_path_factory.getbasetemp(), "".join(pieces), "+A = 1", queue)
    except SubmitError as error:
        assert "line" in str(error)
    else:
        assert len(jobs) <= pieces.count("\n") + 1


@pytest.mark.parametrize(
    ("table", "lines", "expected"),
    [
        ("Sample ID\nliver 3\n0,5\n", "args = $(sample_id)", [["liver 3"], ["0,5"]]),
        ('"x"\n"a b"\n', "args = $(x)", [["a b"]]),
        ('"","x"\n"1","a"\n"2","b"\n', "args = $(x)", [["a"], ["b"]]),
        ('a\tb\n"big" one\t12" disk\n', "args = $(a) $(b)", [['"big" one', '12" disk']]),
        ('"a"\t"b"\n"say \\"hi\\""\t1\n', "args = $(a) $(b)", [['say "hi"', "1"]]),
        ('a b\n"New York" it\'s\n', "args = $(a) $(b)", [["New York", "it's"]]),
        ("Home town  n\nNew York   1\nLima  2", "args = $(home_town)", [["New York"], ["Lima"]]),
        ("a,b\n,1\n", "args = $(a) $(a:) $(a:none) $(b)", [["", "none", "1"]]),
        ("f,n\nmy dir/a b.txt,2 * 3\n", "args = $Fn(f) $INT(n)", [["a b", "6"]]),
        ("Title\n\nArguments,Request memory\n-n 5,1 GB\n-n 6,2\n", "", [["-n", "5"], ["-n", "6"]]),
        ("dose (mg),dose (g)\n1,2\n", "args = $(dose_g) $(dose_mg)", [["2", "1"]]),
        ("Sample list\nsample\ns1\ns2\n", "args = $(sample)", [["s1"], ["s2"]]),
        ("Sample ID,n\ns1,5\n", "sample_id = none\nargs = $(sample_id)", [["s1"]]),
        ('"a","b"\n"x\\",y","C:\\d"\n', "args = $(a) $(b)", [['x",y', "C:\\d"]]),
        ("a;b\n0,5;1,5\n", "args = $(a) $(b)", [["0,5", "1,5"]]),
        ("a,b\nCañete,1\n".encode("cp1252"), "args = $(a) $(b)", [["Cañete", "1"]]),
    ],
)
def test_a_cell_is_one_word(tmp_path, table, lines, expected):
    assert words(tmp_path, table, lines) == (expected, [])


def test_a_cell_that_is_a_whole_value_is_in_the_notation_of_its_key(tmp_path):
    table = 'e,r,f\nA=1;B=2,"Name == ""x""","a b, c"\n'
    lines = "environment = $(e)\n+Wish = $(r)\ntransfer_input_files = $(f)"
    [job], _ = submit(tmp_path, table, lines)
    assert job_environment(job) == {"A": "1", "B": "2"}
    assert (job.text("Wish"), job.string("TransferInput")) == ('Name == "x"', "a b,c")


@pytest.mark.parametrize(
    ("table", "queue"),
    [
        ("dose,notes,sample\n5,,s1\n7,,s2\n", "sample, dose from table t"),
        ("x,y\ns1,5\ns2,7\n", "sample, dose from table t"),
        ("x,y\ns0,1\ns1,5\ns2,7\n", "sample, dose from table [1:] t"),
        ("", "from table (\nsample, dose\ns1, 5\ns2, 7\n)"),
        ("s1;5\r\ns2;7\r\n;\r\n", "sample, dose from t"),
        ("s1\t5\r\ns2\t7\r\n".encode("utf-16"), 'sample, dose from "t"'),
    ],
)
def test_other_statements(tmp_path, table, queue):
    assert words(tmp_path, table, queue=queue) == (CLEAN, [])


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ("sample,dose\ns1,5\nLima,Peru,7\n", "line 3: `Lima,Peru,7` has 3 cell.*double quotes"),
        ("sample,dose\n1,0,5\n2,1,5\n", "line 2: .* has 3 cell"),
        ("sample\tsite\tdose\ns1\tNew York\n", "line 2: .* has 2 cell"),
        ('sample,dose\n"s1,5\ns2,7\n', "line 2: .*quotes"),
        ("sample,dose\ns1,,5\n", "line 2: .* has 3 cell"),
        ("sample id dose\ns1 5\ns2 7\n", "line 1: .* more words than any row"),
        ("s1,5\ns2,7\n", "line 1: no column is called sample"),
        ("samples,dose\ns1,5\n", "no column is called sample; the headings are samples, dose"),
        ("sample,dose (mg),dose (g)\ns1,5,7\n", r"two columns could be \$\(dose\)"),
        ("sample,dose,Dose\ns1,5,7\n", "two columns"),
        (b"sample,dose\n\xcf\xf0\xe8\xe2\xe5\xf2,5\n", "line 2: this is not UTF-8"),
        (b"PK\3\4\0\0\xff\x81", "not UTF-8"),
    ],
)
def test_a_table_that_fits_no_reading_is_refused(tmp_path, table, problem):
    with pytest.raises(SubmitError, match=problem):
        submit(tmp_path, table)


def test_a_heading_that_is_no_macro_name_is_named(tmp_path):
    with pytest.raises(SubmitError, match=r"write \$\(Sample_ID\)"):
        submit(tmp_path, "Sample ID,dose\ns1,5\n", "args = $(Sample ID) $(dose)")


@pytest.mark.parametrize(
    ("table", "lines", "count", "advice"),
    [
        ("sample,dose\ns1,5\ns2,7\nTotal,12\n", WORDS, 2, "line 4: `Total,12` is the total"),
        ("sample,dose\ns1,5\ntotal,7\n", WORDS, 2, "if it is a total"),
        ("sample,dose\n,mg\ns1,5\n", WORDS, 2, "if it holds units"),
        ("sample,dose\n,-\ns1,5\n", WORDS, 2, "if it holds units"),
        ("sample,dose\n#s1,5\n", WORDS, 1, "if it is a comment"),
        ("sample dose\ns1 -n 5\n", WORDS, 1, "dose = -n 5"),
        ("sample,dose\ns1,5\ns2 7\n", WORDS, 2, "line 3: `s2 7` has no commas"),
        ("sample,dose\ns1,5\n,\nSource: the lab,\n", WORDS, 2, "if it is a note"),
        ("sample\ns1\n", WORDS, 1, "$(dose) is empty"),
        ("x,error\n1,0.5\n", "args = $(x)\nerror = e", 1, "replaces `error = e`"),
        ("x,day (n)\n1,5\n", "args = $(x) $(day)", 1, "write $(day_n)"),
        ("x,request_memroy\n1,5\n", "args = $(x)", 1, "Did you mean request_memory?"),
    ],
)
def test_what_is_ambiguous_draws_a_warning(tmp_path, table, lines, count, advice):
    jobs, [warning] = submit(tmp_path, table, lines)
    assert (len(jobs), advice in warning) == (count, True)


@pytest.mark.parametrize(
    ("variables", "row", "cause"),
    [
        ("a, b, c", "s2\t\t7", "a run of tabs"),
        ("a, b, c", "\tdrug\t7", "a run of tabs"),
        ("a, b, c", "s1\tliver 3\t5", "a run of tabs"),
        ("a, b", "s1;0,5", "semicolons"),
        ("a, b", "s1\u00a05", "no-break space"),
        ("a, b", "s1 5  # a note", "not a comment"),
        ("a", "s1,", "rest of the line"),
        ("a", '"a.dat"', "quotes are kept"),
        ("a", "\u201ca b\u201d", "curly quotes"),
    ],
)
def test_an_item_list_keeps_its_meaning_and_names_the_cause(tmp_path, variables, row, cause):
    _, [warning] = submit(
        tmp_path, f"\n{row}\n", "description = $(a)$(b)$(c)", f"{variables} from t"
    )
    assert "t, line 2" in warning
    assert cause in warning


def test_utf8_needs_no_detection(tmp_path):
    (tmp_path / "t").write_text("año", "utf-8")
    code = "from kuntur.shared.submit import Description as D; D.from_file('t'); import sys;"
    code += "sys.exit('charset_normalizer' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0


def test_getenv_copies_values_literally_but_not_the_folder(tmp_path):
    environ = {"RULE": "echo $$(date) $$$([1]) '$(x)'", "PWD": "/old", "OLDPWD": "/older"}
    [job], _ = submit(tmp_path, "", "getenv = true\nenv = N=$$([1+1])", "", environ=environ)
    assert job_environment(job) == {"RULE": environ["RULE"], "N": "2"}


def test_want_docker_alone_is_only_an_attribute(tmp_path):
    [plain], [marked] = (submit(tmp_path, "", line, "")[0] for line in ("", "+WantDocker = true"))
    assert marked.text("Requirements") == plain.text("Requirements")
