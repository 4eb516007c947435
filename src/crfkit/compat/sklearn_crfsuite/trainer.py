"""The trainer that a verbose `CRF` prints with."""

from typing import Any

from crfkit.compat.pycrfsuite import Trainer

_PARTS = {
    "num": "Iter {num:<3} time={time:<5.2f} loss={loss:<8.2f} ",
    "active_features": "active={active_features:<5} ",
    "avg_f1": "precision={avg_precision:.3f}  recall={avg_recall:.3f}  F1={avg_f1:.3f}  "
    "Acc(item/seq)={item_accuracy_float:.3f} {instance_accuracy_float:.3f}  ",
    "feature_norm": "feature_norm={feature_norm:.2f}",
}


class LinePerIterationTrainer(Trainer):
    def on_iteration(self, log: str, info: dict[str, Any]) -> None:
        print(
            "".join(part for key, part in _PARTS.items() if key in info).format_map(info).rstrip()
        )

    def on_optimization_end(self, log: str) -> None:
        if scores := (self.logparser.last_iteration or {}).get("scores"):
            row = f"{{:<{max(5, *map(len, scores))}}}" + " {:>10}" * 4
            print(row.format("Label", "Precision", "Recall", "F1", "Support"))
            for label, score in sorted(scores.items()):
                print(row.format(label, *(f"{share or 0:.3f}" for share in score[3:]), score.ref))
        super().on_optimization_end(log)
