"""`alphainvest ab` on 10⁸ simulated units in a Parquet file, beside tea-tasting on DuckDB."""

import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from benchmarks import harness
from benchmarks.ab import OPTIONS, units
from benchmarks.harness import COMMAND, report

CHUNK = 1_000_000
PEER = """
import sys, duckdb, tea_tasting as tt
print(tt.Experiment(
    sessions=tt.Mean("sessions"),
    ratio=tt.RatioOfMeans("orders", "sessions"),
    revenue=tt.Mean("revenue", "before"),
).analyze(duckdb.read_parquet(sys.argv[1])))
"""


def write(path: Path, chunks: int) -> None:
    """Each chunk has new ids and arms, and the values of the first."""
    frame = units(CHUNK, [0, 1])
    schema = pa.Schema.from_pandas(frame, preserve_index=False)
    with pyarrow.parquet.ParquetWriter(path, schema, use_dictionary=["variant"]) as file:
        for chunk in range(chunks):
            ids = frame["user_id"] + chunk * CHUNK
            arms = (frame["variant"] + chunk) % 2
            file.write_table(pa.Table.from_pandas(frame.assign(user_id=ids, variant=arms), schema))


def main() -> None:
    chunks = max(round(100 * harness.scale()), 1)
    job = f"alphainvest ab, {chunks * CHUNK:,} rows of Parquet"
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder) / "units.parquet", chunks)
        command = [*COMMAND, "ab", str(path), *OPTIONS]
        harness.report_memory(job, harness.peak_megabytes(command), limit=1000)
        ours, theirs = harness.time_commands(command, [sys.executable, "-c", PEER, str(path)])
        report(job, ours, "tea-tasting on DuckDB", theirs, 2)


if __name__ == "__main__":
    main()
