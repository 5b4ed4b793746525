"""Users' files: programs and arrays come in, results go out. Nothing is ever unpickled."""
