"""Train an address parser on usaddress's XML, and score it: addresses.py TRAIN.xml TEST.xml"""

import gzip
import itertools
import re
import sys
from xml.etree import ElementTree

import crfkit

TOKEN = re.compile(r"[#&]|[^\s,;#&]+[,;]*")  # A comma stays on its word, as a clue.


def read(path):
    """Each address as pairs (token, part)."""
    with (gzip.open if path.endswith(".gz") else open)(path, "rb") as stream:
        addresses = ElementTree.parse(stream).getroot()
    return [[(token.text, token.tag) for token in address] for address in addresses]


def train(addresses):
    X, y = [], []
    for pairs in addresses:
        tokens, parts = zip(*pairs, strict=True)
        steps = itertools.pairwise([None, *parts])
        X.append(tokens)
        y.append([("I-" if part == before else "B-") + part for before, part in steps])
    return crfkit.CRF(c2=0.03).fit(X, y)


def parse(model, text):
    """Pairs (text, part)."""
    tokens = TOKEN.findall(text)
    [spans] = model.predict_entities([tokens])
    return [(" ".join(tokens[span.start : span.end]), span.type) for span in spans]


def share_right(parser, addresses):
    """The share in which every letter and digit is in its part, however a parser divides words."""

    def spelled(pairs):
        return [(c, part) for text, part in pairs for c in text if c.isalnum()]

    found = (parser(" ".join(token for token, _ in pairs)) for pairs in addresses)
    return sum(spelled(a) == spelled(b) for a, b in zip(found, addresses, strict=True)) / len(
        addresses
    )


if __name__ == "__main__":
    training, test = map(read, sys.argv[1:])
    crf = train(training)
    crf.save("addresses.crf")
    print(f"{share_right(lambda text: parse(crf, text), test):.1%} of {len(test)} wholly right")
