import json
from xml.etree import ElementTree

import pytest

from kuntur.shared.classad import ClassAd, ClassAdSyntaxError, formats, literal

AD = {
    "Path": literal("C:\\new\\"),
    "Said": literal('ó "<&>"'),
    "Lookalike": literal("/Expr(1)/"),
    "Load": "2.5",
    "Blank": "undefined",
    "Mixed": "{ 1,true,[ a = x + 1 ] }",
    "odd name": 'Owner =?= "ana"',
}


def write_new(ad):
    return "[\n" + ";\n".join(f"  '{name}' = {text}" for name, text in ad.items()) + "\n]\n"


def write_json(ads):
    return "[\n" + "\n,\n".join(map(formats.json_object, ads)) + "\n]\n"


@pytest.mark.parametrize(
    "text",
    [
        formats.write_old(AD) + "\n" + formats.write_old(AD),
        write_new(AD) * 2,
        "{" + write_new(AD) + "," + write_new(AD) + "}",
        write_json([AD, AD]),
        f"{formats.json_object(AD, None)}\n" * 2,
    ],
    ids=["old", "new", "new list", "json", "json lines"],
)
def test_each_form_reads_back_even_as_windows_saves_it(text):
    assert formats.read_ads(text) == [AD, AD]
    assert formats.read_ads("\ufeff\r\n" + text.replace("\n", "\r\n")) == [AD, AD]


def test_old_form_escapes_only_quotes():
    ad = {"A": literal('x\\y "z"'), "B": "3e0", "C": "a isnt b"}
    assert formats.write_old(ad) == 'A = "x\\y \\"z\\""\nB = 3.0\nC = a =!= b\n'


def test_a_line_break_cannot_forge_an_attribute():
    ad = {"Note": literal('\nOwner = "root"\r'), "x\nOwner": "1"}
    [read] = formats.read_old(formats.write_old(ad))
    assert list(read) == list(ad)


def test_json_marks_expressions_as_htcondor_does():
    text = write_json([{"A": "x + 1", "B": '"/tmp"', "C": "undefined"}])
    assert '"A": "\\/Expr(x + 1)\\/"' in text
    assert json.loads(text) == [{"A": "/Expr(x + 1)/", "B": "/tmp", "C": None}]


def test_xml_is_well_formed_and_typed():
    [ad] = ElementTree.fromstring(formats.write_xml([AD]))
    values = {attribute.get("n"): attribute[0] for attribute in ad}
    assert [value.tag for value in values.values()] == ["s", "s", "s", "r", "un", "l", "e"]
    assert values["Said"].text == ClassAd(AD).string("Said")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A = 1\n# note\nB = 1 +\n", "job.ad, line 3: expected a value"),
        ("A = 1\nnonsense\n", "job.ad, line 2: expected Name = value"),
        ("[ A = 1;\n B ]", "job.ad: expected '=' but found ']' at line 2"),
        ('{"A": 1,\n"B"}', "line 2"),
        ('[{"A": 1}, 2]', "must be a JSON object"),
        ('{"A": {"b": "/Expr(1; c = 2)/"}}', "expected an operator"),
        ('{"A":' * 5000 + "1" + "}" * 5000, "nested too deeply"),
    ],
    ids=range(7),
)
def test_bad_files_say_where(text, message):
    with pytest.raises(ClassAdSyntaxError) as refusal:
        formats.read_ads(text, "job.ad")
    assert message in str(refusal.value)
