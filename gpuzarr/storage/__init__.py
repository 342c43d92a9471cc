"""Where objects lie, and how a store numbers them."""
