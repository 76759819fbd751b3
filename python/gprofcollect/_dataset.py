"""A dataset's tables, as pandas frames and as DuckDB's views."""

from __future__ import annotations

import os
import re
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Union

from ._errors import DatasetError
from ._foreign import TemporaryImport
from ._snapshot import File, Snapshot, parquet_names
from ._views import Views, added_columns, is_added_table, quoted, selection

if TYPE_CHECKING:
    import duckdb
    import pandas
    import pyarrow

StrPath = Union[str, os.PathLike[str]]
Result = TypeVar("Result")

FORMAT_VERSION = 1
MARKER = "gprofcollect.txt"

# A connection or a relation can outlive its Dataset, so the files that one may read stay until Python exits.
_kept_for_connections: set[TemporaryImport] = set()


def check_version(path: object, version: int) -> None:
    if version > FORMAT_VERSION:
        raise DatasetError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}; "
            "upgrade gprofcollect"
        )


def check_name(path: str) -> None:
    """A file's name starts with 999 less its version."""
    countdown = re.search(r"/f(\d{3})-[^/]*$", path)
    check_version(path, 999 - int(countdown[1]) if countdown else 0)


@contextmanager
def _decoding(file: File) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        cause = "".join(filter(str.isprintable, " ".join(str(error).split())))
        problem = f"{file} is damaged, or another program has rewritten it ({cause})"
        raise DatasetError(f"{problem}; copy it again, or move it away") from None


def _schema(file: File) -> pyarrow.Schema:
    import pyarrow.parquet

    check_name(str(file))
    with _decoding(file), pyarrow.parquet.ParquetFile(file.path) as opened:
        check_version(file, int((opened.metadata.metadata or {}).get(b"gprofcollect.format_version", 0)))
        return opened.schema_arrow


def _by_columns(files: Iterable[File]) -> list[tuple[pyarrow.Schema, list[File]]]:
    """Files of two releases can differ in their columns. The widest come first."""
    groups: dict[tuple[str, ...], tuple[pyarrow.Schema, list[File]]] = {}
    for file in files:
        schema = _schema(file)
        groups.setdefault(tuple(schema.names), (schema, []))[1].append(file)
    return sorted(groups.values(), key=lambda group: -len(group[0]))


def _full_schema(table: str, files: Iterable[File]) -> pyarrow.Schema:
    """The columns that any of a table's files has, and those that are newer than all of them."""
    import pyarrow

    schema, *others = [schema for schema, _ in _by_columns(files)] or [pyarrow.schema([])]
    for field in (field for other in others for field in other):
        if field.name not in schema.names:
            schema = schema.append(field)
    types = {"BIGINT": pyarrow.int64(), "STRING": pyarrow.dictionary(pyarrow.int32(), pyarrow.string())}
    for name, sql_type in added_columns().get(table, {}).items():
        if name not in schema.names:
            arrow_type = types.get(sql_type) or pyarrow.type_for_alias(sql_type.lower())
            schema = schema.append(pyarrow.field(name, arrow_type))
    return schema


def check_files(snapshot: Snapshot, *, pages: bool = False) -> None:
    import pyarrow.parquet

    for file in (file for files in snapshot.files.values() for file in files):
        _schema(file)
        if pages:
            with _decoding(file), pyarrow.parquet.ParquetFile(file.path) as opened:
                for _ in opened.iter_batches():
                    pass


def _read(files: Iterable[File], schema: pyarrow.Schema, columns: list[str], condition: Any) -> pyarrow.Table:
    import pyarrow.dataset
    import pyarrow.fs

    parquet = pyarrow.dataset.ParquetFileFormat()
    disk = pyarrow.fs.LocalFileSystem()
    parts = []
    for file in files:
        with _decoding(file):
            parts.append(parquet.make_fragment(str(file.path), disk).to_table(schema, columns, condition))
    return pyarrow.concat_tables(parts) if parts else schema.empty_table().select(columns)


def _field(table: str, schema: pyarrow.Schema, *choices: str) -> Any:
    """The first of these columns that the table has."""
    import pyarrow.dataset

    for choice in choices:
        if choice in schema.names:
            return pyarrow.dataset.field(choice)
    raise DatasetError(f"{table} has no column {' or '.join(choices)}; it has {', '.join(schema.names)}")


def _condition(
    table: str,
    schema: pyarrow.Schema,
    from_ns: int | None,
    to_ns: int | None,
    numbers: dict[str, list[int] | None],
) -> Any:
    """`numbers` has the values to keep of some columns."""
    import pyarrow
    import pyarrow.dataset

    if from_ns is not None and to_ns is not None and from_ns >= to_ns:
        raise DatasetError("the window is empty: from_ns is not before to_ns")
    condition = pyarrow.dataset.scalar(True)
    if from_ns is not None:
        condition &= _field(table, schema, "start_ns", "time_ns") >= int(from_ns)
    if to_ns is not None:
        condition &= _field(table, schema, "start_ns", "time_ns") < int(to_ns)
    for column, values in numbers.items():
        if values is not None:
            condition &= _field(table, schema, column).isin(pyarrow.array(values, pyarrow.int64()))
    return condition


