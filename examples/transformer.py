"""Fine-tune a Hugging Face encoder under a CRF: python transformer.py TRAIN TEST

Each file has a word, a tab and a BIO label a line, with a blank line after each sentence, and may
be gzipped. It needs `pip install 'transformers[torch]'`.
"""

import argparse
import gzip
import itertools
from pathlib import Path

import safetensors.torch
import torch
import transformers

import crfkit
import crfkit.nn

SKIP = -100


class TransformerCRF(torch.nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder
        self.crf = crfkit.nn.CRF(label_names=encoder.config.id2label)  # The names show the scheme.

    def forward(self, input_ids, attention_mask, word_ids, labels=None):
        """The loss or, without labels, the best ones."""
        emissions = self.encoder(input_ids=input_ids, attention_mask=attention_mask).logits
        mask = crfkit.nn.first_piece_mask(word_ids)  # The CRF sees one position a word.
        if labels is None:
            return self.crf.decode(emissions, mask)
        return {"loss": self.crf(emissions, labels, mask)}

    def save_pretrained(self, folder):
        self.encoder.save_pretrained(folder)
        safetensors.torch.save_model(self.crf, Path(folder, "crf.safetensors"))

    @classmethod
    def from_pretrained(cls, folder):
        model = cls(transformers.AutoModelForTokenClassification.from_pretrained(folder))
        safetensors.torch.load_model(model.crf, Path(folder, "crf.safetensors"))
        return model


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


def encode(tokenizer, words, labels=None):
    """As many of the words as the encoder takes."""
    # A word with no pieces, such as a lone joiner, would get no label.
    words = [word if tokenizer.tokenize(word) else tokenizer.unk_token for word in words]
    pieces = tokenizer(words, is_split_into_words=True, truncation=True)
    word_ids = [SKIP if word is None else word for word in pieces.word_ids()]
    example = {key: pieces[key] for key in ("input_ids", "attention_mask")} | {"word_ids": word_ids}
    if labels:
        example["labels"] = [SKIP if word == SKIP else labels[word] for word in word_ids]
    return example


def collate(tokenizer, examples):
    fills = {"input_ids": tokenizer.pad_token_id, "attention_mask": 0}
    return {
        key: torch.nn.utils.rnn.pad_sequence(
            [torch.tensor(example[key]) for example in examples], True, fills.get(key, SKIP)
        )
        for key in examples[0]
    }


@torch.no_grad()
def tag(model, tokenizer, sentences):
    """A label for each word. A sentence that is too long for the encoder takes several turns."""
    found, device = [[] for _ in sentences], model.eval().encoder.device
    for batch in itertools.batched(zip(sentences, found, strict=True), 32):
        while batch := [(words, labels) for words, labels in batch if len(labels) < len(words)]:
            examples = [encode(tokenizer, words[len(labels) :]) for words, labels in batch]
            inputs = {key: x.to(device) for key, x in collate(tokenizer, examples).items()}
            for (_, labels), row in zip(batch, model(**inputs).tolist(), strict=True):
                labels += [model.crf.label_names[label] for label in row if label != SKIP]
    return found


def train(model, tokenizer, sentences, folder, epochs):
    ids = {name: index for index, name in enumerate(model.crf.label_names)}
    examples = [
        encode(tokenizer, [word for word, _ in pairs], [ids[label] for _, label in pairs])
        for pairs in sentences
    ]
    # At an encoder's learning rate, transitions would hardly move.
    groups = [
        {"params": model.encoder.parameters(), "lr": 1e-4},
        {"params": model.crf.parameters(), "lr": 1e-2},
    ]
    arguments = transformers.TrainingArguments(
        folder,
        num_train_epochs=epochs,
        per_device_train_batch_size=16,
        logging_strategy="epoch",
        save_strategy="no",
        report_to="none",
        dataloader_pin_memory=torch.cuda.is_available(),
    )
    transformers.Trainer(
        model,
        arguments,
        data_collator=lambda batch: collate(tokenizer, batch),
        train_dataset=examples,
        optimizers=(torch.optim.AdamW(groups, fused=True), None),
    ).train()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--encoder", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--sentences", type=int, help="use only the first so many of each file")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--output", default="transformer-crf", help="a folder for the model")
    options = parser.parse_args()

    training, test = (read(path)[: options.sentences] for path in (options.train, options.test))
    names = sorted({label for sentence in training for _, label in sentence})
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.encoder, add_prefix_space=True)
    transformers.set_seed(0)
    model = TransformerCRF(
        transformers.AutoModelForTokenClassification.from_pretrained(
            options.encoder, id2label=dict(enumerate(names))
        )
    )
    train(model, tokenizer, training, options.output, options.epochs)
    for part in model, tokenizer:
        part.save_pretrained(options.output)

    words, gold = ([[pair[side] for pair in sentence] for sentence in test] for side in (0, 1))
    result = crfkit.evaluate(gold, tag(model, tokenizer, words))
    print(f"precision {result.precision:.2%}, recall {result.recall:.2%}, F1 {result.f1:.2%}")


if __name__ == "__main__":
    main()
