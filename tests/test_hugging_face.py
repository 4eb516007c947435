"""The layer with real Hugging Face parts. They are downloaded, and skipped without a connection."""

import re
import subprocess
import sys

import huggingface_hub
import pytest
import torch
import transformers
from conftest import ROOT

from crfkit.nn import first_piece_mask

ENCODER = "distilbert/distilbert-base-uncased"


@pytest.fixture(scope="module")
def tokenizer():
    try:
        huggingface_hub.hf_hub_download(ENCODER, "model.safetensors")
        return transformers.AutoTokenizer.from_pretrained(ENCODER)
    except OSError as error:
        pytest.skip(f"{ENCODER} cannot be downloaded: {error}")


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("tensors", [None, "pt", "np"])
def test_the_mask_of_a_tokenizer_s_output_has_each_word_s_first_piece(tokenizer, side, tensors):
    words = [["unaffable", "cat's"], ["hi"]]
    options = {"padding": True, "padding_side": side, "return_tensors": tensors}
    pieces = tokenizer(words, is_split_into_words=True, **options)
    mask = first_piece_mask(pieces)
    first = torch.as_tensor(pieces["input_ids"])[mask]
    assert tokenizer.convert_ids_to_tokens(first) == ["una", "cat", "hi"]
    assert torch.equal(mask, first_piece_mask([pieces.word_ids(0), pieces.word_ids(1)]))


def test_the_trainer_example_learns(tokenizer, tmp_path):
    corpus = ROOT / "examples" / "ingredients"
    command = [sys.executable, ROOT / "examples" / "transformer.py"]
    files = [corpus / "train.txt", corpus / "test.txt", "--epochs", "5"]
    done = subprocess.run(command + files, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"F1 ([\d.]+)%", done.stdout)[1]) > 80
    assert (tmp_path / "transformer-crf" / "model.safetensors").exists()
