"""Inputs that exercise a model as the user's samples do, and show none of them."""
