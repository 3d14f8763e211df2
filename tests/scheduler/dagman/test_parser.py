import tracemalloc

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kuntur.scheduler.dagman import parser
from kuntur.scheduler.dagman.graph import NodeScript, NodeType, NodeVariable, names_of
from kuntur.scheduler.dagman.options import DagFiles, DagOptions
from kuntur.scheduler.dagman.parser import apply_rescue, read_dag
from kuntur.shared.macros import MacroError


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, **others):
        for name, content in {"x": text, **others}.items():
            path = tmp_path / f"{name.replace('__', '/')}.dag"
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content.encode())
        return read_dag(["x.dag"])

    return read


def parents(dag):
    return {name: sorted(set(names_of(node.parents))) for name, node in dag.nodes.items()}


def test_commands_have_any_case_and_order(read):
    dag = read(
        "\ufeffparent a child b\r\n\r\n# note\r\nRetry a 3 Unless-Exit 7\r\n"
        'Job a a.sub dir "my dir" noop\r\n\tjob b b.sub \\\r\n Done\r\n'
        "abort-dag-on a 4 return 0\r\nPriority b -5\r\nCategory b big\r\nMaxJobs big 2\r\n"
        "script defer 3 10 debug out all post a check $RETURN x\r\npre_skip a 9"
    )
    a, b = dag.nodes.values()
    assert parents(dag) == {"a": [], "b": ["a"]}
    assert (a.directory, a.noop, a.retries, a.unless_exit, a.pre_skip) == ("my dir", True, 3, 7, 9)
    assert (a.abort_on, a.abort_return) == (4, 0)
    assert a.post == NodeScript(["check", "$RETURN", "x"], 3, 10, "out", "ALL")
    assert (b.done, b.priority, dag.category_limits[b.category]) == (True, -5, 2)


def test_vars_keep_quotes_and_backslashes(read):
    dag = read(r"JOB a s" "\n" r'VARS a APPEND x = "say \"hi\" \\ \n" +Size="3"')
    assert dag.nodes["a"].variables == (
        NodeVariable("x", r'say "hi" \ \n', True),
        NodeVariable("MY.Size", "3", True),
    )


def test_all_nodes_spares_the_final_node_and_splices(read):
    dag = read("JOB a s\nFINAL z s\nSPLICE s in.dag\nRETRY ALL_NODES 2", **{"in": "JOB b s"})
    assert {name: node.retries for name, node in dag.nodes.items()} == {"a": 2, "z": 0, "s+b": 0}


def test_inline_and_named_descriptions(read):
    dag = read(
        "JOB a {\n # why\n executable = x\n} DIR d\nJOB b shared\n"
        "SUBMIT-DESCRIPTION shared @=end\nexecutable = y\n@end"
    )
    a, b = dag.nodes.values()
    assert (a.inline.text, a.directory, b.inline.text) == (
        "\nexecutable = x",
        "d",
        "executable = y",
    )


def test_splices_join_at_their_first_and_last_nodes(read):
    dag = read(
        "JOB top s\nSPLICE mid mid.dag DIR sub\nSPLICE none none.dag\nJOB end s\n"
        "PARENT top CHILD mid\nPARENT mid CHILD none\nPARENT none CHILD end\nMAXJOBS mid+c 5",
        sub__mid="JOB a s DIR d\nJOB lone s\nSPLICE in in.dag\nPARENT a CHILD in\n"
        "CATEGORY a c\nCATEGORY lone +g\nMAXJOBS c 1",
        sub__in="JOB p s\nJOB q s",
        none="",
    )
    assert parents(dag) == {
        "top": [],
        "mid+a": ["top"],
        "mid+lone": ["top"],
        "mid+in+p": ["mid+a"],
        "mid+in+q": ["mid+a"],
        "end": ["mid+in+p", "mid+in+q", "mid+lone"],
    }
    assert dag.nodes["mid+a"].directory == "sub/d"
    assert [dag.nodes[name].category for name in ("mid+a", "mid+lone")] == ["mid+c", "+g"]
    assert dag.category_limits == {"mid+c": 5}


def test_a_save_file_is_named_after_its_node_and_dag_file(read):
    dag = read(
        "JOB a s\nJOB b s\nJOB c/d s\nSPLICE s in.dag DIR sub\n"
        "SAVE_POINT_FILE a mine\nSAVE_POINT_FILE b ./here\nsave_point_file c/d",
        sub__in="JOB e s\nJOB f s\nSAVE_POINT_FILE e\nSAVE_POINT_FILE f out/f",
    )
    files = DagFiles(DagOptions(["dags/x.dag"]))
    assert [files.save(node.save_file) for node in dag.nodes.values()] == [
        "dags/save_files/mine",
        "./here",
        "dags/save_files/c_d-x.dag.save",
        "dags/save_files/s+e-in.dag.save",
        "sub/out/f",
    ]


def test_the_first_jobstate_log_counts(read):
    dag = read("JOBSTATE_LOG one\nSPLICE s in.dag", **{"in": "JOB a s\nJOBSTATE_LOG two"})
    assert dag.jobstate_log == "one"
    assert dag.warnings == ["in.dag, line 2: JOBSTATE_LOG is already one"]


