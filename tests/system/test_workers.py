"""One model, used from several threads and processes."""

from pathlib import Path

MODEL = Path(__file__).parents[1] / "released/v1/lstm.dat"

PROGRAM = """
import multiprocessing, sys
from concurrent.futures import ThreadPoolExecutor
import utils

model = utils.load(sys.argv[1])
lines = ["the cat sees the dog " * n for n in range(1, 17)]

def use(line):
    return model.score(line), model.next_words(line, 2), model.generate(2, line, seed=0)

sys.setswitchinterval(1e-4)
with ThreadPoolExecutor(4) as threads:  # they also race to compile
    in_threads = list(threads.map(use, lines))
alone = list(map(use, lines))
assert in_threads == alone and len({score for score, _, _ in alone}) == len(lines)

with ThreadPoolExecutor(1) as thread:
    busy = thread.map(use, lines)
    with multiprocessing.get_context("fork").Pool(2) as workers:
        assert workers.map_async(use, lines).get(100) == alone
        sent = workers.map_async(model.score, lines, len(lines)).get(100)  # this pickles the model
    assert sent == [score for score, _, _ in alone] and list(busy) == alone
"""


def test_threads_and_forked_workers_get_the_numbers_that_the_parent_does(spawn, kernels):
    Path("program.py").write_text(PROGRAM)
    env = {"OMP_NUM_THREADS": "2", "PYTHONPATH": str(Path(__file__).parents[2])}
    child = spawn(Path("program.py").resolve(), MODEL, env=env)
    _, err = child.communicate(timeout=500)
    assert child.returncode == 0, err


NO_FORK = """
import sys
import utils
from rnnlab.system import workers

print("started")
workers.MAY_FORK = False
model = utils.load(sys.argv[1])
work = model.next_words
lines = ["the cat", "the dog sees", "the"]
assert list(workers.parallel_map(work, lines, 2)) == list(map(work, lines))
"""


def test_where_there_is_no_fork_workers_are_sent_the_model_and_do_not_rerun_the_script(spawn):
    Path("program.py").write_text(NO_FORK)
    child = spawn(Path("program.py").resolve(), MODEL)
    out, err = child.communicate(timeout=500)
    assert (child.returncode, out, err) == (0, "started\n", "")
