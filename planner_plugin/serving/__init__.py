"""A plan in a live tutor. Imports nothing, so that the wrapper loads without SQLAlchemy."""
