"""Which packages a template or a spare may import ahead, and when those imports go stale."""
