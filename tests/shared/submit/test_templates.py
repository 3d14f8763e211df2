"""`use TEMPLATE : Name(arguments)`."""

import pytest

from kuntur.shared.config import config_from_text
from kuntur.shared.macros import Source
from kuntur.shared.submit import Description, SubmitError, SubmitOptions, build
from kuntur.shared.submit.macro_table import SubmitTable
from kuntur.shared.submit.templates import TemplateReader

CONFIG = config_from_text("""
IMAGES = /images
SUBMIT_TEMPLATE_NAMES = Lab, Short Loop Unset Say
SUBMIT_TEMPLATE_Lab @=end
  if ! $(1?)
    error : Lab needs a name
  endif
  given = $(0)|$(0#)|$(1)|$(2)|$(2:none)|$(2?)|$(2+)|$(4:$(1))
  later = $(IMAGES)/$(own)/$INT(Process,%02d)/$$(Memory)
@end
SUBMIT_TEMPLATE_Short = limit = 1h
SUBMIT_TEMPLATE_Loop = use template : Loop
SUBMIT_TEMPLATE_Say = arguments = $(2) $(1)
SUBMIT_TEMPLATE_Unlisted = a = 1
""")


def read(text):
    table = SubmitTable(CONFIG, {}, ".")
    TemplateReader(table).read(Source(text, "job.sub"))
    return table


@pytest.mark.parametrize(
    ("arguments", "given"),
    [("x, y ,z", "x, y ,z|3|x|y|y|1|y ,z|x"), ("$(own)", "q|1|q||none|0||q")],
)
def test_arguments_are_filled_in(arguments, given):
    assert read(f"own = q\nuse TEMPLATE : Lab({arguments})").lookup("given") == given


def test_the_pools_macros_are_filled_in_and_the_jobs_are_left_to_it():
    table = read("use template:lab(x), SHORT\nown = mine")
    assert (table.lookup("later"), table.lookup("limit")) == ("/images/mine/00/$$(Memory)", "1h")


def test_an_argument_may_differ_from_job_to_job():
    text = "executable = /bin/sh\nuse template : Say($INT(Process,%02d), $(x))\nqueue x in (a, b)"
    [cluster] = build(Description(text, "job.sub"), CONFIG, lambda: 1, SubmitOptions())
    assert [(cluster.ad | job)["Args"] for job in cluster.jobs] == ['"a 00"', '"b 01"']


def test_the_configuration_is_valid_without_a_job():
    CONFIG.check()
    assert CONFIG.warnings == []


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("use template : Lab", "template Lab.*Lab needs a name"),
        ("use template : Unlisted", "the pool has Lab, Short"),
        ("use template : Unset", "SUBMIT_TEMPLATE_Unset is not set"),
        ("use template : Loop", "nested deeper"),
        ("use feature : Lab", "use TEMPLATE : Name"),
        ("use template : Lab(", "expected `use"),
    ],
)
def test_mistakes_name_the_line(line, problem):
    with pytest.raises(SubmitError, match=problem) as caught:
        read(f"\n{line}")
    assert str(caught.value).startswith("job.sub, line 2")
