"""What keeps this repository's tables and cards current. It is not in the wheel."""
