"""The part of a wake that gets a run its places under limits, and gives them back."""
