"""The `tira` command. Commands import the engine when run, so that `--help` is quick."""
