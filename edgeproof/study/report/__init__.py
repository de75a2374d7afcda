"""One page of findings, with Markdown and CSV beside it."""
