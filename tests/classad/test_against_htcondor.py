"""Random expressions must mean to Roost what they mean to HTCondor's own library."""

import datetime
import math
import os

import classad2
import htcondor2  # noqa: F401 (it adds the stringList functions and others to classad2)
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from roost.formats.classad import (
    ERROR,
    UNDEFINED,
    AbsTime,
    ClassAd,
    ClassAdError,
    RelTime,
    Style,
    parse,
    unparse,
)
from roost.formats.classad.syntax import PRECEDENCE

SCALE = int(os.environ.get("ROOST_TEST_EXAMPLES_SCALE", "1"))


def examples(count):
    return settings(
        max_examples=count * SCALE,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


def plain(value):
    """Either library's value, in a form that compares by type and content."""
    if value is classad2.Value.Undefined or value is classad2.Value.Error:
        return UNDEFINED if value is classad2.Value.Undefined else ERROR
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, ClassAd | classad2.ClassAd):
        return sorted(name.lower() for name in value)
    if isinstance(value, datetime.datetime):
        return ("time", int(value.timestamp()))
    if isinstance(value, AbsTime):
        return ("time", value.seconds)
    if isinstance(value, RelTime):
        return plain(value.seconds)
    if isinstance(value, float) and math.isnan(value):
        return "nan"
    return value if value is UNDEFINED or value is ERROR else (type(value), value)


def assert_same(text, my="[]", target="[]"):
    ours = parse(text).evaluate(ClassAd(parse(my).evaluate()), ClassAd(parse(target).evaluate()))
    theirs = classad2.ExprTree(text).eval(classad2.ClassAd(my), classad2.ClassAd(target))
    assert plain(ours) == plain(theirs), text


def split(text):
    return text.split()


def words(text):
    return st.sampled_from(split(text))


def fill(template, *parts):
    return st.tuples(*parts).map(lambda values: template.format(*values))


def strings(alphabet, size=8):
    return st.text(alphabet, max_size=size).map(unparse)


def lists(items):
    return st.lists(items, max_size=4).map(lambda values: "{" + ",".join(values) + "}")


special = words("undefined error true false")
small = st.integers(-9, 9).map(str)
reals = words("0.0 0.5 1.5 2.5 -2.5 -0.3 3.0 1e3 .25")
extremes = words(
    '9223372036854775807 -9223372036854775807 9007199254740993 4294967296 63 64 1e308 -1e308 real("NaN")'
)
texts = st.sampled_from(
    ['""', '"a"', '"A"', '"ab"', '"_"', '"é"', '"É"', '"12"', '" 1.5x"', '"true"', r'"a\tb\\"']
)
times = words("absTime(86400,3600) absTime(86400,0) relTime(90) relTime(-3700.5)")
scalars = special | small | reals | texts
values = scalars | lists(scalars) | st.just("[a=1;B=2]")
names = words("a b c A MY.a MY.c TARGET.a TARGET.b target.D d missing")


def expressions(leaves):
    def grow(inner):
        return st.one_of(
            fill("{} {} {}", inner, st.sampled_from([*PRECEDENCE, "is", "isnt"]), inner),
            fill("{} {} {}", inner, words("&& || =?= =="), inner),
            fill("({})", inner),
            fill("({}({}))", words("- + ! ~"), inner),
            fill("{} ? {} : {}", inner, inner, inner),
            fill("{} ?: ({})", inner, inner),
            fill("ifThenElse({},{},{})", inner, inner, inner),
            fill("{{{},{}}}[{}]", inner, inner, scalars),
        )

    return st.recursive(leaves, grow, max_leaves=7)


OPERANDS = split("""undefined error true false 0 1 -7 3 64 9223372036854775807 -9223372036854775807-1
    9007199254740993 0.0 2.5 -1e308 9007199254740992.0 real("INF") real("NaN") "" "a" "A" "é" "É" {1} [a=1]
    absTime(86400,3600)""")


@pytest.mark.parametrize("operator", PRECEDENCE)
def test_each_operator_on_each_pair_of_types(operator):
    for left in OPERANDS:
        for right in OPERANDS:
            assert_same(f"({left}) {operator} ({right})")


@pytest.mark.parametrize("operator", ["+", "-", "*", "/", "<", "==", "=?="])
def test_time_arithmetic(operator):
    operands = [
        "absTime(86400,3600)",
        "absTime(86400,0)",
        "relTime(90)",
        "relTime(-3700.5)",
        "2",
        "0.5",
        '"a"',
    ]
    for left in operands:
        for right in operands:
            assert_same(f"{left} {operator} {right}")


