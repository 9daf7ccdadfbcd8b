"""Turn categorical columns into integer codes.

A *category* is a categorical column, a *level* is one of its values, and a row's *code* is the
position of its level. In the model a category has one indicator column for each level, but those
columns are never stored: the kernels read the codes.

Start at `encoder.py`. It reads a table into a `CodedTable` (`coded_table.py`), and records the
levels in a `Coding` (`coding.py`), by which later tables are read. `dictionaries.py` extracts codes
from each library's columns. `plain_values.py` makes levels independent of any library, `levels.py`
sorts and matches them, and `level_kinds.py` refuses those of an unexpected type.
"""
