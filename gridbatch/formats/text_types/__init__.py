"""The types that text can take, and parsing it into them."""
