"""The peers' jobs. As a script it runs one in a process of its own, and prints JSON."""

import json
import sys
import time

import corpora


def train_crfsuite(X, y, model, algorithm="lbfgs", **parameters):
    """Return the objective and the seconds of each iteration."""
    import pycrfsuite

    trainer = pycrfsuite.Trainer(algorithm, verbose=False)
    for x, labels in zip(X, y, strict=True):
        trainer.append(x, labels)
    trainer.set_params(parameters)
    trainer.train(str(model))
    return [(entry["loss"], entry["time"]) for entry in trainer.logparser.iterations]


def crfsuite_file_to_model(corpus, template, model):
    sequences, lines = corpora.read(corpus), corpora.template_lines(template)
    X = [corpora.crfpp_attributes(lines, rows) for rows in sequences]
    return train_crfsuite(X, corpora.column(sequences, -1), model, c2=1.0)


def wapiti_training_seconds(corpus, template, iterations, kind="crf"):
    import wapiti

    with open(template) as patterns:
        model = wapiti.Model(
            patterns=patterns.read(),
            type=kind,
            nthread=2,
            maxiter=int(iterations),
            rho1=0.0,
            rho2=2.0,
        )
    for rows in corpora.read(corpus):
        model.add_training_sequence("\n".join(map(" ".join, rows)))
    started = time.perf_counter()
    model.train()
    return time.perf_counter() - started


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
