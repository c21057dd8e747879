"""Items, scopes, reach, errors and ports. Nothing here does I/O."""
