package kernel

// addForms has IPython show a pandas table also as its columns, and a list or a dict also as JSON. Past a size they are
// left out, or they would push the other forms past the limit on output. It imports neither pandas nor NumPy.
const addForms = `import IPython, json
from IPython.core.formatters import BaseFormatter
MOST_ITEMS, MOST_BYTES = 100_000, 1 << 18

def plain(value):
    if type(value).__module__ == "numpy" and value.size <= MOST_ITEMS: return value.tolist()
    raise TypeError

def bounded(text):
    return json.loads(text) if len(text) <= MOST_BYTES else None

def as_json(value):
    try:
        if len(value) <= MOST_ITEMS: return bounded(json.dumps(value, allow_nan=False, default=plain))
    except (TypeError, ValueError, RecursionError): pass

def as_columns(table):
    try:
        if table.size <= MOST_ITEMS and table.columns.is_unique:
            as_list = lambda column: column.to_json(orient="values", date_format="iso", double_precision=15, default_handler=str)
            cells = lambda column: (column.astype(object).where(column.abs() < float("inf"), None).tolist()
                if column.dtype.kind == "f" else json.loads(as_list(column)))
            return bounded(json.dumps({str(name): cells(column) for name, column in table.items()}))
    except (TypeError, ValueError, OverflowError): pass

shown = IPython.get_ipython().display_formatter
for kind in list, dict:
    shown.formatters["application/json"].for_type(kind, lambda value: as_json(value) if type(value) in (list, dict) else getattr(value, "_repr_json_", lambda: None)())
class Columns(BaseFormatter):
    _return_type = dict
columns = Columns(parent=shown, format_type="application/vnd.carrel.columns+json", print_method="_repr_columns_")
columns.for_type_by_name("pandas.core.frame", "DataFrame", as_columns)
columns.for_type_by_name("pandas", "DataFrame", as_columns)
shown.formatters[columns.format_type] = columns
shown.active_types = [*shown.active_types, columns.format_type]`
