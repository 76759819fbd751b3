"""A dataset's tables, as pandas frames and as DuckDB's views."""

from __future__ import annotations

import os
import re
import shlex
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._views import selection, statements

if TYPE_CHECKING:
    import duckdb
    import pandas
    import pyarrow

FORMAT_VERSION = 1
MARKER = "gprofcollect.txt"


class DatasetError(Exception):
    """A dataset cannot be read. The message is one line, with the cause and the fix."""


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
def _decoding(path: Path) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        cause = "".join(filter(str.isprintable, " ".join(str(error).split())))
        raise DatasetError(f"{path} is damaged ({cause}); copy it again, or remove it") from None


def _schema(path: Path) -> pyarrow.Schema:
    import pyarrow.parquet

    check_name(str(path))
    with _decoding(path), pyarrow.parquet.ParquetFile(path) as file:
        check_version(path, int((file.metadata.metadata or {}).get(b"gprofcollect.format_version", 0)))
        return file.schema_arrow


class Dataset:
    """A directory of tables. `dataset.kernels` is short for `dataset.table("kernels")`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        if not (self.path / MARKER).is_file():
            cause = f"it has no {MARKER}" if self.path.is_dir() else "it is no directory"
            raise DatasetError(f"{path} is not a dataset: {cause}; name the directory that -o named")
        for file in self._files("processes"):
            check_name(str(file))
        if any((self.path / ".journal").glob("*.journal")):
            warnings.warn(
                "some rows are in journals, and are left out; "
                f"unless the job is still running, run `gprofcollect recover {shlex.quote(str(self.path))}`",
                stacklevel=3,
            )

    def __repr__(self) -> str:
        return f"gprofcollect.open({str(self.path)!r})"

    def __getattr__(self, name: str) -> pandas.DataFrame:
        if name.startswith("_") or name == "path" or name not in self.tables:
            raise AttributeError(f"a dataset has no table or attribute {name!r}")
        return self.table(name)

    def __getitem__(self, name: str) -> pandas.DataFrame:
        return self.table(name)

    def __dir__(self) -> Iterable[str]:
        return [*super().__dir__(), *self.tables]

    def _files(self, table: str) -> list[Path]:
        """Newest format first."""
        return sorted((self.path / table).glob("[!.]*.parquet"))

    @property
    def tables(self) -> list[str]:
        """The names of its tables."""
        names = sorted(folder.name for folder in self.path.iterdir() if re.fullmatch("[a-z_]+", folder.name))
        return [name for name in names if any((self.path / name).glob("[!.]*.parquet"))]

    @property
    def start_ns(self) -> int | None:
        """When its latest run began. The command's --from and --to count from here."""
        processes = self.table("processes", ["run_id", "start_ns"]).dropna().sort_values("start_ns")
        starts = processes.start_ns[processes.run_id.isin(processes.run_id.tail(1))]
        return int(starts.min()) if len(starts) else None

    def check(self, *, pages: bool = False) -> None:
        """Raises a DatasetError for a damaged or newer file. Without `pages` it reads only footers."""
        import pyarrow.parquet

        for name in self.tables:
            for file in self._files(name):
                _schema(file)
                with _decoding(file), pyarrow.parquet.ParquetFile(file) as opened:
                    for _ in opened.iter_batches() if pages else ():
                        pass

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
        import pyarrow
        import pyarrow.dataset
        import pyarrow.fs

        if name not in self.tables:
            raise DatasetError(f"there is no table {name!r}; choose from {', '.join(self.tables)}")
        files = self._files(name)
        schema, *_ = map(_schema, files)
        columns = (
            schema.names if columns is None else [columns] if isinstance(columns, str) else list(columns)
        )

        def field(*choices: str) -> Any:
            for choice in choices:
                if choice in schema.names:
                    return pyarrow.dataset.field(choice)
            raise DatasetError(
                f"{name} has no column {' or '.join(choices)}; it has {', '.join(schema.names)}"
            )

        for column in columns:
            field(column)
        if from_ns is not None and to_ns is not None and from_ns >= to_ns:
            raise DatasetError("the window is empty: from_ns is not before to_ns")
        condition = pyarrow.dataset.scalar(True)
        if from_ns is not None:
            condition &= field("start_ns", "time_ns") >= int(from_ns)
        if to_ns is not None:
            condition &= field("start_ns", "time_ns") < int(to_ns)
        for column, numbers in (("rank", ranks), ("gpu", gpus)):
            if numbers is not None:
                condition &= field(column).isin(pyarrow.array(numbers, pyarrow.int64()))

        parts, parquet, disk = [], pyarrow.dataset.ParquetFileFormat(), pyarrow.fs.LocalFileSystem()
        for file in files:
            with _decoding(file):
                parts.append(parquet.make_fragment(str(file), disk).to_table(schema, columns, condition))
        return pyarrow.concat_tables(parts).to_pandas()

    def connect(self) -> duckdb.DuckDBPyConnection:
        """A new DuckDB connection, with a view of each table and those that join them."""
        import duckdb

        if "\\" in str(self.path):
            raise DatasetError(f"DuckDB cannot read {self.path}, which has a backslash; make a link to it")
        connection = duckdb.connect()
        folder = re.sub(r"[*?\[]", r"[\g<0>]", str(self.path)).replace("'", "''")
        for name in self.tables:
            schema, *_ = map(_schema, self._files(name))
            connection.execute(
                f"CREATE VIEW {name} AS SELECT {', '.join(selection(schema.names))} FROM read_parquet("
                f"'{folder}/{name}/*.parquet', union_by_name = true, hive_partitioning = false)"
            )
        for statement in statements("duckdb.sql") + statements("views.sql"):
            connection.execute(statement)
        return connection

    def sql(self, query: str, parameters: Sequence[object] | None = None) -> pandas.DataFrame:
        """One query on the views. Integers stay exact, even where some are null."""
        import duckdb
        import pandas
        import pyarrow

        try:
            with self.connect() as connection:
                result = pyarrow.table(connection.sql(query, params=parameters))
        except duckdb.Error as error:
            # DuckDB does not say which file has a damaged page.
            if not isinstance(
                error,
                (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException, duckdb.DataError),
            ):
                self.check(pages=True)
            raise
        # DuckDB's sums have 128 bits, which would become objects.
        whole = pyarrow.decimal128(38, 0)
        for place, column in enumerate(result.schema):
            if column.type == whole:
                with suppress(pyarrow.ArrowInvalid):
                    result = result.set_column(place, column.name, result[place].cast(pyarrow.int64()))
        return result.to_pandas(types_mapper={pyarrow.int64(): pandas.Int64Dtype()}.get)


def open(path: str | os.PathLike[str]) -> Dataset:
    """Opens the directory that `-o` named."""
    return Dataset(path)
