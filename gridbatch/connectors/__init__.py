"""Other systems, each through its makers' library, which is imported only when it is used."""
