"""The barcode audit that `gridbatch demo` runs."""
