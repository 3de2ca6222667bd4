"""From users' files to batches: cards, layout readers, the store, episodes and augmentation."""
