"""One module a command, holding a function of the same name. Each imports what is heavy only when it runs."""
