"""Ranges that are never closed. A pool of 1 MiB has some 6,700 slots."""

import pytest

from churning import churn, churner_fixture  # noqa: F401

SMALL = {"pool_size": "1M", "on_full": "block"}


@pytest.mark.parametrize("kind", ["starts", "pushes"])
def test_they_cost_no_record_and_an_old_range_can_still_be_closed(churner, kind):
    dataset = churn(churner, kind, 20000, **SMALL).dataset
    assert (dataset.count("kernels"), dataset.rows("losses")) == (20000, [])
    assert dataset.count("ranges", "name = 'leaked' AND status = 'unfinished'") == 20000
    assert dataset.value("SELECT count(DISTINCT range_id) FROM {ranges}") == 20001
    outer = dataset.row("ranges", "name = 'outer'")
    assert outer.start_ns + outer.duration_ns > dataset.value("SELECT max(submit_ns) FROM {kernels}")


def test_moved_ranges_end_when_they_are_popped_and_those_given_up_are_counted(each_mode):
    steps = "repeat=20000 push=deep end repeat=20000 pop end"
    dataset = each_mode.trace("steps", *steps.split(), **SMALL).dataset
    assert dataset.value("SELECT count(DISTINCT depth) FROM {ranges}") == dataset.count("ranges") == 20000
    assert dataset.count("ranges", "depth < 5000 AND status = 'ok'") == 5000
    late = dataset.value("SELECT sum(incomplete) FROM {losses} WHERE columns = 'duration_ns'")
    assert dataset.count("ranges", "status = 'unfinished'") == late


def test_a_forgotten_id_of_roctx_is_a_loss_only_if_its_range_is_stopped(each_mode):
    steps = "repeat=540000 start=leaked end repeat=274000 stop end"
    dataset = each_mode.trace("steps", *steps.split(), on_full="block").dataset
    assert dataset.count("ranges") == 540000
    assert dataset.count("ranges", "range_id <= 100000 AND status = 'ok'") == 100000
    late = dataset.value("SELECT sum(incomplete) FROM {losses} WHERE columns = 'duration_ns'")
    assert late == 274000 - dataset.count("ranges", "status = 'ok'") > 0


def test_those_of_threads_that_have_ended_leave_the_pool(each_mode):
    steps = "repeat=1000 thread repeat=10 push=leaked end end end"
    dataset = each_mode.trace("steps", *steps.split(), **SMALL).dataset
    assert (dataset.count("ranges", "status = 'unfinished'"), dataset.rows("losses")) == (10000, [])
