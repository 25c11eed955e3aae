"""Tables and jobs, as people see them."""
