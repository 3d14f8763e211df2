"""Operators, scoping and functions. Expected values are HTCondor 25's."""

import pytest

from kuntur.shared.classad import ClassAd, ClassAdSyntaxError, literal, parse

JOB = ClassAd(
    {
        "RequestMemory": "2048",
        "Level": "1",
        "MinCapability": "7.5",
        "RequireGPUs": "Capability >= MinCapability",
        "Wants": "TARGET.Disk > RequestMemory && Site == MY.Home",
        "Net": "[Level = 7; Mine = MY.Level; Outer = parent.Level; Bare = Memory]",
        "Ping": "Pong",
        "Pong": "Ping + 1",
        "Inner": "[x = Inner.x]",
    }
)
MACHINE = ClassAd(
    {
        "Memory": "4096",
        "Level": "2",
        "Spare": "Memory - RequestMemory",
        "Theirs": "TARGET.Level",
        "AvailableGPUs": "{Old, New}",
        "Old": "[Capability = 6.1]",
        "New": "[Capability = 8.0]",
    }
)

CASES = r"""
2 + 3 * 4 - 6 / 4                           -> 13
-7 / 2 * 10 + -7 % 3                        -> -31
9223372036854775807 + 1                     -> -9223372036854775808
1 / 0                                       -> error
-1.0 / 0                                    -> real("-INF")
7.5 % 2                                     -> error
-16 >>> 1                                   -> 9223372036854775800
1 << 64                                     -> 1
"Linux" == "LINUX"                          -> true
"É" == "é"                                  -> false
1 =?= 1.0                                   -> false
{1} is {1}                                  -> error
undefined && false                          -> false
undefined || false                          -> undefined
error || true                               -> error
true || false && false                      -> true
10 + Missing ?: 2                           -> 12
-Missing ?: 3                               -> -3
false ? 1 : Missing ? 2 : 3                 -> undefined
ifThenElse(0.5, "yes", 1 / 0)               -> "yes"
"\303\263" "\t"                             -> "ó\t"
{[n = 1], 2}.n                              -> { 1,error }
{1, 2}[2]                                   -> error
Level * 10 + TARGET.Level                   -> 12
Memory                                      -> 4096
MY.Memory                                   -> undefined
other.Spare                                 -> 2048
TARGET.Theirs                               -> 1
{Net.Mine, Net.Outer, Net.RequestMemory}    -> { 7,1,2048 }
{Net.Bare, Net["RequestMemory"]}            -> { undefined,undefined }
{Ping, Inner.x}                             -> { undefined,undefined }
CurrentTime - time() <= 0                   -> true
countMatches(RequireGPUs, AvailableGPUs)    -> 1
evalInEachContext(n * 2, {[n = 4], 1})      -> { 8,error }
eval(strcat("Le", "vel"))                   -> 1
unparse(RequireGPUs)                        -> "Capability >= MinCapability"
unresolved(Wants)                           -> "Disk,Home,Site"
noSuchFunction(1)                           -> error
size("a", "b")                              -> error
{int("0x1F"), int("12abc"), int("abc")}     -> { 31,12,error }
string({2.5, [b = -x; A = "é"]})            -> "{ 2.500000000000000E+00,[ A = \"\\303\\251\"; b =  -x ] }"
{round(2.5), floor(-2.1), ceiling("2.1")}   -> { 2,-3,3 }
{pow(2, 10), pow(2, -1), pow(0, -1)}        -> { 1024,0.5,real("INF") }
quantize(5000, {128, 2048})                 -> 6144
random(1)                                   -> 0
{sum({1, undefined}), max({3, 2.5})}        -> { 1,3.0 }
member("A", {1, "a"})                       -> true
allCompare("<", {1, undefined}, 5)          -> false
join("-", "a", undefined, 3)                -> "a-3"
{size("ñu"), substr("mountain", 2, -2)}     -> { 3,"unta" }
strcat(substr("ñ", 0, 1), substr("ñ", 1))   -> "ñ"
split("a, ,b c")                            -> { "a","","b","c" }
splitSlotName("node7")                      -> { "","node7" }
{versionLT("8.9", "8.10"), versionLT("010", "09")} -> { true,true }
{stringListAvg("1,2"), stringListSum("1, 2.5")} -> { 1,3.5 }
stringListISubsetMatch("A b", "b,c,a")      -> true
regexp("^[[:alpha:]]+(?i)X\\z", "abx")      -> true
regexp("(?<n>a)\\k<n>\\Q.\\E", "aa.")       -> true
regexp("(", "x")                            -> error
regexps("(\\w+)@(\\w+)", "a ana@lab", "\\2/\\1") -> "lab/ana"
replaceAll("O", "foo", "0", "i")            -> "f00"
absTime("2021-03-04T05:06:07+02:00") + relTime(60) -> absTime("2021-03-04T05:07:07+02:00")
splitTime(relTime(93784)).Hours             -> 2
formatTime(absTime(0, 3600), "%H:%M ó")     -> "01:00 ó"
interval(90061)                             -> "1+01:01:01"
envV1ToV2("B=it's;A=2")                     -> "A=2 B=it''''s"
mergeEnvironment("A=1 B='x y'", "A=2")      -> "A=2 B=x' 'y"
argsToList(listToArgs({"a b", ""}))         -> { "a b","" }
userHome("no-such-account", "/fallback")    -> "/fallback"
"""  # noqa: E501


@pytest.mark.parametrize("case", CASES.strip().splitlines())
def test_value(case):
    text, expected = case.split(" -> ")
    assert literal(parse(text).evaluate(JOB, MACHINE)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a value but found the end"),
        ("4 GB", "expected an operator but found 'GB' at column 3 of: 4 GB"),
        ("(1 +\n 2", "expected ')' but found the end at line 2, column 3"),
        ("{1, 2,}", "expected a value"),
        ("[a = 1, b = 2]", "expected ';' or ']'"),
        ('"open', 'nothing closes the "'),
        ('"', 'nothing closes the "'),
        ("1 /* open", "nothing closes the /*"),
        ("“curly”", "unexpected character"),
        ("010", "cannot start with 0"),
        ("9" * 5000, "does not fit in 64 bits"),
        (r'"a\0b"', "NUL"),
        ('"\ud800"', "invalid Unicode"),
    ],
    ids=range(13),
)
def test_syntax_error_names_the_cause(text, message):
    with pytest.raises(ClassAdSyntaxError) as refusal:
        parse(text)
    assert message in str(refusal.value)
