import pytest

PATH = "path = data/june/reads.fastq.gz"


@pytest.mark.parametrize(
    ("text", "lines", "expected"),
    [
        ("$(basket)", ["basket = $(FRUIT) and $(later)", "fruit = pear", "later = fig"], "pear and fig"),
        ("$(list)", ["list = one", "list = $(list) two", "list = zero $(List)"], "zero one two"),
        ("[$(name)]", ["name = $(name)"], "[]"),
        ("$(size)", ["size = $(size:4) GB"], "4 GB"),
        ("$(none:plum) $(empty:fig) $(none:$(x)) $(x:no)", ["empty =", "x = 1"], "plum fig 1 1"),
        ("$(v$(n))", ["n = 1", "v1 = first"], "first"),
        ("$(DOLLAR)(x) $x $(ls -l) $FOO(x) $(open", ["x = 1"], "$(x) $x $(ls -l) $FOO(x) $(open"),
        ("$$(Memory) $$([1 + $(Process)])", [], "$$(Memory) $$([1 + 0])"),
        ("$(Cluster) $(ClusterId) $(JobId) $(Process)", ["Process = 9"], "42 42 42.0 0"),
        ("$(Step)", ["Step = mine"], "mine"),
        ("$(MY.Count) $F(MY.Name)", ["+Count = 12", 'MY.Name = "$(Cluster)"'], "12 42"),
        ("$ENV(APP_MODE:no) $ENV(UNSET:grey) $ENV(UNSET)", [], "fast grey UNDEFINED"),
        ("a # b", [], "a # b"),
        ("$Fp(path) $Fd(path) $Fdb(path) $Fdd(path)", [PATH], "data/june/ june/ june data/june/"),
        ("$Fn(path) $Fx(path) $Fxb(path) $Fqan(path)", [PATH], "reads.fastq .gz gz 'reads.fastq'"),
        ("$Fpn(path) $Fdnx(path)", [PATH], "data/june/reads.fastq june/reads.fastq.gz"),
        ("$BASENAME(path) $DIRNAME(path) $Fn(/tmp/a.b)", [PATH], "reads.fastq.gz data/june/ a"),
        ("$INT(n) $INT(n,%03d) $INT(n,%lx) $INT(3.7) $INT(-7 / 2)", ["n = 4 * 5 + 7"], "27 027 1b 3 -3"),
        ("$REAL(x) $REAL(x,%.2f) $REAL(2,%g) $INT(x,%d%%)", ["x = 1 / 2.0"], "0.5 0.50 2.0 0%"),
        ("$STRING(s) $EVAL(e)", ['s = strcat("a", 1)', "e = 2 > 1"], "a1 true"),
        ("$SUBSTR(w,2) $SUBSTR(w,0,-2) $SUBSTR(w,-1) [$SUBSTR(w,4,-3)]", ["w = abcdef"], "cdef abcd f []"),
        ("$CHOICE(1,sizes) $CHOICE(n,a,b,c)", ["sizes = s, m, l", "n = 2"], "m c"),
        ("$(x)", ["x = one \\", "  # left out \\", "  two"], "one two"),
        ("$(x)", ["# no continuation \\", "x = 1"], "1"),
        ("$(x)", ["x @=end", "  one", "  # left out", "  queue", "@end"], "one\nqueue"),
    ],
)
def test_expansion(seen, text, lines, expected):
    assert seen(text, *lines, "queue") == [expected]


def test_full_path_counts_from_the_submit_folder(seen, context):
    assert seen("$Ff(path)", PATH, "queue") == [f"{context.cwd}/data/june/reads.fastq.gz"]


def test_functions_and_defaults_follow_each_job(seen):
    lines = ["next = $(Process) + 1", "queue file, tag from (", "a.txt, x", "b.txt,", ")"]
    assert seen("$INT(next,%02d) $Fn($(file)) $(tag:no$(Process))", *lines) == ["01 a x", "02 b no1"]


def test_a_random_macro_is_drawn_once_for_each_job(seen):
    lines = ["die = $RANDOM_INTEGER(10,30,10)", "queue 300"]
    assert set(seen("$(die) $(die)", *lines)) == {"10 10", "20 20", "30 30"}
    assert set(seen("$RANDOM_CHOICE(heads, tails)", "queue 300")) == {"heads", "tails"}


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ([], "plain"),
        (["size=4", "quick=true"], "size 4"),
        (["quick=yes"], "loud"),
        (["quick=1", "quiet=x"], "quiet"),
        (["quick=0", "size="], "plain"),
    ],
)
def test_conditions_choose_one_branch(expand, before, expected):
    text = """
        if defined size
          batch_name = size $(size)
        elif $(quick)
          if ! defined quiet
            batch_name = loud
          else
            batch_name = quiet
          endif
        else
          batch_name = plain
        endif
        queue
    """
    assert next(expand(text, before=before).ads())["JobBatchName"] == expected


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("version >= 8.1.6", True),
        ("version == 25.0", True),
        ("version > 25.0", False),
        ("!version<9.0", True),
    ],
)
def test_version_conditions(seen, condition, holds):
    assert seen("$(x:False)", f"if {condition}", "x = True", "endif", "queue") == [str(holds)]


def test_a_skipped_branch_does_nothing(seen):
    lines = ["if false", "if banana", "error : no", "else", "include : absent", "endif", "queue", "endif"]
    assert seen("ok", *lines, "queue") == ["ok"]


def test_includes_read_files_and_commands(seen, tmp_path):
    (tmp_path / "outer.inc").write_text("a = 1\ninclude:$(inner).inc\n")
    (tmp_path / "inner.inc").write_text("b = 2")
    lines = ["inner = inner", "include : outer.inc", "include ifexist : absent", "include : echo c = 3 |"]
    assert seen("$(a)$(b)$(c)$(d)", *lines, "INCLUDE command : echo d = 4", "queue") == ["1234"]


def test_the_file_beats_before_and_append_beats_the_file(seen):
    options = {"before": ["a=before", "c=before"], "append": ["b = first", "b = appended"]}
    assert seen("$(a) $(b) $(c)", "a = file", "b = file", "queue", **options) == ["file appended before"]
