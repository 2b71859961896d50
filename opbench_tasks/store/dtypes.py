"""The column `dtype` of the results, which is derived from the stored columns as they are read.

It is defined once, in SQL, for `opbench query`, `opbench.results` and the summaries.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from opbench_tasks.store.schema import RESULTS

SOURCE_COLUMNS = ("params", "inputs", "outputs", "case_name", "file")

# Torch's and NumPy's names, such as bfloat16, quint4x2 and float8_e4m3fn.
_DTYPE = r"(?:b?float|complex|q?u?int)\d+(?:x\d+|_e\dm\d[a-z]*(?:_x\d+)?)?|bool"
# operator_benchmark's binary operators have `dtype_one` and `dtype_two` in place of `dtype`.
_IN_THE_CONFIG = rf"""
    regexp_extract(coalesce(params['dtype'], params['dtype_one']), '\b({_DTYPE})\b', 1)"""
# The built-in suite labels a case with complex inputs by the dtype of their parts. Its `fft_fft` on
# complex128 has float64 in its config, so the one on complex64 must be float32 to pair with it.
_BUILT_IN_AND_COMPLEX = "file like 'opbench_suite/%' and inputs like 'complex64[%'"
# A result that was imported from a CSV file has neither `params` nor `inputs`.
_IN_THE_NAME = rf"regexp_extract(case_name, '(?:dtype|dtype_one|torch\.)({_DTYPE})', 1)"


def _of_the_main_tensor(column: str) -> str:
    """Return SQL for the dtype of the largest tensor in a text such as `int64[9];2*float32[4,4]`.

    Integer and boolean tensors count only if there are no others, since they are usually indices
    or masks. Among tensors of the same size, the first is taken.
    """
    return rf"""
        list_max([
            {{
                holds_values: not regexp_matches(tensor, '^(u?int|bool)'),
                elements: coalesce(
                    list_product(regexp_extract_all(tensor, '[\[,](\d+)', 1)::double[]), 1
                ),
                earliness: -place,
                dtype: split_part(tensor, '[', 1)
            }}
            for tensor, place in regexp_extract_all({column}, '[a-z]\w*\[[^\]]*')
        ]).dtype"""


DTYPE_SQL = f"""
    coalesce(
        nullif({_IN_THE_CONFIG}, ''),
        case when {_BUILT_IN_AND_COMPLEX} then 'float32' end,
        {_of_the_main_tensor("inputs")},
        {_of_the_main_tensor("outputs")},
        nullif({_IN_THE_NAME}, '')
    )"""


def with_dtype(results: pa.Table) -> pa.Table:
    """Append the column `dtype` to results that have the `SOURCE_COLUMNS`."""
    import duckdb  # Imported late, since `opbench history` loads this module and must start fast.

    with duckdb.connect() as database:
        sources = database.from_arrow(results.select(SOURCE_COLUMNS))
        return results.append_column("dtype", sources.project(DTYPE_SQL).to_arrow_table()[0])


def dtypes_of(rows: Sequence[Mapping[str, Any]]) -> list[str | None]:
    """Return the dtype of each row. A row may lack any of the `SOURCE_COLUMNS`."""
    schema = pa.schema([RESULTS.field(name) for name in SOURCE_COLUMNS])
    return with_dtype(pa.Table.from_pylist([*map(dict, rows)], schema))["dtype"].to_pylist()
