"""Git repositories, kept as packs in the home database and served over HTTP."""
