"""Graphs, whose nodes run with no callback of their own."""

import pytest

from cuda_rig import CONCURRENT_KERNEL, MEMCPY, MEMSET
from cuda_truth import assert_copies_match_log, assert_kernels_match_log, assert_no_trouble, numbers

CAPTURE = "stream capture push=attention launch=2 copy pop push=mlp launch=1 fill pop launch=1 captured"


def by_node(run, table, column):
    return [getattr(row, column) for row in run.dataset.rows(table, order="correlation_id, graph_node_id")]


def test_every_node_of_every_replay_is_a_row(cuda):
    run = cuda.steps(f"{CAPTURE} instantiate push=first graph=1 pop push=second graph=1 pop sync")
    assert_kernels_match_log(run)
    assert_copies_match_log(run)
    assert by_node(run, "kernels", "capture_range") == ["attention", "attention", "mlp", None] * 2
    assert by_node(run, "kernels", "range") == ["first"] * 4 + ["second"] * 4
    assert by_node(run, "copies", "capture_range") == ["attention", "mlp"] * 2
    assert by_node(run, "copies", "range") == ["first"] * 2 + ["second"] * 2
    assert_no_trouble(run)


def test_a_launch_through_the_driver_is_not_missed(cuda_releases):
    run = cuda_releases.steps(f"{CAPTURE} instantiate push=replay driver_graph=2 pop sync")
    assert_kernels_match_log(run)
    assert run.dataset.count("kernels", "range = 'replay' AND submit_ns IS NOT NULL") == 8


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param("push=elsewhere instantiate pop graph=1", id="instantiated-in-another-range"),
        pytest.param("push=elsewhere clone clone pop instantiate graph=1", id="cloned"),
        pytest.param("thread instantiate end graph=1", id="instantiated-on-another-thread"),
        pytest.param("instantiate set=hold graph=1 ungraph", id="destroyed-before-its-records-arrive"),
    ],
)
def test_the_capture_range_follows_a_node(cuda_launcher, steps):
    run = cuda_launcher.steps(f"{CAPTURE} {steps} sync set=hold=0")
    assert by_node(run, "kernels", "capture_range") == ["attention", "attention", "mlp", None]


def test_graphs_keep_their_ranges_apart(cuda_launcher):
    graph = "capture push={} launch=1 pop captured instantiate graph=1"
    run = cuda_launcher.steps(
        f"stream {graph.format('a')} ungraph {graph.format('b')} push=c launch=1 pop sync"
    )
    assert_kernels_match_log(run)
    assert by_node(run, "kernels", "capture_range") == ["a", "b", None]


def test_launches_that_give_no_record_are_no_loss(cuda_launcher):
    never_run = "capture launch=200 captured"
    empty = "capture captured instantiate graph=200"
    run = cuda_launcher.steps(f"stream launch=1 {never_run} {empty} repeat=200 refused end sync")
    assert numbers(run) == [1]
    assert_no_trouble(run)


def test_times_stay_valid_when_only_kernels_are_wanted_of_a_graph_with_copies(cuda_releases):
    """CUPTI leaks its storage for timestamps unless the kinds of those nodes are enabled too."""
    run = cuda_releases.steps(f"{CAPTURE} instantiate graph=50 sync", trace="kernels")
    assert {CONCURRENT_KERNEL, MEMCPY, MEMSET} <= {event.kind for event in run.cuda_log.events("enable")}
    assert_kernels_match_log(run)
    assert run.dataset.count("copies") == 0
