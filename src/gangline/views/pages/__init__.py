"""What the dashboard's pages show. Each list is searched and cut into pages here."""