def test_includes_share_the_scope_and_several_files_do_not(read):
    assert parents(read("INCLUDE y.dag\nJOB b s", y="JOB a s\nPARENT a CHILD b"))["b"] == ["a"]
    read("JOB a s", sub__y="JOB a s")
    dag = read_dag(["x.dag", "sub/y.dag"], use_dag_dir=True)
    assert {name: node.directory for name, node in dag.nodes.items()} == {"0.a": "", "1.a": "sub"}


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("PARENT b CHILD a", "cycle: a -> b -> a"),
        ("PARENT a b CHILD a b", "cycle"),
        ("PARENT a CHILD nobody", "unknown node nobody"),
        ("RETRY A 1", "did you mean a?"),
        ("PARENT a b", "expected PARENT node... CHILD node..."),
        ("PARENT a CHILD z", "FINAL node z cannot have parents"),
        ("WEAK a CHILD b", "WEAK needs PARENT"),
        ("WEAK PARENT b CHILD a", "cycle: a -> b -> a"),
        ("SAVE_POINT_FILE ALL_NODES", "takes one node"),
        ("SAVE_POINT_FILE a one two", "does not take `two`"),
        ("JOBSTATE_LOG", "needs a file"),
        ("FINAL y s", "already has a FINAL node"),
        ("JOB a s", "already a node called a (x.dag, line 1)"),
        ("JOB child s", "keyword"),
        ("JOB c", "needs a submit file"),
        ("JOB c s # why", "a comment needs a line of its own"),
        ("JOB c {", "no closing }"),
        ("RETRY a many", "a whole number, not `many`"),
        ("RETRY a " + "9" * 5000, "a whole number"),
        ("VARS a x=1", 'name="value"'),
        ('VARS a x="open', 'name="value"'),
        ("SCRIPT DURING a x", "PRE or POST or HOLD"),
        ("SUBDAG c c.dag", "EXTERNAL"),
        ("SPLICE s x.dag", "cycle"),
        ("INCLUDE missing.dag", "cannot read missing.dag"),
        ("PARNET a CHILD b", "did you mean PARENT?"),
        ("PROVISIONER p s", "does not support"),
    ],
)
def test_mistakes_name_their_line(read, line, problem):
    with pytest.raises(MacroError) as raised:
        read(f"JOB a s\nJOB b s\nFINAL z s\nPARENT a CHILD b\n{line}\n")
    assert str(raised.value).startswith("x.dag, line 5: ")
    assert problem in str(raised.value)


def test_files_that_double_at_each_level_are_refused(read, monkeypatch):
    monkeypatch.setattr(parser, "MAX_FILES", 500)
    levels = {f"f{n}": f"SPLICE a f{n + 1}.dag\nSPLICE b f{n + 1}.dag" for n in range(25)}
    with pytest.raises(MacroError, match="limit of 500"):
        read("SPLICE a f0.dag", **levels, f25="")


def test_a_rescue_file_marks_nodes_done_and_outlives_edits(read, tmp_path):
    dag = read("JOB a s\nSPLICE s in.dag", **{"in": "JOB b s"})
    (tmp_path / "rescue").write_text("DONE s+b\nRETRY a 2\nDONE gone\nDONE _condor_join_node1\n")
    apply_rescue(dag, "rescue")
    assert [(node.done, node.retries) for node in dag.nodes.values()] == [(False, 2), (True, 0)]
    assert dag.warnings == ["rescue, line 3: the DAG has no node gone"]


def test_many_parents_of_many_children_take_linear_memory(read):
    top, bottom = ([f"{side}{n}" for n in range(1000)] for side in "tb")
    text = "".join(f"JOB {name} s\n" for name in top + bottom)
    tracemalloc.start()
    dag = read(f"{text}PARENT {' '.join(top)} CHILD {' '.join(bottom)}")
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert list(names_of(dag.nodes["b7"].parents)) == top
    assert kept < 2_000_000


def test_a_long_chain_needs_no_recursion(read):
    lines = (f"JOB n{n} s\nPARENT n{n} CHILD n{(n + 1) % 5000}\n" for n in range(5000))
    with pytest.raises(MacroError, match=r"line 10000: .* n0 -> n1 .* \.\.\. -> n0"):
        read("".join(lines))


WORDS = st.sampled_from(
    [
        *("JOB", "FINAL", "SUBDAG", "EXTERNAL", "PARENT", "CHILD", "VARS", "RETRY", "SCRIPT"),
        *("PRE", "DEFER", "DIR", "DONE", "ALL_NODES", "DOT", "ENV", "SET", "NODE_STATUS_FILE"),
        *("SPLICE", "INCLUDE", "SET_JOB_ATTR", "SUBMIT-DESCRIPTION", "ABORT-DAG-ON", "CONFIG"),
        *("WEAK", "SAVE_POINT_FILE", "JOBSTATE_LOG"),
        *("a", "b", "1", "-1", 'x="1"', '"', '""', "{", "}", "@=", "\\", "é", "=", "\u00a0"),
    ]
)


@pytest.mark.slow
@given(st.lists(st.lists(WORDS, max_size=6).map(" ".join), max_size=4))
@settings(
    derandomize=True,
    max_examples=300,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
def test_any_text_gives_a_dag_or_a_line_number(read, lines):
    try:
        dag = read("\n".join(["JOB a s", *lines]))
    except MacroError as error:
        assert error.location.line > 1
    else:
        assert dag.nodes["a"].kind is NodeType.JOB


@pytest.mark.parametrize("command", ["SUBDAG EXTERNAL a", "SPLICE a", "INCLUDE"])
@pytest.mark.parametrize("name", ["x.dag", "./in/../x.dag", "soft.dag", "hard.dag"])
def test_a_dag_cannot_name_its_own_file(read, tmp_path, command, name):
    read("", in__other="")
    (tmp_path / "soft.dag").symlink_to("x.dag")
    (tmp_path / "hard.dag").hardlink_to("x.dag")
    with pytest.raises(MacroError, match="makes a cycle"):
        read(f"{command} {name}")
