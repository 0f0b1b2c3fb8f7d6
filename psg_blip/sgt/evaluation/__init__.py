"""The scores of the three stages and of their baselines. docs/outpainting.md defines them."""
