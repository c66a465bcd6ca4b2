"""The command line: parse, call, print. torch is imported only by commands that need it."""
