"""Label bias: on the same data, a MEMM fails where a CRF succeeds.

The task is that of Lafferty, McCallum and Pereira (2001): tell "rib" from "rob", with a state for
each letter of each word. A model sees one letter at a time, and "rib" is three times as common.

A MEMM has to choose a word at the "r". From there each state has one successor, which gets all of
that step's probability whatever the letter is, so the "o" cannot undo the choice. A CRF normalises
whole paths, and there the "o" counts against "rib".
"""

import crfkit

words = ["rib"] * 300 + ["rob"] * 100
X = [list(word) for word in words]
y = [[f"{word}{position}" for position in (1, 2, 3)] for word in words]

# Both models are the same automaton: a word's states come in order, and no other step exists.
states = sorted({state for path in y for state in path})
steps = {step for path in y for step in zip([crfkit.START, *path], path, strict=False)}
others = [(a, b) for a in [crfkit.START, *states] for b in states if (a, b) not in steps]
others = [(a, b) for a, b in others if not a.endswith("3") or not b.endswith("1")]

results = {}
for kind in (crfkit.MEMM, crfkit.CRF):
    model = kind(template="U:%x[0,0]\nB\n", forbidden_transitions=others).fit(X, y)
    labels, probability = model.predict_nbest([list("rob")], n=1)[0][0]
    results[kind.__name__] = labels
    print(f'{kind.__name__:4} reads "rob" as {labels}, with probability {probability:.2f}')

assert results == {"MEMM": ["rib1", "rib2", "rib3"], "CRF": ["rob1", "rob2", "rob3"]}
