"""A benchmark and ablation harness for few-shot image classification."""
