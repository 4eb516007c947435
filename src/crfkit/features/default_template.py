"""The built-in template, for words of spaced scripts and for Chinese characters."""

_WORDS = """\
U:bias
U:word=%x[0,0]
B
"""

_FURTHER_COLUMN = """\
U:@[-2]=%x[-2,@]
U:@[-1]=%x[-1,@]
U:@[0]=%x[0,@]
U:@[1]=%x[1,@]
U:@[2]=%x[2,@]
U:@[-2,-1]=%x[-2,@]/%x[-1,@]
U:@[-1,0]=%x[-1,@]/%x[0,@]
U:@[0,1]=%x[0,@]/%x[1,@]
U:@[1,2]=%x[1,@]/%x[2,@]
U:@[-2,-1,0]=%x[-2,@]/%x[-1,@]/%x[0,@]
U:@[-1,0,1]=%x[-1,@]/%x[0,@]/%x[1,@]
U:@[0,1,2]=%x[0,@]/%x[1,@]/%x[2,@]
"""


def default_template(n_columns: int = 1) -> str:
    """The template's text for tokens of a word and `n_columns - 1` further columns."""
    further = (_FURTHER_COLUMN.replace("@", str(column)) for column in range(1, n_columns))
    return "\n".join([_WORDS, *further])
