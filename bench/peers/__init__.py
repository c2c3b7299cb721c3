"""Our solver against other packages."""
