"""Private. Readers of the files that users give us. Every error names a file and a line."""
