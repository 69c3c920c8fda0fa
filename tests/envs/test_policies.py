import numpy as np
import pytest

import linmdp_envs as le


def test_greedy_gives_nothing_to_an_action_of_minus_infinity():
    q = np.array([[1, -np.inf, 0], [-np.inf, -5, -5 + 1e-13], [np.inf, 0, -np.inf], [0, 1, 2]])
    assert le.greedy(q).tolist() == [[1, 0, 0], [0, 0.5, 0.5], [1, 0, 0], [0, 0, 1]]
    assert le.greedy(q[0]).tolist() == [1, 0, 0]
    assert le.greedy(q[:0]).shape == (0, 3)


@pytest.mark.parametrize(("row", "cause"), [([-np.inf] * 2, "every action"), ([1, np.nan], "NaN")])
def test_greedy_refuses_a_state_with_no_best_action(row, cause):
    with pytest.raises(ValueError, match=cause):
        le.greedy(np.array([[0, 1], row]))
