"""Every setting, typed and documented. Nothing here imports torch, so a dry run is quick."""
