"""Results go to `out`, and progress and errors to `err`."""

from rich.console import Console

out = Console(highlight=False, emoji=False)
err = Console(highlight=False, emoji=False, stderr=True)
