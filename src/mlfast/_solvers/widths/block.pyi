"""Only other Cython modules call this one."""

from typing import final

@final
class Block: ...
