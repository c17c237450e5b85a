"""Sources: the user's data as blocks of columns. One module, or one package, for each kind."""
