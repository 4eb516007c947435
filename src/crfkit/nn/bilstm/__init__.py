"""The BiLSTM-CRF: its network, its training and its tagger."""
