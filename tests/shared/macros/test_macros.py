import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.shared.macros import MacroError, MacroReader, MacroTable, Source
from kuntur.shared.macros.table import parse_template, unparse


def read(text, directory="."):
    table = MacroTable({"LAB": "uno"}, directory)
    MacroReader(table).read(Source(text, "f"))
    return table


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x = $(a)-$(B:d)\r\nA = 1\r\n", "1-d"),
        ("x = 1\nX = $(x) 2", "1 2"),
        ("x = a \\\n# gone\n b", "a b"),
        ("x @=end\na\nb\n@end", "a\nb"),
        ("x = $$(Arch) $(date +%s) $(DOLLAR)(y)", "$$(Arch) $(date +%s) $(y)"),
        ("n = 1\nv1 = z\nx = $(v$(n))", "z"),
        ("n = 3*2\nx = $INT(n,%03d) $REAL(n,%.1f) $EVAL(n)", "006 6.0 6"),
        ("f = a/b/c.d\nx = $Fp(f) $Fdb(f) $Fn(f) $Fxb(f) $Fqnx(f)", 'a/b/ b c d "c.d"'),
        ("w = abcd\nx = $SUBSTR(w,1,-1) $CHOICE(1,p,q) $ENV(LAB) $ENV(NO:e)", "bc q uno e"),
        ("if defined y\nx = 1\nelif version >= 8.4\nx = 2\nelse\nx = 3\nendif", "2"),
    ],
)
def test_values(text, expected):
    assert read(text).lookup("x") == expected


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("x = $(y)\ny = $(x)", "refers to itself"),
        ("x = ab\n" + "x = $(x)$(x)\n" * 40, "larger than the limit"),
        ("".join(f"a{n} = $(a{n + 1})$(a{n + 1})\n" for n in range(40)) + "x = $(a0)", "limit"),
        ("x = " + "$(" * 500 + "y" + ")" * 500, "nested deeper"),
        ("\nif true", "f, line 2: this if has no endif"),
        ("x @=end", "no closing @end"),
        ("x = caf\udce9", "UTF-8"),
        ("x = $INT(pear)", "line 1.*not evaluate to a number"),
    ],
    ids=range(8),
)
def test_mistakes(text, problem):
    with pytest.raises(MacroError, match=problem):
        read(text).lookup("x")


def test_a_file_that_includes_itself_is_refused(tmp_path):
    (tmp_path / "loop").write_text("include : loop\n" * 2)
    with pytest.raises(MacroError, match="include itself"):
        read("include : loop", str(tmp_path))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(["$", "$(", "$INT(", "$Fn(", "(", ")", ":", "a", " "])))
def test_a_template_keeps_its_text(pieces):
    text = "".join(pieces)
    with contextlib.suppress(MacroError):
        assert unparse(parse_template(text)) == text
