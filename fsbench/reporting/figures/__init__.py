"""Figures. Those of `features` and `views` need a run's weights and images; the others only its record."""
