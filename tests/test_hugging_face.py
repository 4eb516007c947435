"""The layer with real Hugging Face parts. They are downloaded, and skipped without a connection."""

import copy
import functools
import re
import runpy
import subprocess
import sys

import huggingface_hub
import pytest
import torch
import transformers
from conftest import ROOT

from crfkit.compat import torchcrf
from crfkit.nn import CRF, ConvCRF, first_piece_mask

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


def test_the_trainer_example_learns(tokenizer, tmp_path, monkeypatch):
    corpus = ROOT / "examples" / "ingredients"
    command = [sys.executable, ROOT / "examples" / "transformer.py"]
    files = [corpus / "train.txt", corpus / "test.txt", "--epochs", "5"]
    done = subprocess.run(command + files, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"F1 ([\d.]+)%", done.stdout)[1]) > 80
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(command[1])
    model = example["TransformerCRF"].from_pretrained("transformer-crf")
    found = example["tag"](model, tokenizer, [["2", "cups", "flour"], [], ["3", "eggs"] * 300])
    assert found[:2] == [["B-AMOUNT", "B-UNIT", "B-FOOD"], []]
    assert len(found[2]) == 600


@pytest.mark.parametrize("kind", [CRF, ConvCRF, torchcrf.CRF])
def test_from_pretrained_sets_what_a_checkpoint_lacks_and_keeps_the_rest(
    kind, tmp_path, monkeypatch
):
    class Model(transformers.BertPreTrainedModel):
        def __init__(self, config):
            super().__init__(config)
            self.bert, self.crf = transformers.BertModel(config), kind(3)
            self.post_init()

    model = Model(transformers.BertConfig(hidden_size=12, num_hidden_layers=1, vocab_size=9))
    kept, *lacking = first = copy.deepcopy(model.crf.state_dict())
    torch.nn.init.constant_(model.crf.get_parameter(kept), 7)
    state = {k: v for k, v in model.state_dict().items() if k.removeprefix("crf.") not in lacking}
    model.save_pretrained(tmp_path, state_dict=state)
    monkeypatch.setattr(torch, "empty_like", functools.partial(torch.full_like, fill_value=99))
    found = Model.from_pretrained(tmp_path).crf.state_dict()
    assert (found[kept] == 7).all()
    for name in lacking:
        assert torch.allclose(found[name], first[name], atol=0.2 * (kind is torchcrf.CRF))


def test_a_layer_that_was_loaded_by_other_means_is_not_reset():
    with torch.device("meta"):
        layer = CRF(2)
    layer.load_state_dict({k: v + 1 for k, v in CRF(2).state_dict().items()}, assign=True)
    assert not layer._is_hf_initialized
    assert layer.transitions.all()
