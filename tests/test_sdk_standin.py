"""What the backend's tests assume of fixtures/sdk-standin, shown on the real sdk too where there is one."""

import os
import signal
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from rig import RIG, SOFTKFD, Stack
from tracing import Run

STANDIN = RIG / "sdk-standin"
REAL = Path(os.environ.get("ROCM_PATH") or "/opt/rocm") / "lib"

pytestmark = pytest.mark.skipif(not STANDIN.exists(), reason="the stand-in needs HIP 6.3.3 from conda-forge")


@dataclass
class Sdk:
    """Runs the sample programs, untraced, on a release of the stand-in or on the real sdk."""

    release: str
    folder: Path
    cleanup: ExitStack

    @property
    def tool(self) -> Path:
        return STANDIN / ("1.0" if self.release in ("real", "absent") else self.release) / "libsdk_tool.so"

    def start(self, program: str, *arguments: str, preload: tuple[Path, ...] = (), **env: str | Path) -> Run:
        real = self.release == "real"
        libraries = [*preload, *([] if real else [STANDIN / self.release / "libregistering.so"]), SOFTKFD]
        env = {"LD_PRELOAD": ":".join(map(str, libraries)), "SDK_TOOL_LOG": self.folder / "tool.log", **env}
        command = [Stack("rocm" if real else "6.3.3").program(program), *arguments]
        run = Run(command, env, self.folder, self.folder)
        self.cleanup.callback(run.kill)
        return run

    def events(self, kind: str) -> list[dict[str, str]]:
        lines = (self.folder / "tool.log").read_text().splitlines()
        events = (dict(pair.split("=", 1) for pair in line.split()) for line in lines)
        return [event for event in events if event["event"] == kind]


@pytest.fixture(params=["0.4", "0.6", "1.0", "real"])
def sdk(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Sdk]:
    has_real = (REAL / "librocprofiler-sdk.so.1").exists() and Stack("rocm").program("steps").exists()
    if request.param == "real" and not has_real:
        pytest.skip(f"no rocprofiler-sdk 1.x in {REAL}")
    with ExitStack() as cleanup:
        yield Sdk(request.param, tmp_path, cleanup)


def test_a_tool_gets_each_dispatch_with_the_call_that_made_it(sdk: Sdk) -> None:
    run = sdk.start("workload", preload=(sdk.tool,)).finish()

    dispatches = sdk.events("dispatch")
    assert Counter(
        (d["name"], d["grid"], int(d["end_ns"]) - int(d["start_ns"])) for d in dispatches
    ) == Counter((f"{d.name}.kd", ",".join(map(str, d.grid)), d.duration_ns) for d in run.dispatches)
    calls = {call["call"]: call for call in sdk.events("call")}
    assert all(calls[d["call"]]["thread"] == d["thread"] for d in dispatches)
    assert {calls[d["call"]]["name"] for d in dispatches if "graph_step" in d["name"]} == {"hipGraphLaunch"}
    assert {calls[copy["call"]]["name"] for copy in sdk.events("copy")} == {"hipMemcpy", "hipMemcpyAsync"}
    assert any(d["stream"] != "0" for d in dispatches) == (sdk.release in ("1.0", "real"))
    assert bool(sdk.events("allocation")) == (sdk.release != "0.4")


@pytest.mark.parametrize("allowed", [False, True])
def test_even_an_idle_tool_displaces_hsa_tools(sdk: Sdk, allowed: bool) -> None:
    run = sdk.start(
        "steps",
        "launch=1",
        "sync",
        ROCP_TOOL_LIBRARIES=sdk.tool,
        SDK_TOOL_IDLE="1",
        HSA_TOOLS_LIB=RIG / "host" / "libother_tool.so",
        HSA_TOOLS_ROCPROFILER_V1_TOOLS=str(int(allowed)),
    ).finish()
    assert sdk.events("configure")
    assert bool(run.printed("other_tool")) == allowed


def test_the_sdks_roctx_reaches_a_tool(sdk: Sdk) -> None:
    roctx = (REAL if sdk.release == "real" else STANDIN / sdk.release) / "librocprofiler-sdk-roctx.so"
    run = sdk.start("steps", "push=a", "push=b", "pop", preload=(sdk.tool, roctx)).finish()
    assert [event["name"] for event in sdk.events("marker")] == [*["roctxRangePushA"] * 2, "roctxRangePop"]
    assert [line["level"] for line in run.printed("level")] == [0, 1, 1]


@pytest.mark.parametrize("sdk", ["1.0"], indirect=True)
def test_records_can_go_missing(sdk: Sdk) -> None:
    sdk.start("steps", "launch=9", "sync", preload=(sdk.tool,), SDK_STANDIN_UNTIMED="3").finish()
    assert sorted(int(d["grid"].split(",")[0]) for d in sdk.events("dispatch")) == [1, 2, 4, 5, 7, 8]

    sdk.start("steps", "launch=9", "sync", preload=(sdk.tool,), SDK_STANDIN_DROP="2").finish()
    assert int(sdk.events("drops")[-1]["total"]) >= 9


@pytest.mark.parametrize("sdk", ["absent"], indirect=True)
def test_register_aborts_without_an_sdk_only_if_it_sees_a_tool(sdk: Sdk) -> None:
    sdk.start("steps", "launch=1", "sync").finish()
    sdk.start("steps", "launch=1", "sync", preload=(sdk.tool,)).finish(128 + signal.SIGABRT)
