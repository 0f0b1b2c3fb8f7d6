"""BLIP-2 (Li et al., ICML 2023), frozen: the model, its pretrained weights and its tokenizer."""