@examples(400)
@given(expressions(scalars | extremes))
def test_expressions(text):
    assert_same(text)


@examples(200)
@given(expressions(small | special | names), st.lists(expressions(small | names), min_size=5, max_size=5))
def test_scopes_and_cycles_in_a_match(text, definitions):
    assert_same(text, "[a={};b={};c={}]".format(*definitions), "[a={};d={}]".format(*definitions[3:]))


@examples(150)
@given(st.lists(expressions(small | words("a b x y n.x n.a MY.a MY.x parent.a")), min_size=4, max_size=4))
def test_nested_ads(definitions):
    ad = "[a={};b=2;n=[x={};a={};m=[y={}]]]".format(*definitions)
    for path in ("a", "n.x", "n.b", "n.m.y"):
        assert_same(path, ad)


@examples(250)
@given(expressions(values | names | extremes.filter(lambda text: "NaN" not in text)))
def test_printing(text):
    expr = parse(text)
    assert unparse(expr, Style.NEW) == repr(classad2.ExprTree(text))
    assert unparse(expr, Style.PRETTY) == str(classad2.ExprTree(text))
    assert f"x = {unparse(expr, Style.OLD)}\n" == classad2.ClassAd(f"[x={text}]").printOld()
    assert parse(str(expr)).tree == expr.tree


@examples(500)
@given(
    st.lists(
        words("""a 1 0 .5 e3 . - + ! ( ) { } , ? : && < = is true "s" " 'q' /* */ f("""),
        min_size=1,
        max_size=6,
    ),
    words("_ __"),
)
def test_the_same_texts_are_refused(tokens, gap):
    text = gap[1:].replace("_", " ").join(tokens)
    assume("..5" not in text)  # HTCondor takes this for 0.0.
    try:
        theirs = repr(classad2.ClassAd(f"[x={text}\n]").lookup("x"))
    except classad2.ClassAdException:
        with pytest.raises(ClassAdError):
            parse(text)
    else:
        assert unparse(parse(text), Style.NEW) == theirs


ANY = split("""undefined error true 0 3 -2 2.5 -0.5 "" "a" "2.7" {} {1,2.5} {"a",undefined} [a=1]
    relTime(90) absTime(9,0)""")
FEW = ["undefined", "error", "true", "2", "1.5", '"a"', '{"a",2}']
ONE_ARGUMENT = split("""
    isUndefined isError isString isInteger isReal isList isClassAd isBoolean isAbstime isReltime int real
    string bool floor ceil ceiling round sum avg min max size toUpper toLower strcat join interval debug
    split splitUserName splitSlotName stringListSize stringListSum stringListAvg stringListMin stringListMax
    envV1ToV2 mergeEnvironment userHome argsToList listToArgs getYear getMonth getDayOfYear getDayOfMonth
    getDayOfWeek getDays getHours getMinutes getSeconds splitTime eval noSuchFunction
""")
SEVERAL_ARGUMENTS = split("""
    member identicalMember anyCompare allCompare pow quantize strcat join substr strcmp stricmp versioncmp
    versionGT versionGE versionLT versionLE versionEQ version_in_range split stringListSize stringListMember
    stringListIMember stringListsIntersect stringListSubsetMatch stringListISubsetMatch regexp regexpMember
    regexps replace replaceAll stringList_regexpMember userMap ifThenElse
""")


@pytest.mark.parametrize("name", ONE_ARGUMENT)
def test_functions_of_one_argument_on_each_type(name):
    for argument in ANY:
        assert_same(f"{name}({argument})")


@pytest.mark.parametrize("name", SEVERAL_ARGUMENTS)
def test_functions_of_several_arguments_on_each_type(name):
    assert_same(f"{name}()")
    for first in FEW:
        for second in FEW:
            assert_same(f"{name}({first},{second})")
            for third in FEW:
                assert_same(f"{name}({first},{second},{third})")


string_lists = strings("ab, A:")
number_lists = st.lists(words("1 20 3.5 7"), max_size=4).map(lambda items: unparse(", ".join(items)))
delimiters = st.sampled_from(["", ',":"', ',", "', ',",:"'])
versions = strings("0019.a", 5)
quoted_words = strings("ab= '")
patterns = st.lists(
    words(r"a b+ (a|B) [ab] \d (b)? . [[:upper:]] c*a ^a b$ (?<n>1)"), min_size=1, max_size=3
).map(lambda parts: unparse("".join(parts) + "."))
options = st.sampled_from(["", ',"i"', ',"g"', ',"f"'])
seconds = st.integers(0, 2**31 - 1).map(str)

