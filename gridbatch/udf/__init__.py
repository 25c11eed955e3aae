"""Users' functions: the records that they take, what they give, and shipping their code."""
