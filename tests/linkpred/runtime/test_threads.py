import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from linkpred.runtime import threads


@given(st.lists(st.integers(0, 30)), st.integers(1, 50))
def test_split_by_cost_covers_all_items_within_budget(costs, budget):
    blocks = [costs[block] for block in threads.split_by_cost(np.array(costs), budget)]
    assert [cost for block in blocks for cost in block] == costs
    assert all(block and sum(block[1:]) <= budget for block in blocks)