CALLS = {
    "summaries": fill("{}({})", words("sum avg min max"), lists(small | reals | special)),
    "members": fill("{}({},{})", words("member identicalMember"), scalars, lists(scalars)),
    "compare": fill(
        '{}("{}",{},{})',
        words("anyCompare allCompare"),
        words("< <= == != > is isnt ?"),
        lists(scalars),
        scalars,
    ),
    "rounding": fill(
        "{}({})", words("int floor ceiling round real string"), extremes | reals | strings("019.e-x ", 5)
    ),
    "pow": fill("pow({},{})", st.integers(0, 9).map(str) | reals, small | reals),
    "quantize": fill("quantize({},{})", small | reals, small | reals | lists(small | reals)),
    "substr": fill("substr({},{}{})", strings("abc"), small, st.just("") | small.map(",{}".format)),
    "join": fill("join({},{})", scalars, lists(scalars) | fill("{},{}", scalars, scalars)),
    "versions": fill("{}({},{})", words("versioncmp versionLT versionGE strcmp stricmp"), versions, versions),
    "split": fill("{}({}{})", words("split stringListSize"), string_lists, delimiters),
    "names": fill("{}({})", words("splitUserName splitSlotName"), strings("a@")),
    "sums": fill("stringList{}({})", words("Sum Avg Min Max"), number_lists),
    "sets": fill(
        "stringList{}({},{}{})",
        words("Member IMember SubsetMatch ISubsetMatch sIntersect"),
        strings("ab, ", 3),
        string_lists,
        delimiters,
    ),
    "regexp": fill("regexp({},{}{})", patterns, strings("abB1c"), options),
    "replace": fill(
        "{}({},{},{}{})",
        words("regexps replace replaceAll"),
        patterns,
        strings("abB1c"),
        strings(r"x\01", 4),
        options,
    ),
    "arguments": fill("argsToList({})", quoted_words) | fill("listToArgs({})", lists(quoted_words)),
    "environment": fill("mergeEnvironment({},{})", quoted_words, quoted_words)
    | fill("envV1ToV2({})", strings("ab=; ").map(lambda text: '"a' + text[1:])),
    "interval": fill("interval({})", st.integers(-200000, 200000).map(str)),
    "format": fill('formatTime({},"%a %b %d %j %Y %H:%M:%S")', seconds),
    "fields": fill(
        "splitTime({}).{}", seconds | times, words("Type Year Month Day Days Hours Minutes Seconds Offset")
    ),
    "durations": fill("string(relTime({}))", st.integers(-200000, 200000).map(str) | reals),
}


@pytest.mark.parametrize("family", CALLS)
def test_functions_on_fitting_arguments(family):
    @examples(60)
    @given(CALLS[family])
    def check(text):
        assert_same(text)

    check()


@pytest.mark.parametrize(
    "text",
    [
        'string(absTime("2003-01-25T09:00:00-06:00"))',
        'string(absTime("20030125 0900Z"))',
        'absTime("2003-01-25 09:00:01")',
        'relTime("1+02:03:04.5")',
        'relTime("-2d 3m")',
        'relTime("03:04")',
        'eval("a + 1")',
        'eval("1 +")',
        "unparse(b)",
        "unparse(missing)",
        "unparse(1)",
        "unresolved(b)",
        'unresolved(b, "^z")',
        "unresolved(missing)",
        "evalInEachContext(x * a, ads)",
        "evalInEachContext(big, ads)",
        "evalInEachContext(x, missing)",
        "countMatches(big, ads)",
        "countMatches(x > 0, {[x=1], 3})",
        "countMatches(x, 3)",
        "ads.x",
        "ads[1].x",
        'ads[1]["X"]',
        'ads[1]["a"]',
        '"a" "b"',
        r'"\101\7\q\303\251"',
        "'odd name' + 1",
        "a /* one */ + // two\n 1",
    ],
)
def test_chosen_cases(text):
    assert_same(text, "[a=2; b=a+Zed+TARGET.y; big=x>1; ads={[x=1],[x=2]}; 'odd name'=4]")
