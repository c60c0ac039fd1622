"""One module a kind of suite: list a shard's cases and run them."""
