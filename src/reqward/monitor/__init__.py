"""What a trace satisfies, and how well."""
