"""Another tool of rocprofiler-sdk in the process keeps working, and exactly one backend of ours records."""

import pytest

from sdk_tracing import SDK_RELEASES, UNCHECKED_ROCR, on
from sdk_truth import assert_recorded_by, assert_tool_matches_driver, assert_unrecorded, only_message

WORK = "launch=20 copy sync"
BACKENDS = pytest.mark.parametrize("backend", ["hsa", "sdk"])


@BACKENDS
def test_both_see_every_dispatch_and_copy(sdk, backend):
    run = sdk.trace("workload", "20", env={"LD_PRELOAD": sdk.tool}, backend=backend)
    assert_recorded_by(backend, run)
    assert_tool_matches_driver(sdk, run)
    ours = run.dataset.rows("copies", "dispatch_id IS NULL AND status = 'ok'")
    assert sorted(c.bytes for c in ours) == sorted(int(c["bytes"]) for c in sdk.tool_events("copy")) != []
    assert len(sdk.tool_events("configure")) == len(sdk.tool_events("finalize")) == 1


@BACKENDS
@pytest.mark.parametrize("how", ["listed", "loaded"])
def test_a_tool_that_is_listed_or_loaded_after_hip(sdk, backend, how):
    if how == "listed":
        run = sdk.without_hip({"ROCP_TOOL_LIBRARIES": sdk.tool}, backend=backend)
    else:
        run = sdk.steps(f"global={sdk.tool} {WORK}", backend=backend)
    assert_recorded_by(backend, run)
    assert_tool_matches_driver(sdk, run)


@BACKENDS
def test_an_idle_tool_does_not_displace_us(sdk, backend):
    """PyTorch's profiler is one, and under it a tool named in HSA_TOOLS_LIB never starts."""
    run = sdk.steps(WORK, {"LD_PRELOAD": sdk.tool, "SDK_TOOL_IDLE": 1}, backend=backend)
    assert sdk.tool_events("configure")
    assert_recorded_by(backend, run)


@on(*SDK_RELEASES)
@BACKENDS
def test_letting_hsa_tools_in_after_the_sdk_records_nothing_twice(sdk, backend):
    run = sdk.without_hip({"LD_PRELOAD": sdk.tool, "HSA_TOOLS_ROCPROFILER_V1_TOOLS": 1}, backend=backend)
    assert_recorded_by(backend, run)
    assert_tool_matches_driver(sdk, run)


def test_hip_events_still_time_their_kernel_when_hsa_records_under_the_sdk(sdk):
    env = {"LD_PRELOAD": sdk.tool, "SOFTKFD_KERNEL_NS": 100_000}
    run = sdk.trace("events", env=env)
    assert_recorded_by("hsa", run)
    assert_tool_matches_driver(sdk, run)
    pairs = zip(run.printed("how"), run.dispatches, strict=True)
    assert min(e["elapsed_ns"] - d.duration_ns for e, d in pairs if e["how"] == "recorded") >= -1


def test_a_tool_that_forces_its_configuration_is_not_locked_out(sdk):
    run = sdk.steps(f"load={sdk.forcing_tool} {WORK}")
    assert_recorded_by("hsa", run)
    assert_tool_matches_driver(sdk, run)


@on("0.4", "1.0")
def test_hsa_records_when_such_a_tool_has_locked_the_sdk(sdk):
    run = sdk.steps(f"load={sdk.forcing_tool} {WORK}", UNCHECKED_ROCR)
    assert_recorded_by("hsa", run, warned=True)
    only_message(run, "another tool")
    assert_tool_matches_driver(sdk, run)


@on("0.4", "1.0", "real")
@pytest.mark.parametrize("how", ["load", "global"])
def test_the_sdk_records_beside_a_tool_that_forces_and_exports_as_pytorch_does(sdk, how):
    run = sdk.steps(f"{how}={sdk.kineto_tool} {WORK}", backend="sdk")
    assert_recorded_by("sdk", run)
    assert_tool_matches_driver(sdk, run)
    assert len(sdk.tool_events("configure")) == 1


def test_forcing_a_locked_sdk_leaves_that_tool_working(sdk):
    run = sdk.steps(f"load={sdk.forcing_tool} {WORK}", backend="sdk")
    assert_unrecorded(run, "another tool")
    assert_tool_matches_driver(sdk, run)


@BACKENDS
def test_both_get_the_hip_calls(sdk, backend):
    run = sdk.steps(WORK, {"LD_PRELOAD": sdk.tool}, backend=backend, trace="+api")
    theirs = [call["name"] for call in sdk.tool_events("call")]
    ours = [call.name for call in run.dataset.rows("api_calls", "domain = 'hip'")]
    for name, count in [("hipLaunchKernel", 20), ("hipMemcpy", 1), ("hipHostFree", 1)]:
        assert ours.count(name) == theirs.count(name) == count, name


@pytest.mark.parametrize(("backend", "how"), [("hsa", "linked"), ("sdk", "linked"), ("sdk", "preloaded")])
def test_both_get_the_ranges_of_the_sdks_roctx(sdk, backend, how):
    """It and libroctx64 know nothing of each other, so a tool that follows one misses ranges."""
    roctx = sdk.libraries / "librocprofiler-sdk-roctx.so"
    env = {"LD_PRELOAD": f"{sdk.tool}:{roctx}"}
    if how == "linked":
        (sdk.folder / "libroctx64.so.4").symlink_to(roctx)
        env = {"LD_PRELOAD": sdk.tool, "LD_LIBRARY_PATH": f"{sdk.folder}:{sdk.libraries}"}

    run = sdk.steps("push=a launch=1 push=b launch=1 pop pop mark=m start=s stop sync", env, backend=backend)
    assert_recorded_by(backend, run)
    assert [(r.name, r.status) for r in run.dataset.rows("ranges", order="start_ns")] == [
        (name, "ok") for name in "abms"
    ]
    assert [k.range for k in run.dataset.rows("kernels", order="grid_x")] == ["a", "b"]
    assert [line["level"] for line in run.printed("level")] == [0, 1, 1, 0]
    calls = "RangePushA RangePushA RangePop RangePop MarkA RangeStartA RangeStop".split()
    assert [event["name"] for event in sdk.tool_events("marker")] == [f"roctx{call}" for call in calls]
