"""An evaluation as a table."""

from crfkit.models.metrics import Counts, Evaluation
from crfkit.views.page import printable


def format_evaluation(evaluation: Evaluation) -> str:
    width = max(len(printable(name)) for name in [*evaluation.per_type, "overall"])

    def row(name: str, counts: Counts) -> str:
        shares = f"{counts.precision:10.2%}{counts.recall:9.2%}{counts.f1:9.2%}"
        return f"{printable(name):{width}} {shares}{counts.gold:9,}{counts.predicted:11,}"

    return "\n".join(
        [
            f"{'':{width}}  precision   recall       F1     gold  predicted",
            *(row(name, counts) for name, counts in evaluation.per_type.items()),
            row("overall", evaluation.overall),
            "",
            f"accuracy {evaluation.accuracy:.2%} on {evaluation.tokens:,} tokens",
        ]
    )
