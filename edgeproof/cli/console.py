"""Results, on stdout."""

from rich.console import Console

# Markup is off because users' names and labels pass through here. A pipe or a log is never wrapped.
stdout = Console(markup=False, highlight=False, emoji=False)
if not stdout.is_terminal:
    stdout.width = 200
