import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from roost.formats.classad import ClassAd
from roost.formats.errors import FormatError
from roost.formats.submit import (
    Context,
    Description,
    SubmitError,
    argv,
    environment,
    quote_arguments,
    remaps,
    signal_number,
    substitute_match,
)
from roost.formats.submit.quoting import join_words, new_arguments, split_words

MACHINE = ClassAd({"Memory": 1000, "Name": "slot1@node"})


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (r"""one \"two\"   'three' a\b""", ["one", '"two"', "'three'", "a\\b"]),
        (""" "red 'pale   green' blue" """, ["red", "pale   green", "blue"]),
        (""" "a ""quoted"" word 'it''s here'" """, ["a", '"quoted"', "word", "it's here"]),
        (""" "before '' after --name='x y'z" """, ["before", "", "after", "--name=x yz"]),
        ("no\u00a0break", ["no\u00a0break"]),
        ('""', []),
    ],
)
def test_arguments(job, value, words):
    assert argv(job(f"arguments = {value}")) == words


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (
            """ "one=1 two=""2"" three='a ''b'' c' e= z=a=b" """,
            {"one": "1", "two": '"2"', "three": "a 'b' c", "e": "", "z": "a=b"},
        ),
        ("""one=1; two="it's 2";""", {"one": "1", "two": '"it\'s 2"'}),
    ],
)
def test_environment(job, value, expected):
    assert environment(job(f"environment = {value}")) == expected


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    st.lists(st.lists(st.sampled_from([*"$()'\" \t\n\r\\#é\u2028a", "$(Process)", "$$(Name)"])).map("".join))
)
@example(["$$$([1])", "", "$ENV(HOME)", "\\"])
def test_quoted_arguments_arrive_intact(words):
    text = f"executable = /bin/true\narguments = {quote_arguments(words)}\nqueue"
    (ad,) = Description.from_text(text).expand(Context(1, "/", {}, 0, "host")).ads()
    assert argv(substitute_match(ad, MACHINE)) == words


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.text("ab '", max_size=12).filter(lambda text: text.count("'") % 2 == 0))
def test_arguments_have_one_spelling_in_the_ad(text):
    assert new_arguments(f'"{text}"') == join_words(split_words(text))


def test_match_macros_are_filled_in_a_copy(job):
    ad = job(
        "arguments = \"$$(Memory) '$$([ TARGET.Memory / 2 + RequestCpus ])' $$(No:/u) $$(DOLLARDOLLAR)(x)\"",
        "output = $$(Name)/out",
    )
    matched = substitute_match(ad, MACHINE)
    assert argv(matched) == ["1000", "501", "/u", "$$(x)"]
    assert (matched["Out"], ad["Out"]) == ("slot1@node/out", "$$(Name)/out")


@pytest.mark.parametrize("macro", ["$$(Absent)", "$$([ Absent + 1 ])", "$$([ 1 + ])"])
def test_a_match_macro_without_a_value_is_an_error(job, macro):
    with pytest.raises(SubmitError, match=r"^Args: '\$\$"):
        substitute_match(job(f"arguments = {macro}"), MACHINE)


def test_remaps():
    assert remaps(r"a = b ; c\;d=e\=f; g = https://h/?i=j;") == {
        "a": "b",
        "c;d": "e=f",
        "g": "https://h/?i=j",
    }


def test_signals():
    assert [signal_number(value) for value in (15, "15", "term", "SIGTERM")] == [15] * 4
    with pytest.raises(FormatError, match="not a signal"):
        signal_number(0)
