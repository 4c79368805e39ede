"""What users bring: configs, datasets, prompts and the outputs of other tools."""
