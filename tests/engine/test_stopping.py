import math

import pytest

from latentia.engine.stopping import GainLeft


def after(*gains, left=None):
    left = left or GainLeft()
    for gain in gains:
        left.after_plain_step(gain, -100.0)
    return left


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.999])
def test_geometric_gains_give_their_tail_and_need_it_twice(rate):
    assert after(1, rate).latest == pytest.approx(rate**2 / (1 - rate))
    assert after(1, rate).estimate == math.inf
    assert after(1, rate, rate**2).estimate == pytest.approx(rate**2 / (1 - rate))


def test_growing_gains_promise_no_end_however_small():
    assert after(1e-9, 2e-9, 4e-9).estimate == math.inf


def test_a_gain_within_rounding_is_the_end():
    assert after(1e-14).estimate == 0


def test_the_longest_extrapolation_stands_in_for_the_slowest_rate():
    left = GainLeft()
    left.after_extrapolation(200, settling=1.0)
    left.after_extrapolation(3, settling=1.0)
    assert after(0.1, left=left).latest == pytest.approx(20)
