"""What users get: a design and its verdict, put together and into words."""
