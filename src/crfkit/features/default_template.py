"""The built-in template, for words of spaced scripts and for Chinese characters."""

_WORDS = r"""# The word and its neighbours
U:bias
U:word=%x[0,0]
U:lower[-2]=%X[-2,0]
U:lower[-1]=%X[-1,0]
U:lower[0]=%X[0,0]
U:lower[1]=%X[1,0]
U:lower[2]=%X[2,0]
U:lower[-1,0]=%X[-1,0]/%X[0,0]
U:lower[0,1]=%X[0,0]/%X[1,0]

# Affixes
U:prefix1=%P[0,0,1]
U:prefix2=%P[0,0,2]
U:prefix3=%P[0,0,3]
U:prefix4=%P[0,0,4]
U:prefix5=%P[0,0,5]
U:suffix1=%S[0,0,1]
U:suffix2=%S[0,0,2]
U:suffix3=%S[0,0,3]
U:suffix4=%S[0,0,4]
U:suffix5=%S[0,0,5]
U:suffix1[-1]=%S[-1,0,1]
U:suffix1[1]=%S[1,0,1]
U:suffix2[-1]=%S[-1,0,2]
U:suffix2[1]=%S[1,0,2]
U:suffix[-1],lower=%S[-1,0,2]/%X[0,0]
U:lower,suffix[1]=%X[0,0]/%S[1,0,2]

# Shape
U:shape[-1]=%c[-1,0]
U:shape[0]=%c[0,0]
U:shape[1]=%c[1,0]
U:shape[-1,0]=%c[-1,0]/%c[0,0]
U:shape[0,1]=%c[0,0]/%c[1,0]
U:shape[-1,0,1]=%c[-1,0]/%c[0,0]/%c[1,0]
U:capital=%t[0,0,"^\u"]
U:digit=%t[0,0,"\d"]
U:hyphen=%t[0,0,"-"]

# How familiar the word is: a rare word with a capital is likely a name
U:count,shape=%F[0,0]/%c[0,0]
U:counts,shape=%F[0,0]/%f[0,0]/%c[0,0]
U:count,shape[1]=%F[1,0]/%c[1,0]
U:count,capital[-1,0]=%F[0,0]/%t[-1,0,"^\u"]/%t[0,0,"^\u"]
U:count,capital[0,1]=%F[0,0]/%t[0,0,"^\u"]/%t[1,0,"^\u"]

# Label transitions
B
"""

_FURTHER_COLUMN = """\
# Column @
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
