"""Damage files, under a cap on memory and time: python tests/fuzz.py CASES [MODEL...]

Each model, and a sample of each kind of text, must then be refused with an InputError, or work.
"""

import contextlib
import faulthandler
import random
import re
import resource
import struct
import sys
import tempfile
import warnings
import zlib
from pathlib import Path

import numpy as np
import psutil

import crfkit
from crfkit.features.encoder import resolve_template
from crfkit.formats.blocks import Reading
from crfkit.formats.corpus import read_corpus

MEMORY, SECONDS = 512 << 20, 60  # A case may have to compile a kernel.
NUMBERS = [0, 1, 2, 255, 256, 5000, 65535, 2**31 - 1, 2**31, 2**32 - 1]
CORPORA = {
    "crfsuite": "@weight:2\nA\tw=a\\:b:0.5\tx\n\\:\tw=b\ty:-1e2\t\n\nB\tw=c\n",
    "columns": "-DOCSTART- O\n\na N B-X\nb V I-X\n\nc N O\n",
    "conllu": "# text = a\n1-2\tab\t_\t_\t_\t_\t_\t_\t_\t_\n1\ta\ta\tX\tX\t_\t0\troot\t_\t_\n\n",
    "jsonl": '{"tokens": ["a", "b"], "labels": ["A", 2]}\n',
}


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        place = rng.randrange(min(len(data), rng.choice([64, 400, len(data)])) or 1)
        size, how = rng.choice([1, 4, 30]), rng.randrange(6)
        if how == 0:
            data[place : place + 1] = rng.randbytes(1)
        elif how == 1:
            number = rng.choice([*NUMBERS, rng.randrange(len(data) + 1)])
            data[place & ~3 : (place & ~3) + 4] = struct.pack("<I", number)
        elif how == 2:
            del data[place : place + size]
        elif how == 3:
            data[place:place] = data[rng.randrange(len(data) + 1) :][:size]
        elif how == 4:
            data[place : place + 1] = rng.choice(b"\n\t\r :,=%\\#-.9").to_bytes()
        elif digits := re.compile(rb"\d+").search(bytes(data), place):
            data[slice(*digits.span())] = b"%d" % rng.choice([*NUMBERS, -1, 10**12, 10**30])
    if data.startswith(b"\x89CRFKIT") and len(data) > 28:  # Get past the size and the checksum.
        data[16:24] = struct.pack("<Q", len(data))
        data[-4:] = struct.pack("<I", zlib.crc32(data[:-4]))
    return data


def use_model(path):
    model = crfkit.load(path)
    width = min(max(getattr(model, "n_columns", 1), 1), 9)
    if isinstance(model, crfkit.Tagger):
        assert np.allclose(model.predict_proba([[["a"] * width] * 3])[0].sum(1), 1, atol=1e-3)


def fuzz(name, data, use, n_cases, path):
    rng, n_working = random.Random(0), 0
    for case in range(n_cases):
        path.write_bytes(damaged(data, rng))
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        try:
            with contextlib.suppress(crfkit.InputError):
                use(path)
                n_working += 1
        except BaseException as error:
            error.add_note(f"{name}, case {case}")
            raise
    print(f"{name}: {n_working} of {n_cases} still work", flush=True)


def main(n_cases, *models):
    warnings.simplefilter("error", RuntimeWarning)
    jobs = [(name, Path(name).read_bytes(), use_model) for name in models]
    for name, text in CORPORA.items():

        def use(path, format=name):
            read_corpus(path, random.choice([format, None])).select(Reading(), None, True)

        jobs.append((name, text.encode(), use))
    template = b'U0:%x[-1,0]/%m[@2,1,"^\\u.?"] # a\n*:%s[0,0,3]\nB\n'
    jobs.append(("template", template, lambda path: resolve_template(path, 2)))
    jobs.append(("uai", b"MARKOV\n2\n2 3\n1\n2 0 1\n6\n1 2 3 4 5 6\n", crfkit.read_uai))
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "damaged")
        for _, data, use in jobs:
            path.write_bytes(data)
            use(path)
        limit = psutil.Process().memory_info().vms + MEMORY
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        for job in jobs:
            fuzz(*job, int(n_cases), path)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
