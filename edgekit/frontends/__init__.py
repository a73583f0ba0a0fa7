"""Front ends, one for each kind of model that edgekit reads. `base.py` says what each gives the planner."""
