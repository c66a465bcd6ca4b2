"""The one trainer, its step and its run folders."""
