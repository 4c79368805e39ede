"""A run on shared storage. Nothing here relies on append, rename or conditional writes in an object store."""
