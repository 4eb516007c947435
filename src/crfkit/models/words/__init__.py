"""Word segmentation: raw text in and words out, by a tagger of characters."""
