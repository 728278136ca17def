import sys

import pytest

from metering.core.pacing import giving_way


def test_the_switch_interval_is_short_until_the_last_of_overlapping_jobs_ends():
    usual = sys.getswitchinterval()
    first, second = giving_way(), giving_way()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert sys.getswitchinterval() < usual
    assert sys.getswitchinterval() == usual


def test_a_job_that_fails_puts_the_switch_interval_back():
    usual = sys.getswitchinterval()
    with pytest.raises(ZeroDivisionError), giving_way():
        raise ZeroDivisionError
    assert sys.getswitchinterval() == usual
