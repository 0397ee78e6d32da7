"""Private. The commands. They parse flags and format what the other layers compute."""