def _view_of(table: str, files: Iterable[File]) -> str:
    """With a read_parquet for each set of columns, DuckDB reads only one footer of each to define it."""
    stored: set[str] = set()
    sources = []
    for schema, group in _by_columns(files):
        stored.update(schema.names)
        patterns = ", ".join(quoted(re.sub(r"[*?\[]", r"[\g<0>]", str(file.path))) for file in group)
        sources.append(f"FROM read_parquet([{patterns}], hive_partitioning = false)")
    rows = f"FROM ({' UNION ALL BY NAME '.join(sources)})" if sources else "WHERE false"
    return f"SELECT {', '.join(selection(table, stored))} {rows}"


def _open_foreign(paths: Sequence[Path], given: object) -> TemporaryImport:
    for path in paths:
        if not path.exists():
            raise DatasetError(
                f"{path} is not a dataset: it does not exist; name the directory that -o named"
            )
    try:
        return TemporaryImport(paths)
    except DatasetError as error:
        raise DatasetError(f"{given} is not a dataset, and cannot be imported: {error}") from None


def _frame(table: pyarrow.Table) -> pandas.DataFrame:
    """Integers stay exact, even where some are null."""
    import pandas
    import pyarrow

    return table.to_pandas(types_mapper={pyarrow.int64(): pandas.Int64Dtype()}.get)


