"""Outside services: how each is called, and what its failures mean."""
