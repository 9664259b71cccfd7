"""scikit-learn's grid search on a pool, in a real notebook that is killed midway and run again."""

import os
import signal
import threading
from collections import Counter

import joblib
import pytest
from nbclient.exceptions import DeadKernelError

import roost
from tests.pools import read, until, write
from tests.science.notebooks import notebook

CELLS = (
    """
import os, time, joblib, roost
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
open("kernel", "w").write(str(os.getpid()))
X, y = load_iris(return_X_y=True)

def scorer(model, X, y):
    with open("fits", "a") as file:
        file.write(f"{model.n_neighbors}:{X.sum():.1f}\\n")
    while model.n_neighbors == 25 and not os.path.exists("open"):
        time.sleep(0.01)
    return model.score(X, y)

grid = {"n_neighbors": [1, 5, 25, 50, 75]}
""",
    """
with joblib.parallel_config(backend=roost.joblib_backend(name="search", max_workers=2)):
    search = GridSearchCV(KNeighborsClassifier(), grid, scoring=scorer, cv=3).fit(X, y)
""",
    """
here = GridSearchCV(KNeighborsClassifier(), grid, cv=3).fit(X, y)
assert list(search.cv_results_["mean_test_score"]) == list(here.cv_results_["mean_test_score"])
print(search.best_params_)
""",
)


def test_a_killed_notebook_resumes_and_no_fit_runs_twice(pool):
    def kill_midway():
        until(lambda: (read("fits") or "").count("\n") == 8)
        os.kill(int(read("kernel")), signal.SIGKILL)

    threading.Thread(target=kill_midway, daemon=True).start()
    with pytest.raises(DeadKernelError):
        notebook(*CELLS).execute()
    assert Counter(call.status for call in pool.client.calls("search"))["returned"] == 6

    write("open", "")
    assert notebook(*CELLS).execute().cells[-1].outputs[0].text == "{'n_neighbors': 5}\n"
    assert list(Counter(read("fits").split()).values()) == [1] * 15
    assert [call.status for call in pool.client.calls("search")] == ["returned"] * 15


def test_equal_loops_of_one_program_each_have_results_of_their_own(pool):
    def program():
        with joblib.parallel_config(backend=roost.joblib_backend(name="draws")):
            return [joblib.Parallel()([joblib.delayed(os.urandom)(8)]) for _ in range(2)]

    first, second = program()
    assert first != second and program() == [first, second]


def test_a_loop_that_failed_is_resumed_with_the_same_backend(pool):
    def loop():
        tasks = [joblib.delayed(os.mkdir)("only once"), joblib.delayed(os.stat)("mended")]
        return joblib.Parallel()(tasks)

    with joblib.parallel_config(backend=roost.joblib_backend(name="mending", max_workers=1)):
        with pytest.raises(FileNotFoundError):
            loop()
        write("mended", "")
        assert loop()[0] is None


def test_a_task_that_raises_or_cannot_travel_fails_the_loop(pool):
    with joblib.parallel_config(backend=roost.joblib_backend()):
        assert os.getpid() not in joblib.Parallel()(joblib.delayed(os.getpid)() for _ in range(3))
        with pytest.raises(ZeroDivisionError):
            joblib.Parallel()(joblib.delayed(divmod)(1, 20 - each) for each in range(100))
        with pytest.raises(Exception, match="lock"):
            joblib.Parallel()(joblib.delayed(id)(each) for each in [*range(30), threading.Lock()])
