from mlfast._data.table import Table
from mlfast._data.types import Doubles

def mean_products(table: Table) -> tuple[Doubles, Doubles]: ...
