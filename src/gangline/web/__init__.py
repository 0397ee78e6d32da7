"""Private. What is served over HTTP, and the report in HTML. It formats what others compute."""
