"""What a tree of files holds: its packages, its models and the files that nothing owns."""
