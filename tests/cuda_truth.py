"""Checks of a dataset against the CUDA stand-in's log."""

from collections import Counter
from collections.abc import Iterable

from cuda_rig import Event
from dataset import Row
from rig import demangle
from tracing import Run

COPY_KINDS = {0: "fill", 1: "h2d", 2: "d2h", 8: "d2d", 9: "h2h", 10: "p2p"}
MEMORY_KINDS = {0: None, 1: "pageable", 2: "pinned", 3: "device", 5: "managed"}


def assert_same(what: str, logged: Iterable[object], rows: Iterable[object]) -> None:
    happened, recorded = Counter(logged), Counter(rows)
    assert happened, f"the log has no {what}"
    missing, extra = list((happened - recorded).elements()), list((recorded - happened).elements())
    assert not missing + extra, (
        f"of {happened.total()} {what}, {len(missing)} have no row, such as {sorted(missing, key=str)[:2]}; "
        f"{len(extra)} rows are not in the log, such as {sorted(extra, key=str)[:2]}"
    )


def _rows(run: Run, table: str) -> list[Row]:
    return run.dataset.sql(f"SELECT t.*, pid FROM {{{table}}} t LEFT JOIN {{processes}} USING (process_id)")


def _logged_place(e: Event) -> tuple[object, ...]:
    graph = (e.graph, e.node) if e.graph else (None, None)
    return (e.pid, e.correlation, e.thread, e.stream, *graph, e.start_ns, e.end_ns - e.start_ns, "ok")


def _recorded_place(r: Row) -> tuple[object, ...]:
    ids = (r.pid, r.correlation_id, r.thread_id, r.stream_id, r.graph_id, r.graph_node_id)
    return (*ids, r.start_ns, r.duration_ns, r.status)


def assert_kernels_match_log(run: Run) -> None:
    """Every kernel that ran is one row, with its launch, its times and its properties."""
    kernels = run.cuda_log.events("kernel")
    names = demangle({kernel.name for kernel in kernels})
    logged = (
        (
            *(*_logged_place(k), k.gpu, k.context, names[k.name], k.grid, k.block),
            *(k.cluster if any(k.cluster) else (None, None, None), bool(k.cooperative)),
            *(k.static_shared + k.dynamic_shared, k.dynamic_shared, k.local_bytes, k.registers),
        )
        for k in kernels
    )
    recorded = (
        (
            *(*_recorded_place(k), k.gpu, k.context_id, k.name),
            *((k.grid_x, k.grid_y, k.grid_z), (k.block_x, k.block_y, k.block_z)),
            *((k.cluster_x, k.cluster_y, k.cluster_z), k.cooperative),
            *(k.shared_bytes, k.dynamic_shared_bytes, k.scratch_bytes, k.registers),
        )
        for k in _rows(run, "kernels")
    )
    assert_same("kernels", logged, recorded)


def assert_copies_match_log(run: Run) -> None:
    """Every copy and fill is one row, with its launch, its times, its size and its kinds of memory."""
    logged = (
        (
            *(*_logged_place(c), COPY_KINDS[c.copy_kind], c.bytes),
            *(MEMORY_KINDS[c.source_kind], MEMORY_KINDS[c.target_kind]),
        )
        for c in run.cuda_log.events("copy", "fill")
    )
    recorded = (
        (*_recorded_place(c), c.kind, c.bytes, c.src_memory, c.dst_memory) for c in _rows(run, "copies")
    )
    assert_same("copies", logged, recorded)


def messages(run: Run) -> list[str]:
    """The collector's messages, each of which must also have been printed once."""
    texts = [row.message for row in run.dataset.rows("diagnostics", order="time_ns")]
    assert [run.stderr.count(text) for text in texts] == [1] * len(texts), run.stderr
    return texts


def losses(run: Run) -> dict[str, int | None]:
    """The records lost by cause, or None where a number is unknown."""
    total = "CASE WHEN count(lost) = count(*) THEN sum(lost) END AS lost"
    return {
        row.cause: row.lost for row in run.dataset.sql(f"SELECT cause, {total} FROM {{losses}} GROUP BY 1")
    }


def assert_no_trouble(run: Run) -> None:
    assert messages(run) == []
    assert losses(run) == {}
    assert run.dataset.count("processes", "NOT complete") == 0


def numbers(run: Run, where: str = "true") -> list[int]:
    """Which of the kernels of `steps` have rows: the k-th that it launches has k blocks."""
    return [row.grid_x for row in run.dataset.sql(f"SELECT grid_x FROM {{kernels}} WHERE {where} ORDER BY 1")]
