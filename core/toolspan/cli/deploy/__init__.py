"""`toolspan init --deploy`: the files that a platform needs in order to run a project."""