class Dataset:
    """A directory of tables. `dataset.kernels` is short for `dataset.table("kernels")`."""

    def __init__(self, path: StrPath, *more: StrPath, step_range: str | None = None) -> None:
        paths = [Path(each).expanduser().absolute() for each in (path, *more)]
        is_dataset = not more and (paths[0] / MARKER).is_file()
        self._import = None if is_dataset else _open_foreign(paths, path)
        self.path = self._import.path if self._import else paths[0]
        self.step_range = step_range
        self._warnings: set[str] = set()
        for name in parquet_names(self.path / "processes"):
            check_name(f"{self.path}/processes/{name}")
        self._snapshot([]).close()
        if step_range is not None and self.sql("SELECT 1 FROM steps LIMIT 1").empty:
            raise DatasetError(
                f"no range matches {step_range!r}; give a range's whole name, with * for any text"
            )

    def __repr__(self) -> str:
        steps = "" if self.step_range is None else f", step_range={self.step_range!r}"
        return f"gprofcollect.open({str(self.path)!r}{steps})"

    def __getattr__(self, name: str) -> pandas.DataFrame:
        if name.startswith("_") or name in ("path", "step_range") or name not in self.tables:
            raise AttributeError(f"a dataset has no table or attribute {name!r}")
        return self.table(name)

    def __getitem__(self, name: str) -> pandas.DataFrame:
        return self.table(name)

    def __dir__(self) -> Iterable[str]:
        return [*super().__dir__(), *self.tables]

    def _snapshot(self, tables: Iterable[str], *, hold: bool = False) -> Snapshot:
        """Gives each of its warnings once."""
        snapshot = Snapshot(self.path, tables, hold=hold)
        for warning in snapshot.warnings:
            if warning not in self._warnings:
                self._warnings.add(warning)
                warnings.warn(warning, stacklevel=4)
        return snapshot

    def _with_snapshot(self, tables: Iterable[str], work: Callable[[Snapshot], Result]) -> Result:
        """If a file goes meanwhile, as when `compact` starts, `work` is done again with all files held."""
        with closing(self._snapshot(tables)) as snapshot:
            try:
                return work(snapshot)
            except Exception:
                if not snapshot.has_lost_a_file():
                    raise
        with closing(self._snapshot(tables, hold=True)) as snapshot:
            return work(snapshot)

    @property
    def tables(self) -> list[str]:
        """The names of its tables. One that is newer than the dataset is empty."""
        names = sorted(folder.name for folder in self.path.iterdir() if re.fullmatch("[a-z_]+", folder.name))
        stored = {name for name in names if parquet_names(self.path / name)}
        return sorted(stored | set(filter(is_added_table, added_columns())))

    @property
    def start_ns(self) -> int | None:
        """When its latest run began. The command's --from and --to count from here."""
        processes = self.table("processes", ["run_id", "start_ns"]).dropna().sort_values("start_ns")
        starts = processes.start_ns[processes.run_id.isin(processes.run_id.tail(1))]
        return int(starts.min()) if len(starts) else None

    def check(self, *, pages: bool = False) -> None:
        """Raises a DatasetError for a damaged or newer file. Without `pages` it reads only footers."""
        self._with_snapshot(self.tables, lambda snapshot: check_files(snapshot, pages=pages))

    def table(
        self,
        name: str,
        columns: Sequence[str] | None = None,
        *,
        from_ns: int | None = None,
        to_ns: int | None = None,
        ranks: Iterable[int] | None = None,
        gpus: Iterable[int] | None = None,
    ) -> pandas.DataFrame:
        """The rows that start at `from_ns` or later, and before `to_ns`.

        Only the chosen columns are read, and only of the row groups that the filters may need.
        """
        if name not in self.tables:
            raise DatasetError(f"there is no table {name!r}; choose from {', '.join(self.tables)}")
        numbers = {
            "rank": None if ranks is None else list(ranks),
            "gpu": None if gpus is None else list(gpus),
        }
        chosen = None if columns is None else [columns] if isinstance(columns, str) else list(columns)

        def read(snapshot: Snapshot) -> pyarrow.Table:
            files = snapshot.files[name]
            schema = _full_schema(name, files)
            wanted = schema.names if chosen is None else chosen
            for column in wanted:
                _field(name, schema, column)
            condition = _condition(name, schema, from_ns, to_ns, numbers)
            if self.step_range is not None and name == "steps":
                steps = self._query("FROM steps ORDER BY process_id, step")
                return steps.select(schema.names).cast(schema).filter(condition).select(wanted)
            if self.step_range is not None and "step" in wanted:
                needed = list(dict.fromkeys([*wanted, "process_id", "submit_ns"]))
                return self._with_range_steps(_read(files, schema, needed, condition)).select(wanted)
            return _read(files, schema, wanted, condition)

        return _frame(self._with_snapshot([name], read))

    def _with_range_steps(self, work: pyarrow.Table) -> pyarrow.Table:
        """The same rows, with the steps that `step_range` gives them."""
        import numpy

        launches = work.select(["process_id", "submit_ns", "step"]).append_column(
            "place", [numpy.arange(len(work))]
        )
        steps = self._query("SELECT step FROM with_range_steps('launches') ORDER BY place", launches=launches)
        return work.set_column(work.schema.get_field_index("step"), "step", steps["step"])

    def connect(self) -> duckdb.DuckDBPyConnection:
        """A new DuckDB connection, with a view of each table as it is now, and those that join them."""
        if self._import:
            _kept_for_connections.add(self._import)
        views = Views(self.tables, self.step_range, None)
        snapshot = self._snapshot(views.of_tables)
        connection = self._connect(views, snapshot)
        weakref.finalize(connection, snapshot.close)
        return connection

    def _connect(self, views: Views, snapshot: Snapshot) -> duckdb.DuckDBPyConnection:
        import duckdb

        if "\\" in str(self.path):
            raise DatasetError(f"DuckDB cannot read {self.path}, which has a backslash; make a link to it")
        connection = duckdb.connect()
        for table, view in views.of_tables.items():
            connection.execute(f"CREATE VIEW {view} AS {_view_of(table, snapshot.files[table])}")
        for statement in views.statements:
            connection.execute(statement)
        return connection

    def _query(
        self, query: str, parameters: Sequence[object] | None = None, **tables: pyarrow.Table
    ) -> pyarrow.Table:
        """It reads only the tables that the query needs. It can use `tables` too."""
        import duckdb
        import pyarrow

        views = Views(self.tables, self.step_range, query)
        of_the_query = (
            duckdb.ParserException,
            duckdb.BinderException,
            duckdb.CatalogException,
            duckdb.DataError,
        )

        def run(snapshot: Snapshot) -> pyarrow.Table:
            try:
                with self._connect(views, snapshot) as connection:
                    for name, table in tables.items():
                        connection.register(name, table)
                    return pyarrow.table(connection.sql(query, params=parameters))
            except duckdb.Error as error:
                # DuckDB does not say which file has a damaged page.
                if not isinstance(error, of_the_query):
                    check_files(snapshot, pages=True)
                raise

        return self._with_snapshot(views.of_tables, run)

    def sql(self, query: str, parameters: Sequence[object] | None = None) -> pandas.DataFrame:
        """One query on the views. Integers stay exact, even where some are null."""
        import pyarrow

        result = self._query(query, parameters)
        # DuckDB's sums have 128 bits, which would become objects.
        whole = pyarrow.decimal128(38, 0)
        for place, column in enumerate(result.schema):
            if column.type == whole:
                with suppress(pyarrow.ArrowInvalid):
                    result = result.set_column(place, column.name, result[place].cast(pyarrow.int64()))
        return _frame(result)


def open(path: StrPath, *more: StrPath, step_range: str | None = None) -> Dataset:
    """Opens the directory that `-o` named, or the files and folders of another profiler as one run.

    With `step_range`, each instance of a range of that name is a step, and `*` in it stands for any text.
    """
    return Dataset(path, *more, step_range=step_range)
