"""Fine-tune a Hugging Face encoder under a CRF: python transformer.py TRAIN TEST

Each file has a word, a tab and a BIO label a line, with a blank line after each sentence, and may
be gzipped. It needs `pip install 'transformers[torch]'`.
"""

import argparse
import gzip
import itertools

import torch
import transformers

import crfkit
import crfkit.nn


class TransformerCRF(torch.nn.Module):
    def __init__(self, encoder_name, label_names):
        super().__init__()
        self.encoder = transformers.AutoModelForTokenClassification.from_pretrained(
            encoder_name, id2label=dict(enumerate(label_names))
        )
        self.crf = crfkit.nn.CRF(label_names=label_names)  # The names show the scheme.

    def forward(self, input_ids, attention_mask, word_ids, labels=None):
        emissions = self.encoder(input_ids=input_ids, attention_mask=attention_mask).logits
        mask = crfkit.nn.first_piece_mask(word_ids)  # The CRF sees one position a word.
        outputs = {} if labels is None else {"loss": self.crf(emissions, labels, mask)}
        if not self.training:
            outputs["predictions"] = self.crf.decode(emissions, mask)
        return outputs


def read(path):
    with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as lines:
        runs = itertools.groupby((line.split() for line in lines), key=bool)
        return [list(well_formed(rows)) for has_text, rows in runs if has_text]


def well_formed(rows):
    """(word, label) pairs in which every span starts with B, as the layer's BIO scheme demands."""
    before = "O"
    for word, *_, label in rows:
        is_stray = label.startswith("I-") and label[1:] != before[1:]
        yield word, "B" + label[1:] if is_stray else label
        before = label


def encode(sentence, tokenizer, label_names):
    # A word with no pieces, such as a lone joiner, would get no label.
    words = [word if tokenizer.tokenize(word) else tokenizer.unk_token for word, _ in sentence]
    pieces = tokenizer(words, is_split_into_words=True, truncation=True)
    word_ids = [-100 if word is None else word for word in pieces.word_ids()]
    labels = [-100 if word < 0 else label_names.index(sentence[word][1]) for word in word_ids]
    return {**pieces, "word_ids": word_ids, "labels": labels}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--encoder", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--sentences", type=int, help="use only the first so many of each file")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--output", default="transformer-crf", help="a folder for the weights")
    options = parser.parse_args()

    train, test = (read(path)[: options.sentences] for path in (options.train, options.test))
    names = sorted({label for sentence in train + test for _, label in sentence})
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.encoder, add_prefix_space=True)
    fills = {
        "input_ids": tokenizer.pad_token_id,
        "attention_mask": 0,
        "word_ids": -100,
        "labels": -100,
    }

    def collate(examples):
        return {
            key: torch.nn.utils.rnn.pad_sequence(
                [torch.tensor(example[key]) for example in examples], True, fill
            )
            for key, fill in fills.items()
        }

    transformers.set_seed(0)
    model = TransformerCRF(options.encoder, names)
    # At an encoder's learning rate, transitions would hardly move.
    groups = [
        {"params": model.encoder.parameters(), "lr": 1e-4},
        {"params": model.crf.parameters(), "lr": 1e-2},
    ]
    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments(
            options.output,
            num_train_epochs=options.epochs,
            per_device_train_batch_size=16,
            logging_strategy="epoch",
            save_strategy="no",
            report_to="none",
            dataloader_pin_memory=torch.cuda.is_available(),
        ),
        data_collator=collate,
        train_dataset=[encode(sentence, tokenizer, names) for sentence in train],
        optimizers=(torch.optim.AdamW(groups, fused=True), None),
    )
    trainer.train()
    trainer.save_model()
    for part in (model.encoder.config, tokenizer):  # The configuration has the labels' names.
        part.save_pretrained(options.output)

    rows = trainer.predict([encode(sentence, tokenizer, names) for sentence in test]).predictions
    gold = [[label for _, label in sentence] for sentence in test]
    predicted = [[names[label] for label in row if label != -100] for row in rows]
    # Words past the encoder's longest input count as outside any span.
    padded = [
        row + ["O"] * (len(full) - len(row)) for row, full in zip(predicted, gold, strict=True)
    ]
    result = crfkit.evaluate(gold, padded)
    print(f"precision {result.precision:.2%}, recall {result.recall:.2%}, F1 {result.f1:.2%}")


if __name__ == "__main__":
    main()
