"""The command line, the scoring server and the demo."""
