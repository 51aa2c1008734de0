"""Parquet files. The pyarrow import is deferred, since it is slow."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from sst_jax.data.dropped import Origin
from sst_jax.data.lines import open_input
from sst_jax.data.tables.columns import Column, find_column_names
from sst_jax.data.tables.table import CellTransform, Row
from sst_jax.errors import UserError

_BATCH_ROWS = 16_384


class ParquetTable:
    """A `Table` that streams a Parquet file in record batches."""

    def __init__(self, path: Path) -> None:
        self.origin, self._path = Origin(str(path), "row"), path

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        import pyarrow

        try:
            yield
        except (pyarrow.ArrowException, OSError) as error:
            raise UserError(f"cannot read {self._path} as Parquet: {error}") from error

    @contextmanager
    def _open(self, columns: Sequence[Column]) -> Iterator[tuple[Any, list[str]]]:
        import pyarrow.parquet

        with open_input(self._path) as stream:
            with self._translate_errors():
                # With a buffer it reads page by page, and not a row group at a time.
                file = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            names = file.schema_arrow.names
            yield file, find_column_names(names, columns, self.origin.name)

    def _iter_batches(self, file: Any, names: list[str] | None = None) -> Iterator[tuple[int, Any]]:
        """Yield (number of the first row, record batch) for the columns `names`, or for all."""
        row_number = 1
        with self._translate_errors():
            for batch in file.iter_batches(_BATCH_ROWS, columns=names):
                yield row_number, batch
                row_number += len(batch)

    def iter_rows(self, columns: Sequence[Column]) -> Iterator[Row]:
        with self._open(columns) as (file, names):
            for first_row_number, batch in self._iter_batches(file, names):
                absent = [None] * len(batch)
                cells = batch.to_pydict()
                yield from enumerate(
                    zip(*(cells.get(n, absent) for n in names), strict=True), first_row_number
                )

    def rewrite(self, column: Column, transform: CellTransform, output: BinaryIO) -> None:
        import pyarrow.parquet

        with (
            self._open([column]) as (file, (name,)),
            pyarrow.parquet.ParquetWriter(output, file.schema_arrow) as writer,
        ):
            field = file.schema_arrow.field(name)
            for first_row_number, batch in self._iter_batches(file):
                old = batch[name].to_pylist()
                if not all(isinstance(cell, str | bytes | None) for cell in old):
                    raise UserError(f"{self._path}: the column {name!r} is {field.type}, not text")
                texts = transform(enumerate(old, first_row_number))
                new = [
                    cell if text is None else text for cell, text in zip(old, texts, strict=True)
                ]
                columns = batch.columns
                columns[batch.schema.get_field_index(name)] = pyarrow.array(new, field.type)
                writer.write_batch(pyarrow.record_batch(columns, schema=file.schema_arrow))
