"""States with heads on the GPU. The reference is the same model under `theano.scan`, op by op."""

import pytest

from model_table import MODELS
from rnnlab import backend
from tests import matrix_cells
from tests.matrix_cells import EXAMPLES, assert_kernels_agree, with_cell

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not backend.on_gpu(), reason="run make test-cuda, or set device=cuda"),
]


@pytest.fixture(autouse=True)
def race_checker(monkeypatch):
    from rnnlab.cuda.memory import allocator

    monkeypatch.setenv("EMULATOR_RACES", "1")
    monkeypatch.setattr(allocator, "reuses_memory", False)


@pytest.mark.parametrize("cell", matrix_cells.CELLS)
def test_recurrences_from_the_literature(cell):
    assert_kernels_agree(with_cell(cell), 12)


def test_a_state_too_large_for_shared_memory_and_more_heads_than_blocks(monkeypatch):
    from dataclasses import replace

    from rnnlab.compiler.gpu import heads
    from rnnlab.cuda import driver

    monkeypatch.setattr(driver, "gpu", replace(driver.gpu, max_shared_memory=256))
    monkeypatch.setattr(heads, "MAX_BLOCKS", 2)
    assert_kernels_agree(MODELS.choose(f"{EXAMPLES}/mlstm.py:MLSTM"), 8, heads=2)
