"""What a program holds: Grid, Table and Job."""
