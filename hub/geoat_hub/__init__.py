"""The hub: keeps a fleet's records, and shows them."""
