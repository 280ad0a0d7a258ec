from mlfast._data.types import Doubles, Indices

def block_gram_product(
    blocks: Doubles, rows: Indices, values: Doubles, threads: int
) -> Doubles: ...
