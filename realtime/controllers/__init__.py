"""Controllers, which turn an estimate into a velocity."""
