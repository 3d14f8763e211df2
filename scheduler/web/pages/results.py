"""A cluster's table of results, with its plot and its download."""

from collections.abc import Iterable
from functools import partial

from starlette.responses import Response

from ....shared.client import NoPoolError
from ....shared.client.dropped import missing_rows_warnings
from ....shared.client.results.files import read_through
from ....shared.client.results.table import NOTE, ResultTable, cell_text, result_table
from ....shared.client.web_schedd import BadTokenError
from ....shared.errors import KunturError
from .. import scatter_plot
from ..page_request import PageRequest
from ..scatter_plot import is_number

Columns = dict[str, list[object]]

_ROWS_PER_PAGE = 100
_FIRST_ROWS = 5


def page(request: PageRequest) -> Response:
    cluster, problem = request.number("cluster"), ""
    try:
        table = _table(request)
    except (BadTokenError, NoPoolError):
        raise
    except KunturError as error:  # the table without the files, if the pattern is at fault
        table, problem = result_table(request.schedd, cluster), str(error)
    values = _values(table)
    names, numeric = list(values), _numeric(values)
    x = _chosen(request, "x", names, [*_varying(table.variables, numeric, values), "job"])
    echoes = {f"result.{name}" for name in table.variables}
    results = [name for name in table.fields if name not in echoes]
    y = _chosen(request, "y", names, [*_varying(results, numeric, values), "seconds"])
    count = len(values["job"])
    sort_keys: Columns = {**values, "job": list(range(count))}  # as text, 1.10 precedes 1.2
    order = _order(sort_keys.get(request.text("sort")), count, request.text("down"))
    skip = request.number("skip")
    return request.show(
        "results.html",
        **_shown(request, table, values, order[skip : skip + _ROWS_PER_PAGE]),
        problem=problem,
        warnings=missing_rows_warnings(request.schedd, cluster),
        paging=(skip, _ROWS_PER_PAGE, len(order)),
        x=x,
        y=y,
        plot=scatter_plot.scatter_plot(values[x], values[y]),
        frame=scatter_plot,
    )


def first_rows(request: PageRequest) -> Response:
    """The top of the table, for the cluster's page."""
    table = result_table(request.schedd, request.number("cluster"))
    rows = range(len(table.columns["job"]))[:_FIRST_ROWS]
    return request.show("parts/results.html", **_shown(request, table, _values(table), rows))


def download(request: PageRequest) -> Response:
    name = f"cluster{request.number('cluster')}.csv"
    # Without the byte order mark, Excel does not read it as UTF-8.
    content = _table(request).to_csv().encode("utf-8-sig")
    headers = {"Content-Disposition": f"attachment; filename={name}"}
    return Response(content, headers=headers, media_type="text/csv")


def _table(request: PageRequest) -> ResultTable:
    patterns = [pattern] if (pattern := request.text("from").strip()) else []
    read = partial(read_through, request.schedd)
    return result_table(request.schedd, request.number("cluster"), patterns, read)


def _shown(
    request: PageRequest, table: ResultTable, values: Columns, rows: Iterable[int]
) -> dict[str, object]:
    """What parts/results_table.html needs."""
    columns = table.columns.items()
    return {
        "cluster": request.number("cluster"),
        "asked": {name: request.text(name) or None for name in ("cluster", "from", "x", "y")},
        "table": table,
        "names": list(values),
        "numeric": _numeric(values),
        "rows": [{name: cell_text(cells[row]) for name, cells in columns} for row in rows],
    }


def _values(table: ResultTable) -> Columns:
    return {name: table.values(name) for name in table.columns if name != NOTE}


def _numeric(values: Columns) -> list[str]:
    return [name for name, cells in values.items() if any(map(is_number, cells))]


def _varying(names: list[str], numeric: list[str], values: Columns) -> list[str]:
    """The columns that are worth plotting, those with numbers first."""
    varying = (name for name in names if len(set(map(cell_text, values[name])) - {""}) > 1)
    return sorted(varying, key=lambda name: name not in numeric)


def _chosen(request: PageRequest, axis: str, names: list[str], defaults: list[str]) -> str:
    return request.text(axis) if request.text(axis) in names else defaults[0]


def _order(values: list[object] | None, count: int, descending: str) -> list[int]:
    """The rows in order of a column: numbers, then text, and empty cells always last."""
    if values is None:
        return list(range(count))
    keys = [(0, value, "") if is_number(value) else (1, 0, cell_text(value)) for value in values]
    filled = [row for row in range(count) if values[row] is not None]
    filled.sort(key=keys.__getitem__, reverse=bool(descending))
    return filled + [row for row in range(count) if values[row] is None]
